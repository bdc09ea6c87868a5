-- The doorbell: a commit wakes a sleeping sender. Each provider has one, and so has bp_tick.
-- So has the relay to BullMQ, which alone hears of jobs that are not yet due.
--
-- A transaction that calls NOTIFY commits under one lock that the whole cluster shares, so ringing
-- on every commit would halve the throughput of a busy database. Instead a sender holds an advisory
-- lock while it sleeps, and a caller rings only if it cannot share that lock. A caller who does get
-- the lock keeps it until its commit, and so keeps the sender from falling asleep on its job.

CREATE OR REPLACE FUNCTION @extschema@._bp_bell_key(provider text) RETURNS bigint
LANGUAGE sql IMMUTABLE RETURN hashtextextended('bellpush @extschema@ ' || provider, 0::bigint);

CREATE OR REPLACE FUNCTION @extschema@._bp_ring() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bell CONSTANT text := coalesce(NEW.provider, 'tick');
BEGIN
    IF NEW.run_at <= clock_timestamp() AND NOT pg_try_advisory_xact_lock_shared(@extschema@._bp_bell_key(bell)) THEN
        PERFORM pg_notify('bellpush', bell) FROM @extschema@.bp_setting s WHERE s.name = 'wake' AND s.value = 'on';
    END IF;
    IF NOT pg_try_advisory_xact_lock_shared(@extschema@._bp_bell_key('relay')) THEN
        PERFORM pg_notify('bellpush', 'relay') FROM @extschema@.bp_setting s WHERE s.name = 'wake' AND s.value = 'on';
    END IF;
    RETURN NULL;
END
$$;

-- Deferred, so that a long transaction takes the lock only as it commits.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = '@extschema@.bp_job'::regclass AND t.tgname = '_bp_ring') THEN
        CREATE CONSTRAINT TRIGGER _bp_ring AFTER INSERT OR UPDATE OF run_at ON @extschema@.bp_job
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
        WHEN (NEW.status = 'pending' AND (NEW.claim IS NULL OR NEW.run_at <= clock_timestamp()))
        EXECUTE FUNCTION @extschema@._bp_ring();
    END IF;
END
$$;

-- Called on the LISTEN connection by a sender that wants to sleep. The answer is one of:
--   armed    the next commit rings; claim once more, then sleep
--   callers  a commit is under way; look again very soon
--   peer     another sender holds the bell, and its ring is heard by all; look again soon
--   held     the provider is held; look again when a probe may be due
--   off      nobody will ring
CREATE OR REPLACE FUNCTION @extschema@._bp_arm(provider text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bell bigint := @extschema@._bp_bell_key(provider);
BEGIN
    RETURN CASE
        WHEN @extschema@._bp_setting_of('wake') = 'off' THEN 'off'
        -- A held provider could not answer a ring, so it does not arm.
        WHEN EXISTS (SELECT FROM @extschema@._bp_hold h WHERE h.provider = _bp_arm.provider AND h.host = '') THEN 'held'
        WHEN pg_try_advisory_lock(bell) THEN 'armed'
        WHEN pg_try_advisory_xact_lock_shared(bell) THEN 'callers'
        ELSE 'peer'
    END;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_disarm(provider text) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_advisory_unlock(@extschema@._bp_bell_key(provider))
$$;
