-- What must hold before anything is created.
--
-- Conventions for all that follows:
--   * Every function pins search_path and writes the schema before our names, and every call
--     passes exactly the declared types, so no one's decoy object can run with the owner's rights.
--   * A join to a large table reads `t.id = ANY (ARRAY[x])`. Unlike `t.id = x` it can only be run as
--     an index lookup, so a plan that was cached while the table was empty stays good when it fills.

-- An upgrade that cannot get its locks must fail rather than queue every caller behind it.
SET LOCAL lock_timeout = '5s';

DO $$
BEGIN
    IF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE EXCEPTION 'Bellpush needs a UTF8 database, and this one is %', current_setting('server_encoding')
            USING HINT = 'Use a database created with ENCODING ''UTF8''.';
    END IF;

    -- The last file sets privileges on what this run creates, and on nothing that was here before.
    PERFORM set_config('bellpush.existing_objects', ARRAY(
        SELECT c.oid FROM pg_class c WHERE c.relname ~ '^_?bp_'
        UNION ALL
        SELECT p.oid FROM pg_proc p WHERE p.proname ~ '^_?bp_')::text, true);

    IF to_regclass('@extschema@._bp_migration') IS NULL THEN
        CREATE TABLE @extschema@._bp_migration (name text PRIMARY KEY);
    END IF;
END
$$;
