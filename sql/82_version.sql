-- What a sender asks before it works with this schema. Raise oldestSender only in a release that
-- changes something which earlier senders call.

CREATE OR REPLACE FUNCTION @extschema@.bp_version() RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '{"version": "@version@", "oldestSender": "0.1.0"}'::jsonb
$$;

COMMENT ON FUNCTION @extschema@.bp_version IS 'The version that is installed, and the oldest sender that can work with it: {version, oldestSender}.';
