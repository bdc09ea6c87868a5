-- bp_notify and bp_notify_many, the entry points that notify users within the caller's transaction.
--
-- Each checks its arguments in a block that catches errors, for "onInvalid": "skip". The block writes nothing,
-- so it does not use up one of the transaction's subtransaction ids.

CREATE OR REPLACE FUNCTION @extschema@.bp_notify(
    user_id anycompatible,
    title text DEFAULT NULL, body text DEFAULT NULL, url text DEFAULT NULL, data jsonb DEFAULT NULL,
    type text DEFAULT 'default', channels text[] DEFAULT NULL, priority text DEFAULT NULL,
    send_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL,
    collapse_key text DEFAULT NULL, idempotency_key text DEFAULT NULL, cancel_key text DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    definition CONSTANT jsonb := type_definition(coalesce(type, 'default'));
    message bp_notification;
    submitted submission;
    delivery delivery_summary;
    deliveries jsonb := '[]'::jsonb;
    hint text;
BEGIN
    BEGIN
        message := checked_message(definition, title, body, url, data, type, channels, priority, send_at, ttl,
            collapse_key, idempotency_key, cancel_key, options);
        message.user_id := checked_user_id(format('%s', user_id), pg_typeof(user_id));
    EXCEPTION WHEN SQLSTATE 'BP000' THEN
        IF options ->> 'onInvalid' IS DISTINCT FROM 'skip' THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM raise_warning(SQLSTATE, SQLERRM, hint);
        RETURN jsonb_build_object('outcome', 'rejected', 'error', SQLERRM, 'deliveries', '[]'::jsonb);
    END;

    submitted := submit_message(message, definition, ARRAY[message.user_id]);
    IF submitted.duplicate = 1 THEN
        RETURN jsonb_build_object(
            'outcome', 'duplicate', 'notificationId', duplicated_id(message)::text, 'deliveries', deliveries);
    ELSIF submitted.delivered = 1 THEN
        FOREACH delivery IN ARRAY submitted.deliveries LOOP
            deliveries := deliveries || jsonb_strip_nulls(jsonb_build_object(
                'id', delivery.id::text, 'channel', delivery.channel, 'provider', delivery.provider,
                'deviceId', delivery.device_id::text, 'status', delivery.status, 'error', delivery.error));
        END LOOP;
    END IF;
    RETURN jsonb_build_object(
        'outcome', CASE 1 WHEN submitted.delivered THEN 'delivered' WHEN submitted.scheduled THEN 'scheduled'
                          WHEN submitted.digested THEN 'digested' ELSE 'throttled' END,
        'notificationId', submitted.first_id::text, 'deliveries', deliveries);
END
$$;

COMMENT ON FUNCTION @extschema@.bp_notify IS
    'Notifies a user on all their devices, if and when this transaction commits. '
    'Returns {outcome, notificationId, deliveries}.';

CREATE OR REPLACE FUNCTION @extschema@.bp_notify_many(
    user_ids anycompatiblearray,
    title text DEFAULT NULL, body text DEFAULT NULL, url text DEFAULT NULL, data jsonb DEFAULT NULL,
    type text DEFAULT 'default', channels text[] DEFAULT NULL, priority text DEFAULT NULL,
    send_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL,
    collapse_key text DEFAULT NULL, idempotency_key text DEFAULT NULL, cancel_key text DEFAULT NULL,
    options jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    definition CONSTANT jsonb := type_definition(coalesce(type, 'default'));
    skips_invalid CONSTANT boolean := options ->> 'onInvalid' = 'skip';
    message bp_notification;
    users text[];
    rejected integer;
    submitted submission;
    hint text;
BEGIN
    BEGIN
        IF cardinality(user_ids) > 100000 THEN
            PERFORM raise_error('too_large', 'user_ids',
                format('user_ids has %s users, and the limit is 100000', cardinality(user_ids)),
                'Use bp_broadcast_to.');
        END IF;
        message := checked_message(definition, title, body, url, data, type, channels, priority, send_at, ttl,
            collapse_key, idempotency_key, cancel_key, options);
        SELECT u.ids, u.rejected INTO users, rejected
        FROM checked_user_ids(user_ids, skips_invalid) u;
    EXCEPTION WHEN SQLSTATE 'BP000' THEN
        IF skips_invalid IS NOT TRUE THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM raise_warning(SQLSTATE, SQLERRM, hint);
        users := '{}'::text[];
        rejected := coalesce(cardinality(user_ids), 0);
    END;
    submitted := submit_message(message, definition, users);
    RETURN jsonb_build_object(
        'delivered', submitted.delivered, 'scheduled', submitted.scheduled, 'digested', submitted.digested,
        'throttled', submitted.throttled, 'duplicate', submitted.duplicate, 'rejected', rejected);
END
$$;

COMMENT ON FUNCTION @extschema@.bp_notify_many IS
    'bp_notify for up to 100,000 users, within this transaction. Returns a count for each outcome.';
