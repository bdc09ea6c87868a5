-- Giving dead jobs another life.

CREATE OR REPLACE FUNCTION @extschema@.bp_redrive(job_ids bigint[]) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    revived bigint[];
    sending bigint[];
BEGIN
    PERFORM @extschema@._bp_check_present('job_ids', job_ids IS NOT NULL);
    revived := @extschema@._bp_take_dead(job_ids);

    WITH job AS (
        UPDATE @extschema@.bp_job j SET status = 'pending', died_at = NULL, attempts = 0, run_at = clock_timestamp()
        WHERE j.id = ANY (revived)
        RETURNING j.id, j.provider, j.delivery_ids
    ),
    requeued AS (
        UPDATE @extschema@.bp_delivery d SET status = 'queued', error = NULL, faulted_at = NULL, finished_at = NULL
        FROM job
        WHERE d.id = ANY (job.delivery_ids) AND d.job_id = job.id
    )
    SELECT ARRAY(SELECT job.id FROM job WHERE job.provider IS NOT NULL) INTO sending;

    PERFORM @extschema@._bp_screen(sending);
    RETURN (SELECT count(*) FROM @extschema@.bp_job j WHERE j.id = ANY (revived));
END
$$;

COMMENT ON FUNCTION @extschema@.bp_redrive IS
    'Makes dead jobs due now, with all their attempts, and returns how many will run. '
    'What has expired or been canceled meanwhile is recorded as that instead.';

CREATE OR REPLACE FUNCTION @extschema@.bp_redrive_all(options jsonb DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    checked jsonb := @extschema@._bp_shaped('options', options, '{"provider": "string", "since": "string"}'::jsonb);
    since timestamptz := coalesce(@extschema@._bp_time('options.since', checked ->> 'since'), '-infinity');
BEGIN
    IF checked ? 'provider' THEN
        PERFORM @extschema@._bp_provider_kind('options.provider', checked ->> 'provider');
    END IF;
    RETURN @extschema@.bp_redrive(ARRAY(
        SELECT j.id FROM @extschema@.bp_job j
        WHERE j.status = 'dead' AND j.died_at >= since AND (NOT checked ? 'provider' OR j.provider = checked ->> 'provider')));
END
$$;

COMMENT ON FUNCTION @extschema@.bp_redrive_all IS
    'bp_redrive for every dead job. Options narrow it: provider, and since (when the job died).';
