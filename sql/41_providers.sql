-- Provider keys: which services somebody has undertaken to send to.

COMMENT ON TABLE @extschema@.bp_provider IS
    'The provider keys that jobs are made for. A sender adds its own as it starts, and they stay when it stops.';
COMMENT ON COLUMN @extschema@.bp_provider.last_seen_at IS 'When a sender last claimed for it, to within ten seconds.';

CREATE OR REPLACE FUNCTION @extschema@.bp_add_provider(key text, options jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chosen text;
BEGIN
    PERFORM @extschema@._bp_provider_kind('key', key);
    chosen := @extschema@._bp_shaped('options', options, '{"retryPolicy": "string"}'::jsonb) ->> 'retryPolicy';

    INSERT INTO @extschema@.bp_provider AS p (key, retry_policy)
    VALUES (key, (@extschema@._bp_policy('options.retryPolicy', coalesce(chosen, 'default'))).name)
    ON CONFLICT ON CONSTRAINT bp_provider_pkey DO UPDATE SET retry_policy = coalesce(chosen, p.retry_policy);

    -- Whoever calls this may have brought a mended key.
    DELETE FROM @extschema@._bp_hold h WHERE h.provider = key;
END
$$;

COMMENT ON FUNCTION @extschema@.bp_add_provider IS
    'Starts queueing for a provider key, and releases any hold on it. Options: retryPolicy.';

CREATE OR REPLACE FUNCTION @extschema@.bp_remove_provider(key text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    existed boolean;
BEGIN
    PERFORM @extschema@._bp_provider_kind('key', key);
    DELETE FROM @extschema@.bp_provider p WHERE p.key = bp_remove_provider.key;
    existed := FOUND;
    DELETE FROM @extschema@._bp_hold h WHERE h.provider = key;
    DELETE FROM @extschema@._bp_success s WHERE s.provider = key;
    PERFORM @extschema@._bp_screen(@extschema@._bp_take_idle(ARRAY(
        SELECT j.id FROM @extschema@.bp_job j WHERE j.provider = bp_remove_provider.key AND j.status = 'pending')));
    RETURN existed;
END
$$;

COMMENT ON FUNCTION @extschema@.bp_remove_provider IS
    'Stops queueing for a provider key. What waits for it fails with provider_not_configured; its devices are kept.';
