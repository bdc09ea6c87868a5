-- Bellpush @version@ as plain SQL. It installs, upgrades, or does nothing if this version is there.
-- It is one statement, so it takes effect whole or not at all, inside a transaction or outside.

DO $bellpush$
DECLARE
    callers_search_path CONSTANT pg_catalog.text := pg_catalog.current_setting('search_path');
    callers_lock_timeout CONSTANT pg_catalog.text := pg_catalog.current_setting('lock_timeout');
    installed pg_catalog.text;
    ledger pg_catalog.record;
BEGIN
SET LOCAL search_path = pg_catalog, pg_temp;
-- Installs that race take turns, and the later ones find the work done.
PERFORM pg_advisory_xact_lock(hashtextextended('bellpush install', 0::bigint));

SELECT c.relowner, EXISTS (
    SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e') AS is_extension
INTO ledger
FROM pg_class c WHERE c.relname = '_bp_migration' AND c.relnamespace = to_regnamespace('@extschema@');

IF NOT FOUND THEN
    IF NOT @schema_was_chosen@ AND EXISTS (SELECT FROM pg_class c WHERE c.relname = '_bp_migration' AND c.relpersistence = 'p') THEN
        RAISE EXCEPTION 'Bellpush is in another schema, and this script is for %', '@extschema@'
            USING HINT = 'Print it again with --schema, and the name of that schema.';
    END IF;
    IF to_regnamespace('@extschema@') IS NULL THEN
        CREATE SCHEMA @extschema@;
    END IF;
ELSIF ledger.is_extension THEN
    RAISE EXCEPTION 'Bellpush is already in the schema %, as an extension', '@extschema@'
        USING HINT = 'Upgrade it with ALTER EXTENSION bellpush UPDATE.';
-- One owner must own it all, or its functions could not reach its tables. Nor may a superuser run
-- code that another role could have changed.
ELSIF pg_get_userbyid(ledger.relowner) <> current_user THEN
    RAISE EXCEPTION 'Bellpush in the schema % belongs to %', '@extschema@', ledger.relowner::regrole
        USING HINT = 'Connect as that role.';
ELSE
    installed := @extschema@.bp_version() ->> 'version';
    IF string_to_array(installed, '.')::integer[] > string_to_array('@version@', '.')::integer[] THEN
        RAISE EXCEPTION 'the database has Bellpush %, which is newer than @version@', installed
            USING HINT = 'There is no downgrade. Use the newer bellpush.';
    END IF;
END IF;

PERFORM set_config('bellpush.version_before', coalesce(installed, ''), true);
IF installed IS DISTINCT FROM '@version@' THEN

@engine@

END IF;

PERFORM set_config('lock_timeout', callers_lock_timeout, true), set_config('search_path', callers_search_path, true);
END
$bellpush$;
