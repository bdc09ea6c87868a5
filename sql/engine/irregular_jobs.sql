-- Irregular jobs: those that a claim has picked, but that cannot go out just as they are. A claim passes their
-- deliveries through these functions. Each deals with those that must not go out for one reason, and returns the rest.

-- Dead-letters the jobs whose last allowed attempt was claimed and never reported. Returns the other jobs' deliveries.
CREATE OR REPLACE FUNCTION dead_letter_abandoned(sendable sendable_delivery[], provider_policy text)
RETURNS sendable_delivery[]
LANGUAGE plpgsql AS $$
DECLARE
    exhausted_ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM bp_job j
        WHERE j.id = ANY (ARRAY(SELECT s.job_id FROM unnest(sendable) s)) AND CASE WHEN j.claim IS NOT NULL THEN
            j.attempts >= (find_retry_policy('provider', coalesce(j.retry_policy, provider_policy))).max_attempts END);
BEGIN
    IF exhausted_ids = '{}' THEN
        RETURN sendable;
    END IF;
    PERFORM dead_letter_jobs(exhausted_ids, 'claim_expired: its sender stopped before it reported');
    RETURN ARRAY(SELECT s FROM unnest(sendable) s WHERE s.job_id <> ALL (exhausted_ids));
END
$$;

-- Requeues, at no cost in attempts, the deliveries that have to wait: for a paused broadcast or a blocked host, each
-- in its side queue, or for the end of quiet hours. Returns the rest.
CREATE OR REPLACE FUNCTION postpone_blocked(sendable sendable_delivery[], blocked text[], probing text[])
RETURNS sendable_delivery[]
LANGUAGE plpgsql AS $$
DECLARE
    waiting record;
    postponed_ids bigint[];
BEGIN
    FOR waiting IN
        SELECT j.id, j.attempts, j.run_at, s.quiet_until, coalesce(s.paused_in, blocking.host, j.queue) AS queue,
               array_agg(s.delivery_id) AS delivery_ids
        FROM unnest(sendable) s JOIN bp_job j ON j.id = ANY (ARRAY[s.job_id])
        LEFT JOIN LATERAL (SELECT s.host WHERE is_blocked(s.host, j.queue, blocked, probing)) blocking ON true
        WHERE num_nonnulls(s.paused_in, s.quiet_until, blocking.host) > 0
        GROUP BY j.id, s.quiet_until, s.paused_in, blocking.host
    LOOP
        PERFORM requeue_deliveries(waiting.id, waiting.delivery_ids, waiting.queue, waiting.attempts,
            coalesce(waiting.quiet_until, waiting.run_at), NULL);
        IF waiting.quiet_until IS NOT NULL THEN
            UPDATE bp_delivery d SET error = 'quiet_hours' WHERE d.id = ANY (waiting.delivery_ids);
        END IF;
        postponed_ids := postponed_ids || waiting.delivery_ids;
    END LOOP;
    RETURN CASE WHEN postponed_ids IS NULL THEN sendable
                ELSE ARRAY(SELECT s FROM unnest(sendable) s WHERE s.delivery_id <> ALL (postponed_ids)) END;
END
$$;

-- For a sender that is making a dry run: settles deliveries as skipped unless they are for one of only_users.
-- Returns the rest.
CREATE OR REPLACE FUNCTION skip_for_dry_run(sendable sendable_delivery[], only_users text[])
RETURNS sendable_delivery[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN settle_and_keep_rest(sendable, ARRAY(
        SELECT (s.delivery_id, 'skipped', 'dry_run', false, NULL, NULL)::settlement
        FROM unnest(sendable) s
        JOIN bp_job j ON j.id = ANY (ARRAY[s.job_id])
        JOIN bp_notification n ON n.id = ANY (ARRAY[j.notification_id])
        WHERE n.user_id <> ALL (only_users)));
END
$$;
