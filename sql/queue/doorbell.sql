-- The doorbell: a NOTIFY that wakes a sleeping sender when a due job is committed. Each provider has a doorbell,
-- and so has bp_tick. The relay to BullMQ has one too, which is the only one to ring for jobs that are not yet
-- due.
--
-- A transaction that calls NOTIFY commits under one lock that the whole cluster shares, so ringing on every
-- commit would halve the throughput of a busy database. Instead, a sender holds an advisory lock while it sleeps,
-- and a caller rings only if it cannot get that lock in shared mode. A caller who does get the lock keeps it
-- until its commit, so the sender cannot go to sleep just before the caller's job becomes visible.

CREATE OR REPLACE FUNCTION ring_doorbell() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    doorbell CONSTANT text := coalesce(NEW.provider, 'tick');
BEGIN
    IF NEW.run_at <= clock_timestamp() AND NOT pg_try_advisory_xact_lock_shared(advisory_lock_id(doorbell)) THEN
        PERFORM pg_notify('bellpush', doorbell) FROM setting_in_force s WHERE s.name = 'wake' AND s.value = 'on';
    END IF;
    IF NOT pg_try_advisory_xact_lock_shared(advisory_lock_id('relay')) THEN
        PERFORM pg_notify('bellpush', 'relay') FROM setting_in_force s WHERE s.name = 'wake' AND s.value = 'on';
    END IF;
    RETURN NULL;
END
$$;

-- The triggers are deferred, so that a long transaction gets the advisory lock only as it commits. New jobs have a
-- trigger to themselves because they need no WHEN, which Postgres would parse anew for each statement.
DO $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_trigger t WHERE t.tgrelid = 'bp_job'::regclass AND t.tgname = 'ring_for_new_job'
    ) THEN
        CREATE CONSTRAINT TRIGGER ring_for_new_job AFTER INSERT ON bp_job
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION ring_doorbell();
        CREATE CONSTRAINT TRIGGER ring_for_moved_job AFTER UPDATE OF run_at ON bp_job
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
        WHEN (NEW.status = 'pending' AND (NEW.claim IS NULL OR NEW.run_at <= clock_timestamp()))
        EXECUTE FUNCTION ring_doorbell();
    END IF;
END
$$;

-- A sender that wants to sleep calls this on its LISTEN connection. The answer tells it what to do:
--   armed    The next commit of a due job will ring. Claim once more, then sleep.
--   callers  A caller is committing a job. Look again very soon.
--   peer     Another sender has armed this doorbell, and every sender hears it ring. Look again soon.
--   held     The provider is held. Look again when a probe may be due.
--   off      The setting `wake` is off, so nobody will ring.
CREATE OR REPLACE FUNCTION arm_doorbell(provider text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    lock_id CONSTANT bigint := advisory_lock_id(provider);
BEGIN
    RETURN CASE
        WHEN setting_value('wake') = 'off' THEN 'off'
        -- A sender could not send a held provider's new jobs, so there is no point in waking it for them.
        WHEN EXISTS (SELECT FROM hold h WHERE h.provider = arm_doorbell.provider AND h.host = '') THEN 'held'
        WHEN pg_try_advisory_lock(lock_id) THEN 'armed'
        WHEN pg_try_advisory_xact_lock_shared(lock_id) THEN 'callers'
        ELSE 'peer'
    END;
END
$$;

-- Releases the lock that arm_doorbell got, so that callers stop ringing. Returns whether this connection had it.
CREATE OR REPLACE FUNCTION disarm_doorbell(provider text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT pg_advisory_unlock(advisory_lock_id(provider))
$$;
