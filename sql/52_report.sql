-- bp_report: records what a sender found, and decides what follows.

-- Why a result cannot be used, or NULL. Nothing here can raise, so one bad result never sinks its batch.
CREATE OR REPLACE FUNCTION @extschema@._bp_result_fault(r jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN (r ->> 'deliveryId' ~ '^[0-9]{1,18}$') IS NOT TRUE THEN 'deliveryId must be the id of a delivery'
        WHEN jsonb_typeof(r -> 'claim') IS DISTINCT FROM 'string' THEN 'claim must be the claim that bp_claim returned'
        WHEN (r ->> 'outcome' IN ('sent', 'retry', 'rejected', 'dead_token', 'suspect_token', 'credential_fault', 'not_tried')) IS NOT TRUE
            THEN 'outcome must be sent, retry, rejected, dead_token, suspect_token, credential_fault or not_tried'
        WHEN r ->> 'error' !~ '^[a-z][a-z0-9_]{0,63}$' OR r ->> 'error' = 'max_attempts'
            THEN 'error must be a snake_case code of up to 64 characters, other than max_attempts'
        WHEN jsonb_typeof(r -> 'retryAfter') NOT IN ('number', 'null') THEN 'retryAfter must be a number of seconds'
        WHEN jsonb_typeof(r -> 'deadSince') NOT IN ('number', 'null') THEN 'deadSince must be a number of seconds since 1970'
    END;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_read_results(results jsonb, OUT usable @extschema@._bp_result[], OUT invalid jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH checked AS MATERIALIZED (
        SELECT e.r, e.position, @extschema@._bp_result_fault(e.r) AS fault
        FROM jsonb_array_elements(results) WITH ORDINALITY e (r, position)
    )
    SELECT array_agg((
               (c.r ->> 'deliveryId')::bigint, c.r ->> 'claim', c.r ->> 'outcome',
               CASE WHEN c.r ->> 'outcome' NOT IN ('sent', 'not_tried') THEN coalesce(c.r ->> 'error', c.r ->> 'outcome') END,
               @extschema@._bp_clip(c.r ->> 'response', 2048),
               left(c.r ->> 'messageId', 255),
               -- No service gets to put a delivery off by more than a day.
               clock_timestamp() + least(greatest((c.r ->> 'retryAfter')::numeric, 0), 86400)::float8 * interval '1 s',
               CASE WHEN (c.r ->> 'deadSince')::numeric BETWEEN 1 AND 1e11 THEN to_timestamp((c.r ->> 'deadSince')::float8) END,
               coalesce(left(c.r ->> 'credential', 255), ''),
               NULL, NULL, NULL, NULL, NULL, NULL)::@extschema@._bp_result) FILTER (WHERE c.fault IS NULL),
           coalesce(jsonb_agg(jsonb_build_object('index', c.position - 1, 'error', c.fault)) FILTER (WHERE c.fault IS NOT NULL), '[]')
    INTO usable, invalid
    FROM checked c;
END
$$;

-- Takes the rows that the results will change. A result whose rows somebody else has is handed back:
-- to wait for them could deadlock a caller. Of the others, one counts if its claim still holds the
-- job, or if it says "sent", which is true whenever it arrives.
CREATE OR REPLACE FUNCTION @extschema@._bp_admit_results(
    results @extschema@._bp_result[], OUT admitted @extschema@._bp_result[], OUT again jsonb
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    job_ids bigint[];
BEGIN
    job_ids := ARRAY(
        SELECT j.id FROM @extschema@.bp_job j
        WHERE j.id = ANY (ARRAY(
            SELECT d.job_id FROM unnest(results) r JOIN @extschema@.bp_delivery d ON d.id = ANY (ARRAY[r.delivery_id])))
        FOR UPDATE SKIP LOCKED);

    WITH seen AS MATERIALIZED (
        SELECT r, d.job_id, d.device_id, d.provider, d.host, d.faulted_at,
            CASE WHEN j.claim::text = r.claim THEN j.claimed_at END AS claimed_at,
            CASE WHEN r.outcome = 'sent' THEN d.status NOT IN ('sent', 'delivered') AND d.provider IS NOT NULL
                 ELSE d.status = 'queued' AND j.claim::text = r.claim AND (j.reported ? d.id::text) IS NOT TRUE
            END AS counts,
            (j.id IS NULL OR j.id = ANY (job_ids))
                AND EXISTS (SELECT FROM @extschema@.bp_delivery own WHERE own.id = d.id AND own.ctid = d.ctid FOR NO KEY UPDATE SKIP LOCKED)
                AND (r.outcome NOT IN ('dead_token', 'suspect_token')
                     OR NOT EXISTS (SELECT FROM @extschema@.bp_device v WHERE v.id = ANY (ARRAY[d.device_id]))
                     OR EXISTS (SELECT FROM @extschema@.bp_device v WHERE v.id = d.device_id FOR NO KEY UPDATE SKIP LOCKED)
                ) AS taken
        FROM unnest(results) r
        JOIN @extschema@.bp_delivery d ON d.id = ANY (ARRAY[r.delivery_id])
        LEFT JOIN @extschema@.bp_job j ON j.id = ANY (ARRAY[d.job_id])
    )
    SELECT ARRAY(
               SELECT DISTINCT ON ((s.r).delivery_id) (
                   (s.r).delivery_id, (s.r).claim, (s.r).outcome, (s.r).error, (s.r).response, (s.r).message_id,
                   (s.r).retry_at, (s.r).dead_since, (s.r).credential,
                   s.job_id, s.device_id, s.provider, s.host, s.claimed_at, s.faulted_at)::@extschema@._bp_result
               FROM seen s WHERE s.counts AND s.taken
               ORDER BY (s.r).delivery_id, (s.r).outcome <> 'sent'),
           to_jsonb(ARRAY(SELECT DISTINCT (s.r).delivery_id::text FROM seen s WHERE s.counts AND NOT s.taken))
    INTO admitted, again;
END
$$;

-- Writes down all that did not go well, short of a final status.
CREATE OR REPLACE FUNCTION @extschema@._bp_note_failures(results @extschema@._bp_result[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- A token that was registered again after it was found dead is alive.
    UPDATE @extschema@.bp_device v SET disabled_at = clock_timestamp(), disabled_reason = r.error
    FROM unnest(results) r
    WHERE r.outcome = 'dead_token' AND v.id = ANY (ARRAY[r.device_id])
      AND v.disabled_at IS NULL AND v.registered_at < least(r.dead_since, r.claimed_at);

    UPDATE @extschema@.bp_delivery d
    SET error = r.error, response = r.response, attempts = d.attempts + (r.outcome = 'retry')::integer,
        faulted_at = coalesce(d.faulted_at, CASE WHEN r.outcome = 'credential_fault' THEN clock_timestamp() END)
    FROM unnest(results) r
    WHERE r.outcome IN ('retry', 'credential_fault') AND d.id = ANY (ARRAY[r.delivery_id]);

    INSERT INTO @extschema@._bp_attempt (delivery_id, at, error, response)
    SELECT r.delivery_id, clock_timestamp(), r.error, r.response FROM unnest(results) r WHERE r.outcome IN ('retry', 'credential_fault');

    -- A job's deliveries may be reported in several batches, so the job remembers those left queued.
    UPDATE @extschema@.bp_job j SET reported = coalesce(j.reported, '{}') || left_queued.deliveries
    FROM (
        SELECT r.job_id, jsonb_object_agg(r.delivery_id, jsonb_build_object('charged', r.outcome = 'retry', 'at', r.retry_at)) AS deliveries
        FROM unnest(results) r
        WHERE r.outcome IN ('retry', 'credential_fault', 'not_tried')
        GROUP BY r.job_id
    ) left_queued
    WHERE j.id = ANY (ARRAY[left_queued.job_id]);

    PERFORM @extschema@._bp_note_faults(results);
END
$$;

-- Ends a claim that has left some deliveries queued. Those that cost no attempt get it back; those
-- that failed wait out the backoff, or are dead-lettered.
CREATE OR REPLACE FUNCTION @extschema@._bp_reschedule(job_id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    job @extschema@.bp_job;
    policy @extschema@.bp_retry_policy;
    fate record;
BEGIN
    PERFORM @extschema@._bp_screen(ARRAY[job_id]);
    SELECT j.* INTO job FROM @extschema@.bp_job j WHERE j.id = job_id;
    FOR fate IN
        SELECT (r.value -> 'charged')::boolean AS charged, array_agg(d.id ORDER BY d.id) AS delivery_ids,
               min((r.value ->> 'at')::timestamptz) AS soonest, max((r.value ->> 'at')::timestamptz) AS latest,
               nullif(max(concat_ws(': ', d.error, left(d.response, 200))), '') AS error
        FROM jsonb_each(job.reported) r JOIN @extschema@.bp_delivery d ON d.id = ANY (ARRAY[r.key::bigint])
        WHERE d.status = 'queued'
        GROUP BY 1 ORDER BY 1
    LOOP
        IF NOT fate.charged THEN
            PERFORM @extschema@._bp_requeue(job.id, fate.delivery_ids, job.queue, job.attempts - 1, fate.soonest, fate.error);
            CONTINUE;
        END IF;
        policy := @extschema@._bp_policy('provider',
            coalesce(job.retry_policy, (SELECT p.retry_policy FROM @extschema@.bp_provider p WHERE p.key = job.provider)));
        IF job.attempts >= policy.max_attempts THEN
            PERFORM @extschema@._bp_bury(ARRAY[job.id], fate.error);
        ELSE
            PERFORM @extschema@._bp_requeue(job.id, fate.delivery_ids, job.queue, job.attempts,
                greatest(clock_timestamp() + @extschema@.bp_backoff(job.attempts, policy.name), fate.latest), fate.error);
        END IF;
    END LOOP;
END
$$;

-- Ends the claim on each job whose deliveries have all been reported.
CREATE OR REPLACE FUNCTION @extschema@._bp_close_jobs(results @extschema@._bp_result[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    finished bigint[];
    unfinished bigint[];
BEGIN
    SELECT array_agg(j.id) FILTER (WHERE remaining.open = 0),
           array_agg(j.id) FILTER (WHERE remaining.open > 0 AND remaining.unreported = 0 AND j.claim IS NOT NULL)
    INTO finished, unfinished
    FROM (SELECT r.job_id, array_agg(r.claim) AS claims FROM unnest(results) r GROUP BY r.job_id) reporting
    JOIN @extschema@.bp_job j ON j.id = ANY (ARRAY[reporting.job_id])
    CROSS JOIN LATERAL (
        SELECT count(*) AS open, count(*) FILTER (WHERE (j.reported ? d.id::text) IS NOT TRUE) AS unreported
        FROM @extschema@.bp_delivery d WHERE d.id = ANY (j.delivery_ids) AND d.job_id = j.id
    ) remaining
    -- A late report does not move a job that another claim now holds.
    WHERE j.claim IS NULL OR j.claim::text = ANY (reporting.claims);

    DELETE FROM @extschema@.bp_job j WHERE j.id = ANY (finished);
    PERFORM @extschema@._bp_reschedule(u.id) FROM unnest(unfinished) u (id);
END
$$;

-- The lock timeout is below Postgres's deadlock timeout: should a report ever be part of a cycle,
-- it gives way, and the caller's transaction survives.
CREATE OR REPLACE FUNCTION @extschema@.bp_report(results jsonb) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms' AS $$
DECLARE
    parsed record;
    admitted @extschema@._bp_result[];
    again jsonb;
BEGIN
    IF jsonb_typeof(results) IS DISTINCT FROM 'array' THEN
        PERFORM @extschema@._bp_fail('invalid', 'results', 'results must be a JSON array',
            'Pass [{"deliveryId": "...", "claim": "...", "outcome": "sent"}, ...].');
    END IF;
    PERFORM @extschema@._bp_pass_gate();
    parsed := @extschema@._bp_read_results(results);
    SELECT a.admitted, a.again INTO admitted, again FROM @extschema@._bp_admit_results(parsed.usable) a;

    PERFORM @extschema@._bp_note_successes(admitted);
    IF EXISTS (SELECT FROM unnest(admitted) r WHERE r.outcome <> 'sent') THEN
        admitted := ARRAY(
            SELECT CASE WHEN r.outcome IN ('suspect_token', 'credential_fault') THEN @extschema@._bp_weigh(r) ELSE r END
            FROM unnest(admitted) r);
        PERFORM @extschema@._bp_note_failures(admitted);
    END IF;
    PERFORM @extschema@._bp_settle(ARRAY(
        SELECT (r.delivery_id, CASE r.outcome WHEN 'sent' THEN 'sent' ELSE 'failed' END,
                r.error, true, r.response, r.message_id)::@extschema@._bp_final
        FROM unnest(admitted) r
        WHERE r.outcome IN ('sent', 'rejected', 'dead_token')));
    PERFORM @extschema@._bp_close_jobs(admitted);

    RETURN jsonb_build_object('again', again, 'invalid', parsed.invalid);
END
$$;

COMMENT ON FUNCTION @extschema@.bp_report IS
    'For senders: records an array of {deliveryId, claim, outcome, ...}. Returns {again, invalid}: '
    'the deliveries to report again because their rows were locked, and the results that it could not read.';
