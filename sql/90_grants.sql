-- The four roles, and what each may do. Nobody else gets anything.

DO $$
DECLARE
    wanted record;
BEGIN
    FOR wanted IN
        SELECT r.name, r.purpose FROM (VALUES
            ('bellpush_app', 'Bellpush: notifies users, and manages their devices, preferences and inboxes.'),
            ('bellpush_sender', 'Bellpush: claims work and reports on it.'),
            ('bellpush_monitor', 'Bellpush: reads everything but tokens.'),
            ('bellpush_admin', 'Bellpush: all that the other roles may do, and types, policies, redrive and settings.')
        ) r (name, purpose)
        WHERE to_regrole(r.name) IS NULL
    LOOP
        BEGIN
            EXECUTE format('CREATE ROLE %I NOLOGIN', wanted.name);
            EXECUTE format('COMMENT ON ROLE %I IS %L', wanted.name, wanted.purpose);
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            NULL;  -- Roles belong to the cluster, and an install in another database made this one first.
        END;
    END LOOP;
END
$$;

-- Strips what this run created of the privileges that it was born with: PUBLIC's on functions, and
-- whatever ALTER DEFAULT PRIVILEGES hands out in this schema.
DO $$
DECLARE
    born record;
BEGIN
    FOR born IN
        SELECT DISTINCT o.kind, o.name, CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS grantee
        FROM (
            SELECT c.oid, 'TABLE', c.oid::regclass::text, c.relnamespace, c.relowner, c.relacl
            FROM pg_class c WHERE c.relname ~ '^_?bp_'
            UNION ALL
            SELECT p.oid, 'FUNCTION', p.oid::regprocedure::text, p.pronamespace, p.proowner, coalesce(p.proacl, acldefault('f', p.proowner))
            FROM pg_proc p WHERE p.proname ~ '^_?bp_'
        ) o (oid, kind, name, schema, owner, acl)
        CROSS JOIN aclexplode(o.acl) acl
        WHERE o.schema = '@extschema@'::regnamespace AND acl.grantee <> o.owner
          AND o.oid <> ALL (current_setting('bellpush.existing_objects')::oid[])
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %s', born.kind, born.name, born.grantee);
    END LOOP;
END
$$;

GRANT EXECUTE ON FUNCTION
    @extschema@.bp_notify, @extschema@.bp_notify_many, @extschema@.bp_cancel, @extschema@.bp_cancel_all,
    @extschema@.bp_register_device, @extschema@.bp_unregister_device, @extschema@.bp_remove_devices,
    @extschema@.bp_set_user, @extschema@.bp_get_user, @extschema@.bp_forget_user,
    @extschema@.bp_set_preference, @extschema@.bp_preferences,
    @extschema@.bp_inbox, @extschema@.bp_unread_count, @extschema@.bp_mark, @extschema@.bp_mark_all, @extschema@.bp_inbox_changes,
    @extschema@.bp_subscribe, @extschema@.bp_unsubscribe, @extschema@.bp_drop_topic,
    @extschema@.bp_broadcast, @extschema@.bp_broadcast_to, @extschema@.bp_control_broadcast
TO bellpush_app, bellpush_admin;

GRANT EXECUTE ON FUNCTION
    @extschema@.bp_claim, @extschema@.bp_report, @extschema@.bp_tick, @extschema@.bp_add_provider,
    @extschema@._bp_arm, @extschema@._bp_disarm
TO bellpush_sender, bellpush_admin;

GRANT EXECUTE ON FUNCTION @extschema@.bp_status, @extschema@.bp_backoff TO bellpush_monitor, bellpush_admin;

GRANT EXECUTE ON FUNCTION
    @extschema@.bp_define_retry_policy, @extschema@.bp_redrive, @extschema@.bp_redrive_all,
    @extschema@.bp_define_type, @extschema@.bp_remove_type, @extschema@.bp_remove_provider, @extschema@.bp_set
TO bellpush_admin;

GRANT SELECT ON
    @extschema@.bp_notification, @extschema@.bp_delivery, @extschema@.bp_job, @extschema@.bp_activity,
    @extschema@.bp_type, @extschema@.bp_preference, @extschema@.bp_subscription, @extschema@.bp_broadcast_progress
TO bellpush_app, bellpush_monitor, bellpush_admin;

GRANT SELECT (id, user_id, provider, host, label, registered_at, disabled_at, disabled_reason) ON @extschema@.bp_device
TO bellpush_app, bellpush_monitor;
GRANT SELECT ON @extschema@.bp_device TO bellpush_admin;

GRANT SELECT ON @extschema@.bp_provider, @extschema@.bp_retry_policy, @extschema@.bp_setting, @extschema@.bp_stat
TO bellpush_monitor, bellpush_admin;

-- pg_dump takes the privileges that an extension leaves on a schema for its own, and does not dump
-- them. So a schema that has grants of the user's is left to the user, or a restore would lose those.
DO $$
DECLARE
    usage CONSTANT text := 'GRANT USAGE ON SCHEMA @extschema@ TO bellpush_app, bellpush_sender, bellpush_monitor, bellpush_admin';
BEGIN
    IF has_schema_privilege('bellpush_app', '@extschema@'::regnamespace, 'USAGE') THEN
        RETURN;
    ELSIF (SELECT n.nspacl IS NULL FROM pg_namespace n WHERE n.oid = '@extschema@'::regnamespace) THEN
        EXECUTE usage;
    ELSE
        RAISE WARNING 'the Bellpush roles cannot use the schema @extschema@ yet' USING HINT = 'Run: ' || usage || ';';
    END IF;
END
$$;
