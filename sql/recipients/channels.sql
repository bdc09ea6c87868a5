-- The channels that a notification can go out on.

CREATE OR REPLACE FUNCTION all_channels() RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY['inApp', 'push', 'email', 'sms', 'chat']
$$;

-- Checks a list of channels, and returns it without duplicates and in the order of all_channels().
CREATE OR REPLACE FUNCTION checked_channels(argument text, given text[]) RETURNS text[]
LANGUAGE plpgsql STRICT AS $$
DECLARE
    known CONSTANT text[] := all_channels();
    channel text;
    checked text[];
BEGIN
    IF cardinality(given) NOT BETWEEN 1 AND cardinality(known) OR NOT given <@ known THEN
        PERFORM check_count(argument, cardinality(given));
        PERFORM check_present(argument, given <> '{}');
        PERFORM check_choice(argument, c.name, known) FROM unnest(given) c (name);
    END IF;
    FOREACH channel IN ARRAY known LOOP
        IF channel = ANY (given) THEN
            checked := checked || channel;
        END IF;
    END LOOP;
    RETURN checked;
END
$$;

-- Whether a channel's deliveries are calls. A call is a delivery that is no message to a user: it goes to a
-- webhook or a bridge, or it fetches receipts.
CREATE OR REPLACE FUNCTION is_call(channel text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN channel IN ('webhook', 'bridge', 'receipt');
