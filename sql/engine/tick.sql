-- bp_tick, which senders call to have the database do the work that needs no network: tick jobs (those that have no
-- provider), expiry, and the upkeep of holds and failovers.

-- Gives one tick queue its turn. It runs the queue's due jobs in order, a set at a time, until it reaches max_sets or
-- the deadline. It always runs one set if it can. `passes_locked` is as for due_tick_jobs.
--
-- It returns how many jobs and sets it ran, whether due jobs may be left, and whether the statement_timeout has passed.
CREATE OR REPLACE FUNCTION run_tick_queue(
    queue_priority smallint, queue_kind text, moment timestamptz, deadline timestamptz, max_sets integer,
    passes_locked boolean, OUT jobs integer, OUT sets integer, OUT has_jobs_left boolean, OUT has_timed_out boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    max_candidates CONSTANT integer := CASE WHEN passes_locked THEN 50 ELSE 200 END;
    ids bigint[];
    keys text[];
    set_size integer;
    keys_of_other_ticks text[] := '{}'::text[];
    has_met_locked_job boolean := false;
    set_ids bigint[];
    job_set bp_job[];
BEGIN
    SELECT 0, 0, false, false INTO jobs, sets, has_jobs_left, has_timed_out;
    -- A job that has a chunk_share has been slow, so it must have a set to itself.
    SELECT coalesce(array_agg(due.id), '{}'), array_agg(due.key),
           CASE WHEN count(due.chunk_share) > 0 THEN 1 ELSE max_jobs_in_set(queue_kind) END
    INTO ids, keys, set_size
    FROM due_tick_jobs(queue_priority, queue_kind, moment, max_candidates, passes_locked) due;

    FOR set_start IN 1..cardinality(ids) BY set_size LOOP
        has_jobs_left := sets > 0 AND (has_timed_out OR sets >= max_sets OR clock_timestamp() > deadline);
        EXIT WHEN has_jobs_left;

        -- The key is locked before the row, because a digest needs every row with its key to be unlocked.
        -- A key that another tick has locked is not tried again in this turn, so that a key's jobs run in order.
        set_ids := '{}'::bigint[];
        FOR candidate IN set_start..least(set_start + set_size - 1, cardinality(ids)) LOOP
            CONTINUE WHEN keys[candidate] = ANY (keys_of_other_ticks);
            IF try_lock_job_key(keys[candidate]) THEN
                set_ids := set_ids || ids[candidate];
            ELSE
                keys_of_other_ticks := keys_of_other_ticks || keys[candidate];
            END IF;
        END LOOP;
        CONTINUE WHEN set_ids = '{}';
        job_set := lock_tick_jobs(set_ids, moment);
        has_met_locked_job := has_met_locked_job OR cardinality(job_set) < cardinality(set_ids);
        CONTINUE WHEN cardinality(job_set) = 0;

        has_timed_out := NOT try_tick_jobs(job_set);
        jobs := jobs + cardinality(job_set);
        sets := sets + 1;
    END LOOP;

    IF cardinality(ids) < max_candidates THEN
        RETURN;
    ELSIF jobs > 0 THEN
        has_jobs_left := true;
    -- An open transaction has locked the whole front of the queue, so look behind it. That locks rows before their
    -- keys, which keeps a key's jobs in order only if one tick does it at a time.
    ELSIF has_met_locked_job AND NOT passes_locked AND try_lock_job_key('passing ' || queue_kind) THEN
        SELECT turn.jobs, turn.sets, turn.has_jobs_left, turn.has_timed_out
        INTO jobs, sets, has_jobs_left, has_timed_out
        FROM run_tick_queue(queue_priority, queue_kind, moment, deadline, max_sets, true) turn;
    END IF;
END
$$;

-- Gives the tick queues their turns, and returns how many jobs ran. Higher priorities go first, and the queues of
-- one priority share the time equally. While a higher priority has jobs left, a queue gets a turn only if it is
-- overdue.
CREATE OR REPLACE FUNCTION run_due_tick_jobs(deadline timestamptz) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    overdue_at CONSTANT timestamptz := moment - interval '500 ms';
    -- Each set is a subtransaction, and more than 64 of those slow every other session down.
    sets_left integer := 48;
    busy_priority smallint;  -- the highest priority that has jobs left
    queue record;
    turn record;
    job_count integer := 0;
BEGIN
    FOR queue IN
        SELECT q.priority, q.kind, q.due_since,
               row_number() OVER (PARTITION BY q.priority ORDER BY q.due_since DESC, q.kind DESC)::integer AS sharers
        FROM due_tick_queues(moment) q ORDER BY q.priority, q.due_since, q.kind
    LOOP
        CONTINUE WHEN queue.priority > busy_priority AND queue.due_since > overdue_at;
        turn := run_tick_queue(queue.priority, queue.kind, moment,
            clock_timestamp() + (deadline - clock_timestamp()) / queue.sharers, sets_left / queue.sharers, false);
        job_count := job_count + turn.jobs;
        sets_left := sets_left - turn.sets;
        EXIT WHEN turn.has_timed_out;
        IF turn.has_jobs_left THEN
            busy_priority := least(busy_priority, queue.priority);
        END IF;
    END LOOP;
    RETURN job_count;
END
$$;

-- Expires jobs whose time to live has run out, until the deadline, and returns how many. A claim expires the jobs
-- that it picks. This reaches the rest: those that are in backoff, are held, or have no sender.
CREATE OR REPLACE FUNCTION expire_jobs(deadline timestamptz) RETURNS integer
LANGUAGE plpgsql SET enable_bitmapscan = off AS $$
DECLARE
    batch CONSTANT integer := 100;
    overdue bigint[];
    expired integer := 0;
BEGIN
    LOOP
        overdue := lock_expired_jobs(batch);
        EXIT WHEN overdue = '{}';
        PERFORM recheck_jobs(overdue);
        expired := expired + cardinality(overdue);
        EXIT WHEN cardinality(overdue) < batch OR clock_timestamp() > deadline;
    END LOOP;
    RETURN expired;
END
$$;

-- A tick is short, and waits for a lock only briefly. So a caller who needs the same throttle's or idempotency key's
-- row gets it long before Postgres would look for a deadlock, and perhaps abort that caller.
CREATE OR REPLACE FUNCTION @extschema@.bp_tick() RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '20ms' AS $$
DECLARE
    time_allowed CONSTANT interval := least(interval '50 ms', time_for_chunk());
    started_at CONSTANT timestamptz := clock_timestamp();
    expired integer;
    ran integer;
BEGIN
    PERFORM wait_for_upgrade(), refuse_during_restore_once();
    expired := expire_jobs(started_at + time_allowed / 2);
    PERFORM enqueue_maintenance();
    PERFORM end_idle_holds();
    PERFORM fail_over_without_sender();
    ran := run_due_tick_jobs(started_at + time_allowed);
    RETURN jsonb_build_object('done', expired + ran, 'more', expired + ran > 0,
        'calls', ARRAY(SELECT p.key FROM bp_provider p WHERE p.key IN ('webhook', 'bridge')));
END
$$;

COMMENT ON FUNCTION @extschema@.bp_tick IS
    'For senders: does a little of the work that needs no network: '
    'scheduled sends, digests, steps, fan-out, expiry and maintenance. '
    'Returns {done, more, calls}.';
