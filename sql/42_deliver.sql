-- The one way in: how notifications become deliveries and jobs.

CREATE OR REPLACE FUNCTION @extschema@._bp_deliver(notification_ids bigint[]) RETURNS SETOF @extschema@.bp_delivery
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    -- One row per notification, channel and provider: what shares a job, and so a first status.
    WITH batch AS (
        SELECT n.id AS notification_id, n.priority, n.expires_at, c.channel, c.position, own.provider, own.device_ids, own.hosts,
            CASE
                WHEN c.channel = 'inApp' THEN ARRAY['delivered', NULL]
                WHEN own.provider IS NULL THEN ARRAY['skipped', 'no_device']
                -- Safari withdraws its permission from a site whose pushes show nothing.
                WHEN n.options @> '{"silent": true}' AND own.provider LIKE 'web-push%'
                    THEN ARRAY['skipped', 'silent_unsupported']
                WHEN NOT EXISTS (SELECT FROM @extschema@.bp_provider p WHERE p.key = ANY (ARRAY[own.provider]))
                    THEN ARRAY['failed', 'provider_not_configured']
                ELSE ARRAY['queued', NULL]
            END AS verdict
        FROM @extschema@.bp_notification n
        CROSS JOIN unnest(n.channels) WITH ORDINALITY c (channel, position)
        LEFT JOIN LATERAL (
            SELECT v.provider, array_agg(v.id ORDER BY v.id) AS device_ids, array_agg(v.host ORDER BY v.id) AS hosts
            FROM @extschema@.bp_device v
            WHERE c.channel = 'push' AND v.user_id = n.user_id AND v.disabled_at IS NULL
              AND coalesce(n.options -> 'providers' ? v.provider, true)
            GROUP BY v.provider
        ) own ON true
        WHERE n.id = ANY (notification_ids)
    ),
    numbered AS MATERIALIZED (
        SELECT b.*,
            CASE WHEN b.verdict[1] = 'queued' THEN nextval('@extschema@._bp_job_id') END AS job_id,
            ARRAY(SELECT nextval('@extschema@._bp_delivery_id')
                  FROM generate_series(1, coalesce(cardinality(b.device_ids), 1))) AS delivery_ids
        FROM batch b
        ORDER BY b.notification_id, b.position, b.device_ids[1]
    ),
    job AS (
        INSERT INTO @extschema@.bp_job (id, kind, provider, priority, notification_id, delivery_ids, run_at, expires_at)
        SELECT b.job_id, 'deliver', b.provider, @extschema@._bp_priority_rank(b.priority), b.notification_id,
               b.delivery_ids, clock_timestamp(), b.expires_at
        FROM numbered b
        WHERE b.job_id IS NOT NULL
    )
    INSERT INTO @extschema@.bp_delivery (id, notification_id, job_id, channel, provider, device_id, host, status, error, sent_at)
    SELECT d.id, b.notification_id, b.job_id, b.channel, b.provider, d.device_id, d.host, b.verdict[1], b.verdict[2],
           CASE WHEN b.verdict[1] = 'delivered' THEN clock_timestamp() END
    FROM numbered b CROSS JOIN unnest(b.delivery_ids, b.device_ids, b.hosts) d (id, device_id, host)
    RETURNING *;
END
$$;
