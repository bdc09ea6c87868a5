-- bp_notify and bp_notify_many, the entry points that notify users within the caller's transaction.
--
-- Each checks its arguments in a block that catches errors, for "onInvalid": "skip". The block writes nothing,
-- so it does not use up one of the transaction's subtransaction ids.

-- bp_notify's answer. It is written as text, which is quicker than jsonb_build_object. Every value in it
-- is a number, a code of ours or a provider's key, and none of those has a character to escape.
CREATE OR REPLACE FUNCTION notify_answer(submitted submission) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    d delivery_summary;
    deliveries text;
BEGIN
    IF submitted.delivered = 1 THEN
        FOREACH d IN ARRAY submitted.deliveries LOOP
            deliveries := concat(deliveries || ',',
                '{"id":"', d.id::text, '","channel":"', d.channel, '","status":"', d.status,
                '","provider":"' || d.provider, '","deviceId":"' || d.device_id::text, '","error":"' || d.error, '"}');
        END LOOP;
    END IF;
    RETURN concat(
        '{"outcome":"',
        CASE 1 WHEN submitted.delivered THEN 'delivered' WHEN submitted.scheduled THEN 'scheduled'
               WHEN submitted.digested THEN 'digested' WHEN submitted.throttled THEN 'throttled' ELSE 'duplicate' END,
        '","notificationId":', coalesce('"' || submitted.first_id::text || '"', 'null'),
        ',"deliveries":[', deliveries, ']}')::jsonb;
END
$$;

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
    hint text;
BEGIN
    BEGIN
        message := checked_message(definition, title, body, url, data, type, channels, priority, send_at, ttl,
            collapse_key, idempotency_key, cancel_key, options);
        message.user_id := valid_user_id(format('%s', user_id), pg_typeof(user_id));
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
        submitted.first_id := duplicated_id(message);
    END IF;
    RETURN notify_answer(submitted);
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
