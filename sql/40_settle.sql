-- The one way out: how a queued delivery gets its final status.

COMMENT ON TABLE @extschema@.bp_delivery IS 'One row per notification and destination, with what became of it.';
COMMENT ON COLUMN @extschema@.bp_delivery.status IS 'queued, sent, delivered, failed, suppressed, skipped, expired or canceled.';
COMMENT ON COLUMN @extschema@.bp_delivery.error IS 'A stable code for why it has not been sent.';
COMMENT ON COLUMN @extschema@.bp_delivery.response IS 'The last reply of the service, without tokens, cut to 2 KiB.';
COMMENT ON COLUMN @extschema@.bp_delivery.job_id IS 'Its job in bp_job, while it is queued or can be redriven.';
COMMENT ON COLUMN @extschema@.bp_delivery.faulted_at IS 'Internal: when it first met a credential fault.';

CREATE OR REPLACE FUNCTION @extschema@._bp_settle(finals @extschema@._bp_final[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
BEGIN
    WITH settled AS (
        UPDATE @extschema@.bp_delivery d
        SET status = f.status,
            error = f.error,
            attempts = d.attempts + f.tried::integer,
            response = CASE WHEN f.tried THEN f.response ELSE d.response END,
            message_id = f.message_id,
            finished_at = moment,
            sent_at = CASE WHEN f.status = 'sent' THEN moment END,
            job_id = CASE WHEN f.error = 'max_attempts' THEN d.job_id END
        FROM unnest(finals) f
        WHERE d.id = ANY (ARRAY[f.delivery_id])
        RETURNING d.notification_id, d.channel, d.provider, d.status, d.created_at
    )
    INSERT INTO @extschema@._bp_count (hour, type, channel, provider, status, deliveries, total_delay)
    SELECT date_trunc('hour', moment, 'UTC'), n.type, s.channel, s.provider, s.status, count(*), sum(moment - s.created_at)
    FROM settled s JOIN @extschema@.bp_notification n ON n.id = ANY (ARRAY[s.notification_id])
    GROUP BY n.type, s.channel, s.provider, s.status;
END
$$;

-- Dead-letters jobs that the caller has taken.
CREATE OR REPLACE FUNCTION @extschema@._bp_bury(job_ids bigint[], reason text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    finals @extschema@._bp_final[];
BEGIN
    WITH dead AS (
        UPDATE @extschema@.bp_job j
        SET status = 'dead', died_at = clock_timestamp(), run_at = clock_timestamp(), last_error = reason,
            claim = NULL, claimed_at = NULL, reported = NULL
        WHERE j.id = ANY (job_ids)
        RETURNING j.delivery_ids
    )
    SELECT array_agg((d.id, 'failed', 'max_attempts', false, NULL, NULL)::@extschema@._bp_final) INTO finals
    FROM dead JOIN @extschema@.bp_delivery d ON d.id = ANY (dead.delivery_ids)
    WHERE d.status = 'queued';
    PERFORM @extschema@._bp_settle(finals);
END
$$;

-- Looks again at jobs that the caller has taken. Settles each delivery that should no longer go,
-- deletes the jobs that this empties, and returns the rest. Nothing is cached anywhere, so this is
-- what makes a cancel, an opt-out, a sign-out or a disabled token hold for work that is already queued.
CREATE OR REPLACE FUNCTION @extschema@._bp_screen(job_ids bigint[]) RETURNS @extschema@._bp_sendable[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    finals @extschema@._bp_final[];
    sendable @extschema@._bp_sendable[];
    emptied bigint[];
BEGIN
    WITH queued AS MATERIALIZED (
        SELECT j.id AS job_id, d.id, d.device_id, d.host, v.token, n.quiet_until,
            CASE WHEN n.is_paused THEN 'broadcast:' || n.broadcast_id END AS paused_in, CASE
            WHEN n.is_canceled THEN ARRAY['canceled', 'canceled']
            WHEN j.expires_at <= clock_timestamp() THEN ARRAY['expired', 'expired']
            WHEN NOT @extschema@._bp_wants(n.user_id, n.type, n.definition, d.channel) THEN ARRAY['suppressed', 'opted_out']
            WHEN v.id IS NULL THEN ARRAY['canceled', 'device_removed']
            WHEN v.user_id <> n.user_id OR v.provider <> d.provider THEN ARRAY['canceled', 'device_moved']
            WHEN v.disabled_at IS NOT NULL THEN ARRAY['failed', 'device_disabled']
            WHEN j.provider <> ALL (ARRAY(SELECT p.key FROM @extschema@.bp_provider p))
                THEN ARRAY['failed', 'provider_not_configured']
        END AS verdict
        FROM @extschema@.bp_job j
        JOIN @extschema@._bp_addressed n ON n.id = ANY (ARRAY[j.notification_id])
        JOIN @extschema@.bp_delivery d ON d.id = ANY (j.delivery_ids) AND d.status = 'queued'
        LEFT JOIN @extschema@.bp_device v ON v.id = ANY (ARRAY[d.device_id])
        WHERE j.id = ANY (job_ids)
    )
    SELECT array_agg((q.id, q.verdict[1], q.verdict[2], false, NULL, NULL)::@extschema@._bp_final)
               FILTER (WHERE q.verdict IS NOT NULL),
           array_agg((q.job_id, q.id, q.device_id, q.host, q.token, q.quiet_until, q.paused_in)::@extschema@._bp_sendable)
               FILTER (WHERE q.verdict IS NULL)
    INTO finals, sendable
    FROM queued q;

    PERFORM @extschema@._bp_settle(finals);
    emptied := @extschema@._bp_except(job_ids, ARRAY(SELECT s.job_id FROM unnest(sendable) s));
    DELETE FROM @extschema@.bp_job j WHERE j.id = ANY (emptied);
    RETURN sendable;
END
$$;
