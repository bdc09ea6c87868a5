-- Checking what a caller asks to send. Nothing here writes.

-- Raw fields may change what a service is told, but not who is told, nor in whose name.
CREATE OR REPLACE FUNCTION @extschema@._bp_check_raw(service text, raw jsonb, headers text[], refused text[]) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    argument CONSTANT text := 'options.' || service;
    member record;
BEGIN
    FOR member IN SELECT k AS key FROM unnest(refused) k WHERE raw ? k LOOP
        PERFORM @extschema@._bp_fail('invalid', argument, format('%s cannot have the key "%s"', argument, member.key),
            'Give the fields of the message itself, with no wrapper and no recipient.');
    END LOOP;
    FOR member IN SELECT h.key, h.value FROM jsonb_each(@extschema@._bp_object(argument || '.headers', raw -> 'headers')) h LOOP
        PERFORM @extschema@._bp_check_choice(argument || '.headers', lower(member.key COLLATE "C"), headers);
        IF jsonb_typeof(member.value) NOT IN ('string', 'number') OR member.value #>> '{}' !~ '^[!-~]{1,255}$' THEN
            PERFORM @extschema@._bp_fail('invalid', argument || '.headers',
                format('%s.headers.%s cannot be %s', argument, member.key, @extschema@._bp_quote(member.value #>> '{}')),
                'Use a number, or up to 255 ASCII characters without spaces.');
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_message_options(given jsonb) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    options jsonb;
    item jsonb;
BEGIN
    IF given IS NULL THEN
        RETURN '{}'::jsonb;
    ELSIF given ?| ARRAY['expo', 'email'] THEN
        PERFORM @extschema@._bp_fail('unsupported', 'options', 'options.expo and options.email are not supported in this version',
            'Leave them out.');
    END IF;
    options := @extschema@._bp_shaped('options', given, '{
        "image": "string", "icon": "string", "badge": "number or string", "sound": "string", "actions": "array",
        "silent": "boolean", "threadId": "string", "providers": "array", "replace": "boolean", "onInvalid": "string",
        "webPush": "object", "apns": "object", "fcm": "object"}'::jsonb);
    PERFORM @extschema@._bp_check_choice('options.onInvalid', coalesce(options ->> 'onInvalid', 'raise'), ARRAY['raise', 'skip']);

    IF options ->> 'badge' = 'unread' THEN
        PERFORM @extschema@._bp_fail('unsupported', 'options.badge', 'options.badge "unread" is not supported in this version',
            'Pass the number to show.');
    ELSIF jsonb_typeof(options -> 'badge') = 'string' THEN
        PERFORM @extschema@._bp_fail('invalid', 'options.badge',
            format('options.badge cannot be %s', @extschema@._bp_quote(options ->> 'badge')), 'Use a JSON number.');
    ELSIF options ? 'badge' THEN
        PERFORM @extschema@._bp_check_range('options.badge', (options -> 'badge')::numeric, 0::bigint, 2147483647::bigint);
        options := jsonb_set(options, '{badge}', to_jsonb((options -> 'badge')::integer));
    END IF;

    PERFORM @extschema@._bp_check_present('options.providers', options -> 'providers' IS DISTINCT FROM '[]');
    PERFORM @extschema@._bp_provider_kind('options.providers', p.key) FROM jsonb_array_elements_text(options -> 'providers') p (key);

    FOR item IN SELECT jsonb_array_elements(options -> 'actions') LOOP
        item := @extschema@._bp_shaped('options.actions', item,
            '{"action": "string", "title": "string", "url": "string", "icon": "string"}'::jsonb);
        PERFORM @extschema@._bp_check_present('options.actions.action', item ->> 'action' <> '');
        PERFORM @extschema@._bp_check_present('options.actions.title', item ->> 'title' <> '');
    END LOOP;

    PERFORM @extschema@._bp_check_raw('webPush', options -> 'webPush', ARRAY['topic', 'ttl', 'urgency'], ARRAY['payload']);
    PERFORM @extschema@._bp_check_raw('apns', options -> 'apns',
        ARRAY['apns-collapse-id', 'apns-expiration', 'apns-id', 'apns-priority', 'apns-push-type', 'apns-topic'], ARRAY['payload']);
    PERFORM @extschema@._bp_check_raw('fcm', options -> 'fcm', '{}'::text[],
        ARRAY['message', 'headers', 'token', 'fid', 'topic', 'condition']);
    RETURN options;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_channels(given text[]) RETURNS text[]
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    channel text;
BEGIN
    PERFORM @extschema@._bp_check_present('channels', given <> '{}');
    FOREACH channel IN ARRAY given LOOP
        IF channel IN ('email', 'sms', 'chat') THEN
            PERFORM @extschema@._bp_fail('unsupported', 'channels',
                format('the channel %s is not supported in this version', channel), 'Use inApp or push.');
        END IF;
        PERFORM @extschema@._bp_check_choice('channels', channel, ARRAY['inApp', 'push']);
    END LOOP;
    RETURN ARRAY(SELECT c FROM unnest(ARRAY['inApp', 'push']) c WHERE c = ANY (given));
END
$$;

-- A notification as it will be stored, but for its id and its user, with every default filled in.
CREATE OR REPLACE FUNCTION @extschema@._bp_message(
    title text, body text, url text, data jsonb, type text, channels text[], priority text, send_at timestamptz,
    ttl interval, collapse_key text, idempotency_key text, cancel_key text, options jsonb
) RETURNS @extschema@.bp_notification
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    n @extschema@.bp_notification;
BEGIN
    n.options := @extschema@._bp_message_options(options);
    n.data := @extschema@._bp_object('data', data);
    n.type := @extschema@._bp_key('type', coalesce(type, 'default'));
    n.collapse_key := CASE WHEN collapse_key IS NOT NULL THEN @extschema@._bp_key('collapse_key', collapse_key) END;
    n.idempotency_key := CASE WHEN idempotency_key IS NOT NULL THEN @extschema@._bp_key('idempotency_key', idempotency_key) END;
    n.cancel_key := CASE WHEN cancel_key IS NOT NULL THEN @extschema@._bp_key('cancel_key', cancel_key) END;
    IF n.options @> '{"replace": true}' AND cancel_key IS NULL THEN
        PERFORM @extschema@._bp_fail('missing', 'cancel_key', 'options.replace needs a cancel_key',
            'Pass the cancel_key of the notifications that this one replaces.');
    END IF;

    IF octet_length(title) > 4096 OR octet_length(url) > 4096 OR octet_length(body) > 262144 THEN
        PERFORM @extschema@._bp_check_size('title', octet_length(title), 4096);
        PERFORM @extschema@._bp_check_size('url', octet_length(url), 4096);
        PERFORM @extschema@._bp_check_size('body', octet_length(body), 262144);
    END IF;
    n.title := CASE WHEN btrim(title, E' \t\r\n') <> '' THEN title END;
    n.body := nullif(body, '');
    n.url := nullif(btrim(url, E' \t\r\n'), '');
    IF n.url LIKE '{%' THEN
        PERFORM @extschema@._bp_fail('invalid', 'url', 'url cannot be JSON', 'Name the argument: data => ''{…}''.');
    END IF;
    n.bytes := octet_length(concat(n.title, n.body, n.url, n.data, n.options));

    n.channels := coalesce(@extschema@._bp_channels(channels),
        CASE WHEN n.title IS NULL THEN ARRAY['push'] ELSE ARRAY['inApp', 'push'] END);
    IF n.title IS NULL AND NOT (n.options @> '{"silent": true}' AND n.channels = '{push}') THEN
        PERFORM @extschema@._bp_fail('missing', 'title', 'title is missing',
            'Pass a title. Only a push with options {"silent": true} needs none.');
    END IF;

    n.priority := coalesce(priority, 'normal');
    IF priority IS NOT NULL THEN
        PERFORM @extschema@._bp_check_choice('priority', priority, ARRAY['high', 'normal', 'low']);
    END IF;

    IF send_at IS NOT NULL THEN
        PERFORM @extschema@._bp_fail('unsupported', 'send_at', 'send_at is not supported in this version',
            'Leave it out, and call bp_notify when the time has come.');
    ELSIF ttl <= '0' OR ttl > '365 days' THEN
        PERFORM @extschema@._bp_fail('invalid', 'ttl', format('ttl cannot be %s', ttl),
            'Use an interval above zero, up to 365 days.');
    END IF;
    n.created_at := clock_timestamp();
    n.expires_at := n.created_at + coalesce(ttl, '672 hours');
    RETURN n;
END
$$;
