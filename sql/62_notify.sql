-- bp_notify.

COMMENT ON TABLE @extschema@.bp_notification IS 'What each user was told, whole. bp_delivery says what became of it.';
COMMENT ON COLUMN @extschema@.bp_notification.bytes IS 'Internal: the size of its content, which bounds a claim.';

CREATE OR REPLACE FUNCTION @extschema@.bp_notify(
    user_id anycompatible, title text DEFAULT NULL, body text DEFAULT NULL, url text DEFAULT NULL, data jsonb DEFAULT NULL,
    type text DEFAULT 'default', channels text[] DEFAULT NULL, priority text DEFAULT NULL,
    send_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL,
    collapse_key text DEFAULT NULL, idempotency_key text DEFAULT NULL, cancel_key text DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    n @extschema@.bp_notification;
    replaces boolean;
    hint text;
BEGIN
    -- This block writes nothing, so it does not use up one of the transaction's subtransaction ids.
    BEGIN
        n := @extschema@._bp_message(title, body, url, data, type, channels, priority, send_at, ttl,
            collapse_key, idempotency_key, cancel_key, options);
        n.user_id := @extschema@._bp_user_id(format('%s', user_id), pg_typeof(user_id));
    EXCEPTION WHEN SQLSTATE 'BP000' THEN
        IF options ->> 'onInvalid' IS DISTINCT FROM 'skip' THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM @extschema@._bp_warn(SQLSTATE, SQLERRM, hint);
        RETURN jsonb_build_object('outcome', 'rejected', 'error', SQLERRM, 'deliveries', '[]'::jsonb);
    END;

    replaces := n.options @> '{"replace": true}';
    IF replaces THEN
        PERFORM @extschema@._bp_lock_key(ARRAY['replace', n.user_id, n.cancel_key]);
    END IF;

    -- The unique index settles a race: the second caller waits for the first, and goes through if that rolls back.
    n.id := nextval('@extschema@._bp_notification_id');
    INSERT INTO @extschema@.bp_notification SELECT n.* ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN jsonb_build_object('outcome', 'duplicate', 'deliveries', '[]'::jsonb, 'notificationId', (
            SELECT earlier.id::text FROM @extschema@.bp_notification earlier
            WHERE (earlier.idempotency_key, earlier.user_id, earlier.type) = (n.idempotency_key, n.user_id, n.type)));
    END IF;

    -- The new notification has no deliveries yet, so this leaves it alone.
    IF replaces THEN
        PERFORM @extschema@._bp_cancel_for(n.user_id, n.cancel_key);
    END IF;

    RETURN jsonb_build_object('outcome', 'delivered', 'notificationId', n.id::text, 'deliveries', (
        SELECT jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
            'id', d.id::text, 'channel', d.channel, 'provider', d.provider, 'deviceId', d.device_id::text,
            'status', d.status, 'error', d.error)))
        FROM @extschema@._bp_deliver(ARRAY[n.id]) d));
END
$$;

COMMENT ON FUNCTION @extschema@.bp_notify IS
    'Notifies a user on all their devices, if and when this transaction commits. Returns {outcome, notificationId, deliveries}.';
