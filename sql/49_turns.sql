-- A provider's rate limit, over all senders. They take turns: a claim of n deliveries is the only one for
-- n / rate seconds, over which its sender spreads them.

-- Takes the turn, until this transaction ends, and returns NULL; or else returns the seconds until it may be had.
CREATE OR REPLACE FUNCTION @extschema@._bp_take_turn(provider_key text) RETURNS float8
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM @extschema@.bp_provider p
    WHERE p.key = provider_key AND (p.next_turn_at > clock_timestamp()) IS NOT TRUE FOR UPDATE SKIP LOCKED;
    RETURN CASE WHEN NOT FOUND THEN (
        SELECT greatest(date_part('epoch', p.next_turn_at - clock_timestamp()), 0.005) FROM @extschema@.bp_provider p WHERE p.key = provider_key) END;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_end_turn(provider_key text, jobs json) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    -- A turn that starts a little late makes up for it, or the time that claims take would lower the rate.
    UPDATE @extschema@.bp_provider p
    SET next_turn_at = greatest(p.next_turn_at, clock_timestamp() - interval '20 ms')
        + (SELECT sum(json_array_length(job -> 'deliveries')) FROM json_array_elements(jobs) job) / p.rate_limit * interval '1 s'
    WHERE p.key = provider_key
$$;
