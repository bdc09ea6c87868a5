-- Telling our mistakes from a device's. A refused credential holds its provider, or one Web Push
-- host, instead of using up the queue's attempts; and a doubtful token is blamed only on evidence.

-- Remembers that these credentials work, and lifts the holds that they disprove. Rows that another
-- sender is writing are left to it: it has the same news, or the next report will.
CREATE OR REPLACE FUNCTION @extschema@._bp_note_successes(results @extschema@._bp_result[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen record;
    released boolean;
BEGIN
    FOR seen IN
        SELECT r.provider, r.host, r.credential, max(r.claimed_at) AS claimed_at,
               CASE WHEN min(r.device_id) = max(r.device_id) THEN min(r.device_id) END AS only_device_id
        FROM unnest(results) r
        WHERE r.outcome = 'sent' AND r.claimed_at IS NOT NULL
        GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    LOOP
        -- A send that was claimed before the hold began says nothing about it.
        DELETE FROM @extschema@._bp_hold h WHERE (h.provider, h.host) IN (
            SELECT old.provider, old.host FROM @extschema@._bp_hold old
            WHERE old.provider = seen.provider AND old.host = seen.host AND old.since < seen.claimed_at
            FOR UPDATE SKIP LOCKED);
        released := FOUND;

        -- Written at most once a second, or every report would queue for this row.
        INSERT INTO @extschema@._bp_success AS s (provider, host, credential, claimed_at, only_device_id)
        SELECT seen.provider, seen.host, seen.credential, seen.claimed_at, seen.only_device_id
        WHERE released OR NOT EXISTS (
            SELECT FROM @extschema@._bp_success known
            WHERE (known.provider, known.host, known.credential) = (seen.provider, seen.host, seen.credential)
              AND known.claimed_at > seen.claimed_at - interval '1 s'
              AND (known.only_device_id IS NULL OR known.only_device_id = seen.only_device_id))
        ON CONFLICT (provider, host, credential) DO UPDATE
            SET claimed_at = greatest(s.claimed_at, excluded.claimed_at),
                only_device_id = CASE WHEN s.only_device_id = excluded.only_device_id THEN s.only_device_id END;
    END LOOP;
END
$$;

-- What a doubtful outcome amounts to, given what the same credential has done for others.
CREATE OR REPLACE FUNCTION @extschema@._bp_weigh(r @extschema@._bp_result) RETURNS @extschema@._bp_result
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    worked_at timestamptz;
BEGIN
    SELECT s.claimed_at INTO worked_at FROM @extschema@._bp_success s
    WHERE (s.provider, s.host, s.credential) = (r.provider, r.host, r.credential)
      AND (s.only_device_id = r.device_id) IS NOT TRUE;

    IF r.outcome = 'suspect_token' THEN
        r.outcome := CASE WHEN worked_at > clock_timestamp() - interval '1 hour' THEN 'dead_token' ELSE 'rejected' END;
    -- Refused, then others went through, then refused again: the fault is this delivery's own (Mozilla
    -- answers so for a subscription made under another key), and must not hold its host for ever.
    ELSIF r.outcome = 'credential_fault' AND worked_at > r.faulted_at THEN
        r.outcome := 'retry';
    END IF;
    RETURN r;
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_note_faults(results @extschema@._bp_result[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A probe that met a dead token has learned nothing, so the next need not wait.
    UPDATE @extschema@._bp_hold h SET probe_at = clock_timestamp()
    WHERE (h.provider, h.host) IN (
        SELECT old.provider, old.host FROM @extschema@._bp_hold old
        WHERE EXISTS (
            SELECT FROM unnest(results) r
            WHERE (r.provider, r.host) = (old.provider, old.host) AND r.claimed_at > old.since
              AND r.outcome IN ('rejected', 'dead_token'))
        FOR UPDATE SKIP LOCKED);

    INSERT INTO @extschema@._bp_hold (provider, host, reason, since, probe_at)
    SELECT DISTINCT ON (r.provider, r.host)
        r.provider, r.host, concat_ws(': ', r.error, r.response), clock_timestamp(), clock_timestamp() + interval '1 s'
    FROM unnest(results) r
    WHERE r.outcome = 'credential_fault'
    ORDER BY r.provider, r.host
    ON CONFLICT (provider, host) DO UPDATE SET reason = excluded.reason;
END
$$;

-- Counts a probe of a hold. The waits double from two seconds to a minute.
CREATE OR REPLACE FUNCTION @extschema@._bp_note_probes(provider_key text, hosts text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE @extschema@._bp_hold h
    SET probes = h.probes + 1,
        probe_at = clock_timestamp() + least(2 ^ least(h.probes + 1, 6), 60) * interval '1 s'
    WHERE h.provider = provider_key AND h.host = ANY (hosts)
$$;
