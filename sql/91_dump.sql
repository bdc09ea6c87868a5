-- pg_dump leaves out an extension's rows unless told otherwise. Every table and sequence is the
-- user's data, but for the ledger, which CREATE EXTENSION fills again, and the change feed, whose
-- transaction ids would mean nothing in another cluster.

DO $$
DECLARE
    member regclass;
BEGIN
    FOR member IN
        SELECT c.oid FROM pg_extension e
        JOIN pg_depend d ON d.refclassid = 'pg_extension'::regclass AND d.refobjid = e.oid AND d.deptype = 'e'
        JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
        WHERE e.extname = 'bellpush' AND c.relkind IN ('r', 'S') AND c.relname NOT IN ('_bp_migration', '_bp_inbox_change')
    LOOP
        PERFORM pg_extension_config_dump(member, '');
    END LOOP;
END
$$;
