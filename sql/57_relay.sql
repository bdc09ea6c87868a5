-- The outbox for BullMQ, which is told when each job is due, and nothing else.
--
-- A job is marked before Redis has it, so that senders share this work and none holds a row across the network.
-- One that never gets there is still in the queue, where a sender's next plain claim finds it.

-- Marks up to max_jobs for each of these providers, or "tick", whose time is news, and returns them.
CREATE OR REPLACE FUNCTION @extschema@._bp_relay(keys text[], max_jobs integer) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    taken bigint[];
    marked json;
BEGIN
    PERFORM @extschema@._bp_pass_gate();
    taken := ARRAY(
        SELECT first.id FROM unnest(keys) k (key), LATERAL (
            SELECT j.id FROM @extschema@.bp_job j
            WHERE coalesce(j.provider, 'tick') = k.key AND j.died_at IS NULL AND j.relayed_for IS DISTINCT FROM j.place AND j.claim IS NULL
            ORDER BY j.priority, j.place LIMIT max_jobs
            FOR UPDATE SKIP LOCKED
        ) first);
    WITH job AS (UPDATE @extschema@.bp_job j SET relayed_for = j.place WHERE j.id = ANY (taken) RETURNING j.*)
    SELECT coalesce(json_agg(told ORDER BY j.priority, j.place), '[]') INTO marked
    FROM job j, LATERAL (
        SELECT j.id::text, coalesce(j.provider, 'tick') AS key, j.kind, j.priority,
               to_char(j.place AT TIME ZONE 'UTC', 'YYYYMMDD"T"HH24MISS.US') AS due,
               greatest(ceil(date_part('epoch', j.place - clock_timestamp()) * 1000), 0)::bigint AS delay
    ) told;
    RETURN marked;
END
$$;

-- For when Redis has lost its data: unmarks some of the jobs after this id. Returns the id to go on from, or NULL at the end.
CREATE OR REPLACE FUNCTION @extschema@._bp_unrelay(after_id bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    batch bigint[];
BEGIN
    PERFORM @extschema@._bp_pass_gate();
    batch := ARRAY(SELECT j.id FROM @extschema@.bp_job j WHERE j.id > after_id ORDER BY j.id LIMIT 2000);
    UPDATE @extschema@.bp_job j SET relayed_for = NULL
    WHERE j.id = ANY (ARRAY(SELECT own.id FROM @extschema@.bp_job own WHERE own.id = ANY (batch) AND own.relayed_for IS NOT NULL FOR UPDATE SKIP LOCKED));
    RETURN batch[cardinality(batch)];
END
$$;
