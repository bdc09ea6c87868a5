-- Throttles: the last gate before delivery, so that a type with a digest too limits its digests.

-- Counts notifications of one type, each for a different user, and records and returns those over the throttle's
-- limit. A window starts with the first notification after the last one ended.
CREATE OR REPLACE FUNCTION @extschema@._bp_over_limit(notification_ids bigint[], throttle jsonb) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    throttled bigint[];
BEGIN
    -- The row's lock makes callers with one key take turns, which is what makes the limit exact.
    WITH wanting AS MATERIALIZED (
        SELECT n.id, n.user_id, @extschema@._bp_group_key(n.user_id, n.type, n.data, throttle) AS key
        FROM @extschema@.bp_notification n WHERE n.id = ANY (notification_ids)
    ),
    counted AS (
        INSERT INTO @extschema@._bp_throttle AS t (user_id, key, ends_at, calls)
        SELECT w.user_id, w.key, moment + (throttle ->> 'window')::interval, 1 FROM wanting w ORDER BY w.user_id
        ON CONFLICT (user_id, key) DO UPDATE
            SET calls = CASE WHEN t.ends_at > moment THEN t.calls + 1 ELSE 1 END,
                ends_at = CASE WHEN t.ends_at > moment THEN t.ends_at ELSE excluded.ends_at END
        RETURNING t.key, t.calls
    ),
    recorded AS (
        INSERT INTO @extschema@._bp_throttled (notification_id)
        SELECT max(pair.id) FROM (SELECT w.key, w.id, 0 AS calls FROM wanting w UNION ALL SELECT c.key, NULL, c.calls FROM counted c) pair
        GROUP BY pair.key HAVING max(pair.calls) > (throttle -> 'limit')::numeric
        RETURNING notification_id
    )
    SELECT ARRAY(SELECT r.notification_id FROM recorded r) INTO throttled;
    RETURN throttled;
END
$$;

-- Delivers those that pass the throttle, if there is one, and returns the others.
CREATE OR REPLACE FUNCTION @extschema@._bp_release(notification_ids bigint[], throttle jsonb, due_at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    throttled bigint[] := '{}'::bigint[];
BEGIN
    IF throttle IS NOT NULL THEN
        throttled := @extschema@._bp_over_limit(notification_ids, throttle);
        notification_ids := @extschema@._bp_except(notification_ids, throttled);
    END IF;
    PERFORM @extschema@._bp_deliver(notification_ids, due_at);
    RETURN throttled;
END
$$;
