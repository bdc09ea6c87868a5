-- bp_tick: the work that needs no network, which senders run inside the database.

CREATE OR REPLACE FUNCTION @extschema@.bp_tick() RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms' AS $$
DECLARE
    batch CONSTANT integer := 1000;
    moment CONSTANT timestamptz := clock_timestamp();
    overdue bigint[];
BEGIN
    -- A claim expires what it meets. This reaches the rest: jobs in backoff, held, or with no sender.
    overdue := ARRAY(
        SELECT j.id FROM @extschema@.bp_job j
        WHERE j.expires_at <= moment AND (j.claim IS NULL OR j.run_at <= moment)
        ORDER BY j.expires_at LIMIT batch
        FOR UPDATE SKIP LOCKED);
    IF overdue <> '{}' THEN
        PERFORM @extschema@._bp_screen(overdue);
    END IF;
    RETURN jsonb_build_object('done', cardinality(overdue), 'more', cardinality(overdue) = batch);
END
$$;

COMMENT ON FUNCTION @extschema@.bp_tick IS
    'For senders: does a batch of the work that needs no network, such as expiry. Returns {done, more}.';
