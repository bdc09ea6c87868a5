-- Bellpush @version@, for CREATE EXTENSION and ALTER EXTENSION UPDATE.

DO $$
BEGIN
    IF to_regclass('@extschema@._bp_migration') IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_depend d
        WHERE d.classid = 'pg_class'::regclass AND d.objid = to_regclass('@extschema@._bp_migration')::oid AND d.deptype = 'e')
    THEN
        RAISE EXCEPTION 'Bellpush is already in the schema %, as plain SQL', '@extschema@'
            USING HINT = 'It needs no extension. Upgrade it with `bellpush install`.';
    END IF;
END
$$;

@engine@

-- pg_dump leaves out an extension's rows unless told otherwise. Every table and sequence is the
-- user's data, but for the ledger, which CREATE EXTENSION fills again.
DO $$
DECLARE
    member regclass;
BEGIN
    FOR member IN
        SELECT c.oid FROM pg_extension e
        JOIN pg_depend d ON d.refclassid = 'pg_extension'::regclass AND d.refobjid = e.oid AND d.deptype = 'e'
        JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
        WHERE e.extname = 'bellpush' AND c.relkind IN ('r', 'S') AND c.relname <> '_bp_migration'
    LOOP
        PERFORM pg_extension_config_dump(member, '');
    END LOOP;
END
$$;
