-- Locking the rows that a sender's results are about.

-- Locks the rows that the results will change: the job, the delivery and, for a dead or suspect token, the device. The
-- arguments are record_results's. `admitted` has the results to record, at most one for each delivery, with what is
-- known of that delivery filled in. `again` has the ids of the deliveries for which another transaction has locked one
-- of those rows. The sender reports those again, because waiting for the lock here could deadlock with a caller.
--
-- A result counts only if its claim still has the job's lease, and is otherwise dropped. The exception is "sent",
-- which is true however late it arrives, although it does not overwrite what a receipt has said.
CREATE OR REPLACE FUNCTION lock_results(
    ids bigint[], claims uuid[], credentials text[], outcomes text[], errors text[], responses text[],
    message_ids text[], retry_afters float8[], dead_sinces float8[],
    OUT admitted reported_result[], OUT again bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
BEGIN
    SELECT array_agg((
               s.id, claims[s.i], outcomes[s.i],
               CASE WHEN outcomes[s.i] NOT IN ('sent', 'not_tried') THEN coalesce(errors[s.i], outcomes[s.i]) END,
               CASE WHEN octet_length(responses[s.i]) > 2048 THEN clip_text(responses[s.i], 2048)
                    ELSE responses[s.i] END,
               left(message_ids[s.i], 255),
               -- A service may put a delivery off by a day at most.
               CASE WHEN retry_afters[s.i] > 0 THEN moment + least(retry_afters[s.i], 86400) * interval '1 s'
                    ELSE moment END,
               CASE WHEN dead_sinces[s.i] BETWEEN 1 AND 1e11 THEN to_timestamp(dead_sinces[s.i]) END,
               credentials[s.i], s.job_id, s.device_id, s.provider, s.host, s.claimed_at, s.first_held_at, s.is_alone
           )::reported_result) FILTER (WHERE s.has_all_locks),
           array_agg(s.id) FILTER (WHERE NOT s.has_all_locks)
    INTO admitted, again
    FROM (
        SELECT DISTINCT ON (r.id)
            r.i, r.id, d.job_id, d.device_id, d.first_held_at, j.claimed_at, d.provider, d.host,
            j.claimed_at IS NOT NULL AND j.is_alone AS is_alone,
            (j.is_locked_here IS TRUE OR NOT EXISTS (SELECT FROM bp_job other WHERE other.id = d.job_id OFFSET 0))
                -- Locking gives the delivery's newest version. If that is not the version that this statement read,
                -- its job may have changed too, so the result has to be reported again.
                AND (SELECT own.ctid FROM bp_delivery own WHERE own.ctid = d.ctid FOR NO KEY UPDATE SKIP LOCKED)
                    IS NOT DISTINCT FROM d.ctid
                AND (NOT r.is_failure OR outcomes[r.i] NOT IN ('dead_token', 'suspect_token')
                     OR NOT EXISTS (SELECT FROM bp_device v WHERE v.id = d.device_id OFFSET 0)
                     OR EXISTS (SELECT FROM bp_device v WHERE v.id = d.device_id FOR NO KEY UPDATE SKIP LOCKED)
                ) AS has_all_locks
        FROM (
            SELECT i, ids[i] AS id, outcomes[i] <> 'sent' AS is_failure
            FROM generate_subscripts(ids, 1) i ORDER BY 2, 3
        ) r
        CROSS JOIN LATERAL (SELECT d.ctid, d.* FROM bp_delivery d WHERE d.id = r.id OFFSET 0) d
        LEFT JOIN LATERAL (
            SELECT true AS is_locked_here, cardinality(j.delivery_ids) = 1 AS is_alone,
                   j.reported ? d.id::text AS was_reported,
                   CASE WHEN j.claim = claims[r.i] THEN j.claimed_at END AS claimed_at
            FROM bp_job j WHERE j.id = d.job_id FOR UPDATE SKIP LOCKED
        ) j ON true
        WHERE CASE
            WHEN NOT r.is_failure THEN d.status NOT IN ('sent', 'delivered') AND d.provider IS NOT NULL
                AND (d.error IN ('bounced', 'undelivered')) IS NOT TRUE
            WHEN j.is_locked_here THEN d.status = 'queued' AND j.claimed_at IS NOT NULL AND j.was_reported IS NOT TRUE
            ELSE d.status = 'queued' AND EXISTS (
                SELECT FROM bp_job other WHERE other.id = d.job_id AND other.claim = claims[r.i] OFFSET 0)
        END
        ORDER BY r.id, r.is_failure
    ) s;
END
$$;
