-- Choosing and locking the jobs for a claim.
--
-- Each provider has a main queue, whose name is '', and any number of named side queues. A claim says which
-- queues are blocked, such as those of hosts that are held or busy. When a claim finds a job in the main queue
-- that has to wait, the job moves to its side queue and keeps its due time there. It moves only once, so however
-- long that backlog grows it costs the other jobs nothing, and it goes out as soon as its queue is no longer
-- blocked.

-- Lists the pairs of queue and priority in which to look for due jobs, as two parallel arrays. They are in order
-- of priority, and within a priority the side queues come first, by their oldest job. A side queue is listed only
-- where it has a due job. The main queue is always listed, at all three priorities.
CREATE OR REPLACE FUNCTION queues_with_due_jobs(
    provider_key text, moment timestamptz, OUT names text[], OUT priorities smallint[]
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Steps through the index, reading only the first job of each side queue and priority.
    WITH RECURSIVE first_job AS (
        SELECT ''::text AS name, 2::smallint AS priority, NULL::timestamptz AS queue_position
        UNION ALL
        SELECT following.* FROM first_job, LATERAL (
            SELECT j.queue, j.priority, j.queue_position FROM bp_job j
            WHERE j.status = 'pending' AND j.provider = provider_key AND j.queue > ''
              AND (j.queue, j.priority) > (first_job.name, first_job.priority)
            ORDER BY j.queue, j.priority, j.queue_position LIMIT 1
        ) following
    )
    SELECT array_agg(q.name), array_agg(q.priority) INTO names, priorities
    FROM (
        SELECT f.name, f.priority, f.queue_position FROM first_job f WHERE f.queue_position <= moment
        UNION ALL
        SELECT '', p::smallint, NULL FROM generate_series(0, 2) p
        ORDER BY 2, 3 NULLS LAST
    ) q;
END
$$;

-- Locks up to max_jobs due jobs, and returns their ids in `picked`. It goes through the given pairs of queue and
-- priority in order, skips the queues that are `blocked`, and reads each of the others from its oldest job.
-- Reading one priority at a time lets every other condition on the index be a bound of the scan. So the cost does
-- not depend on the size of the backlog: the scan passes over only the jobs that are in flight.
--
-- `cursor_positions` is bp_claim's cursor. For each priority of the main queue, it is the queue position at which
-- the last claim left off, and it is returned moved forward. While any transaction has an old snapshot, the index
-- keeps its entries for finished jobs, and starting from the cursor avoids reading them again.
CREATE OR REPLACE FUNCTION lock_due_jobs(
    provider_key text, names text[], priorities smallint[], blocked text[], max_jobs integer,
    INOUT cursor_positions timestamptz[], OUT picked bigint[]
)
LANGUAGE plpgsql SET enable_bitmapscan = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    -- The cursor never passes this point, so that it does not skip jobs that are written but not yet committed.
    -- One that commits later still is found when the sender drops its cursor, as it does every so often.
    latest_cursor CONSTANT timestamptz := moment - interval '200 ms';
    last_job record;
BEGIN
    picked := ARRAY(
        SELECT oldest.id
        FROM (SELECT unnest(names) AS name, unnest(priorities) AS priority) q, LATERAL (
            SELECT j.id FROM bp_job j
            WHERE j.status = 'pending' AND j.provider = provider_key AND j.queue = q.name AND j.priority = q.priority
              AND j.queue_position
                  BETWEEN CASE WHEN q.name = '' THEN cursor_positions[q.priority + 1] ELSE '-infinity' END AND moment
              AND j.run_at <= moment
            ORDER BY j.queue_position LIMIT max_jobs
            FOR UPDATE SKIP LOCKED
        ) oldest
        WHERE q.name <> ALL (blocked)
        LIMIT max_jobs);

    -- The cursor stays where it is if the main queue was not read. It moves to the end of each priority that was
    -- read to its end, and to the last job picked in the priority at which max_jobs was reached.
    IF '' = ANY (blocked) THEN
        RETURN;
    ELSIF cardinality(picked) < max_jobs THEN
        cursor_positions := ARRAY[latest_cursor, latest_cursor, latest_cursor];
    ELSE
        SELECT j.priority, CASE WHEN j.queue = '' THEN j.queue_position END AS position INTO last_job
        FROM bp_job j WHERE j.id = picked[max_jobs];
        cursor_positions := array_fill(latest_cursor, ARRAY[last_job.priority::integer])
            || least(coalesce(last_job.position, cursor_positions[last_job.priority + 1]), latest_cursor)
            || cursor_positions[last_job.priority + 2:];
    END IF;
END
$$;

-- Locks up to max_jobs due jobs from the provider's queues that are not blocked. `cursor_positions` and `picked`
-- are as in lock_due_jobs.
CREATE OR REPLACE FUNCTION pick_jobs(
    provider_key text, max_jobs integer, blocked text[], INOUT cursor_positions timestamptz[], OUT picked bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    names text[] := ARRAY['', '', ''];
    priorities smallint[] := ARRAY[0, 1, 2]::smallint[];
    locked_jobs record;
BEGIN
    -- Most of the time no side queue has a job, and this one lookup saves listing them.
    PERFORM FROM bp_job j WHERE j.status = 'pending' AND j.provider = provider_key AND j.queue > ''
    ORDER BY j.queue LIMIT 1;
    IF FOUND THEN
        SELECT q.names, q.priorities INTO names, priorities
        FROM queues_with_due_jobs(provider_key, clock_timestamp()) q;
    END IF;
    locked_jobs := lock_due_jobs(provider_key, names, priorities, blocked, max_jobs, cursor_positions);
    cursor_positions := locked_jobs.cursor_positions;
    picked := locked_jobs.picked;
END
$$;

-- Locks up to max_jobs of the given jobs, and returns their ids. A job must belong to the provider, be due, and
-- be in a queue that is either not blocked or being probed.
CREATE OR REPLACE FUNCTION pick_named_jobs(
    provider_key text, job_ids bigint[], max_jobs integer, blocked text[], probing text[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT j.id FROM bp_job j
        WHERE j.id = ANY (job_ids) AND j.provider = provider_key AND j.died_at IS NULL
          AND j.run_at <= clock_timestamp() AND (j.queue <> ALL (blocked) OR j.queue = ANY (probing))
        ORDER BY j.priority, j.queue_position + interval '0', j.id LIMIT max_jobs FOR UPDATE SKIP LOCKED);
END
$$;
