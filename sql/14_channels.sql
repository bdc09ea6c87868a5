-- Channels, and the provider keys that serve them.

CREATE OR REPLACE FUNCTION @extschema@._bp_all_channels() RETURNS text[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY['inApp', 'push', 'email', 'sms', 'chat']
$$;

-- Channels to send on, each once and in one order.
CREATE OR REPLACE FUNCTION @extschema@._bp_channels(argument text, given text[]) RETURNS text[]
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known CONSTANT text[] := @extschema@._bp_all_channels();
BEGIN
    IF given = '{}' OR NOT given <@ known THEN
        PERFORM @extschema@._bp_check_present(argument, given <> '{}');
        PERFORM @extschema@._bp_check_choice(argument, c.name, known) FROM unnest(given) c (name);
    END IF;
    RETURN ARRAY(SELECT c FROM unnest(known) c WHERE c = ANY (given));
END
$$;

-- A call is a delivery that is no message to a user: to a webhook, to a bridge, or to fetch receipts.
CREATE OR REPLACE FUNCTION @extschema@._bp_is_call(channel text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN channel IN ('webhook', 'bridge', 'receipt');

CREATE OR REPLACE FUNCTION @extschema@._bp_channel_of(provider_key text) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind CONSTANT text := split_part(provider_key, ':', 1);
BEGIN
    RETURN CASE
        WHEN kind IN ('web-push', 'apns', 'fcm', 'expo', 'custom') THEN 'push'
        WHEN kind IN ('smtp', 'sendgrid', 'email-webhook') THEN 'email'
        WHEN kind = 'twilio' THEN 'sms'
        WHEN kind IN ('slack', 'discord') THEN 'chat'
        WHEN provider_key IN ('webhook', 'bridge') THEN provider_key
    END;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_provider_kind(argument text, key text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF @extschema@._bp_key(argument, key) !~ '^[a-z-]+(:[A-Za-z0-9_.-]+)?$' OR @extschema@._bp_channel_of(key) IS NULL THEN
        PERFORM @extschema@._bp_fail('invalid', argument,
            -- Anything long is most likely a token in the wrong place.
            format('%s cannot be %s', argument, CASE WHEN length(key) > 30 THEN 'a token' ELSE @extschema@._bp_quote(key) END),
            'Use web-push, apns, fcm, expo, custom, smtp, sendgrid, email-webhook, twilio, slack or discord, '
            'alone or with a name of letters, digits and "_.-", as in apns:sandbox.');
    END IF;
    RETURN split_part(key, ':', 1);
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_check_providers(argument text, keys jsonb) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @extschema@._bp_check_present(argument, keys <> '[]');
    PERFORM @extschema@._bp_provider_kind(argument, p.key) FROM jsonb_array_elements_text(keys) p (key);
END
$$;

-- Whether a notification may use a provider. Its options.providers limits only the channels that it has a key for.
CREATE OR REPLACE FUNCTION @extschema@._bp_allows(keys jsonb, provider_key text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN keys IS NULL OR keys ? provider_key OR NOT EXISTS (
        SELECT FROM jsonb_array_elements_text(keys) p (key) WHERE @extschema@._bp_channel_of(p.key) = @extschema@._bp_channel_of(provider_key));
END
$$;

-- The URL of a webhook or a bridge. It may hold a token, so no error quotes it.
CREATE OR REPLACE FUNCTION @extschema@._bp_call_url(argument text, pasted text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    url CONSTANT text := btrim(pasted, E' \t\r\n\u00a0\u200b\ufeff"''');
BEGIN
    PERFORM @extschema@._bp_check_present(argument, url <> '');
    PERFORM @extschema@._bp_check_size(argument, octet_length(url), 4096);
    IF url !~* '^https?://([a-z0-9._-]{1,253}|\[[0-9a-f:.]{2,45}\])(:[0-9]{1,5})?([/?][!-~]*)?$' THEN
        PERFORM @extschema@._bp_fail('invalid', argument, format('%s is not a plain http or https URL', argument),
            'Use one such as https://app.example.com/hooks, in ASCII, with no spaces, user name or password.');
    END IF;
    RETURN url;
END
$$;
