-- What must hold before anything is created.
--
-- Conventions for all that follows:
--   * Every function pins search_path and writes the schema before our names, and every call
--     passes exactly the declared types, so no one's decoy object can run with the owner's rights.
--   * A function's settings cost more than a small body does. So a helper that runs for each row has
--     a body that is bound as it is created (RETURN or BEGIN ATOMIC), needs none, and is inlined.
--   * A join to a large table reads `t.id = ANY (ARRAY[x])`. Unlike `t.id = x` it can only be run as
--     an index lookup, so a plan that was cached while the table was empty stays good when it fills.
--     So does the longer `LATERAL (... WHERE t.id = x OFFSET 0)`, which is quicker: hot paths use that.
--   * The text is ASCII, so that a database in any encoding can read it as far as the check below.
--   * A view names its columns, and gains new ones only at its end, or an upgrade could not replace it.

DO $$
BEGIN
    IF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE EXCEPTION 'Bellpush needs a UTF8 database, and this one is %', current_setting('server_encoding')
            USING HINT = 'Use a database created with ENCODING ''UTF8''.';
    END IF;

    -- The last file strips what this run creates of privileges, and nothing that was here before.
    PERFORM set_config('bellpush.existing_objects', ARRAY(
        SELECT c.oid FROM pg_class c WHERE c.relname ~ '^_?bp_'
        UNION ALL
        SELECT p.oid FROM pg_proc p WHERE p.proname ~ '^_?bp_')::text, true);

    IF to_regclass('@extschema@._bp_migration') IS NULL THEN
        IF EXISTS (SELECT FROM pg_class c WHERE c.relname = '_bp_migration' AND c.relpersistence = 'p') THEN
            RAISE WARNING 'this is a second Bellpush in this database' USING HINT = 'Every sender now needs `schema` in its config.';
        END IF;
        CREATE TABLE @extschema@._bp_migration (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
    END IF;
END
$$;

-- An upgrade takes all its locks first, and lets go of them all whenever one is not to be had. It never
-- holds one for as long as Postgres waits before it looks for a deadlock, so no caller is failed for it.
-- It starts with the table that _bp_pass_gate takes, after which the others come free however busy they were.
DO $$
DECLARE
    wanted CONSTANT regclass[] := ARRAY(
        SELECT c.oid::regclass FROM pg_class c
        WHERE c.relnamespace = '@extschema@'::regnamespace AND c.relname ~ '^_?bp_' AND c.relkind IN ('r', 'v')
          AND c.relowner = (SELECT l.relowner FROM pg_class l WHERE l.oid = '@extschema@._bp_migration'::regclass)
        ORDER BY c.relname <> 'bp_type', c.relkind, c.oid);
    relation regclass;
    deadline timestamptz;
BEGIN
    FOR attempt IN 1..10 LOOP
        BEGIN
            deadline := clock_timestamp() + interval '700 ms';
            FOREACH relation IN ARRAY wanted LOOP
                PERFORM set_config('lock_timeout', greatest(1, ceil(1000 * extract(epoch FROM deadline - clock_timestamp())))::text, true);
                EXECUTE format('LOCK TABLE %s', relation);
            END LOOP;
            SET LOCAL lock_timeout = '5s';
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.3::float8);
        END;
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = format('cannot upgrade Bellpush while another transaction is using %s', relation),
        HINT = 'Nothing was changed. Try again when it has ended: look for it, or for a pg_dump, in pg_stat_activity.';
END
$$;
