-- The one way in: how notifications become deliveries, jobs and inbox items.

-- Devices and preferences are read now. The time to live counts from due_at.
CREATE OR REPLACE FUNCTION @extschema@._bp_deliver(notification_ids bigint[], due_at timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
BEGIN
    WITH addressed AS MATERIALIZED (
        SELECT n.id, n.user_id, n.type, n.priority, n.ttl, n.quiet_until, n.definition ->> 'retryPolicy' AS retry_policy,
               n.options -> 'providers' AS only_providers, n.options @> '{"silent": true}' AS is_silent, c.channel, c.position,
               @extschema@._bp_wants(n.user_id, n.type, n.definition, c.channel) AS is_wanted
        FROM @extschema@._bp_addressed n CROSS JOIN unnest(n.channels) WITH ORDINALITY c (channel, position)
        WHERE n.id = ANY (notification_ids)
    ),
    -- One row per notification, channel and provider: what shares a job, and so a first status.
    batch AS (
        SELECT a.*, own.provider, own.device_ids, own.hosts,
            CASE
                WHEN NOT a.is_wanted THEN ARRAY['suppressed', 'opted_out']
                WHEN a.channel = 'inApp' THEN ARRAY['delivered', NULL]
                WHEN own.provider IS NULL THEN ARRAY['skipped', 'no_device']
                -- Safari withdraws its permission from a site whose pushes show nothing.
                WHEN a.is_silent AND own.provider LIKE 'web-push%' THEN ARRAY['skipped', 'silent_unsupported']
                WHEN NOT EXISTS (SELECT FROM @extschema@.bp_provider p WHERE p.key = ANY (ARRAY[own.provider]))
                    THEN ARRAY['failed', 'provider_not_configured']
                ELSE ARRAY['queued', CASE WHEN a.quiet_until IS NOT NULL THEN 'quiet_hours' END]
            END AS verdict
        FROM addressed a
        LEFT JOIN LATERAL (
            SELECT v.provider, array_agg(v.id ORDER BY v.id) AS device_ids, array_agg(v.host ORDER BY v.id) AS hosts
            FROM @extschema@.bp_device v
            WHERE a.channel = 'push' AND a.is_wanted AND v.user_id = a.user_id AND v.disabled_at IS NULL
              AND coalesce(a.only_providers ? v.provider, true)
            GROUP BY v.provider
        ) own ON true
        OFFSET 0
    ),
    numbered AS MATERIALIZED (
        SELECT b.*,
            CASE WHEN b.verdict[1] = 'queued' THEN nextval('@extschema@._bp_job_id') END AS job_id,
            ARRAY(SELECT nextval('@extschema@._bp_delivery_id')
                  FROM generate_series(1, coalesce(cardinality(b.device_ids), 1))) AS delivery_ids
        FROM batch b
        ORDER BY b.id, b.position, b.device_ids[1]
    ),
    job AS (
        INSERT INTO @extschema@.bp_job (id, kind, provider, priority, retry_policy, notification_id, delivery_ids, run_at, expires_at)
        SELECT b.job_id, 'deliver', b.provider, @extschema@._bp_priority_rank(b.priority), b.retry_policy, b.id,
               b.delivery_ids, coalesce(b.quiet_until, clock_timestamp()), due_at + b.ttl
        FROM numbered b
        WHERE b.job_id IS NOT NULL
    ),
    item AS (
        INSERT INTO @extschema@._bp_inbox_item (notification_id, position, user_id, type, created_at)
        SELECT b.id, b.delivery_ids[1], b.user_id, b.type, moment FROM numbered b WHERE b.verdict[1] = 'delivered'
        RETURNING notification_id
    ),
    announced AS (
        INSERT INTO @extschema@._bp_inbox_change (notification_id, change) SELECT i.notification_id, 'created' FROM item i
    ),
    counted AS (
        INSERT INTO @extschema@._bp_count (hour, type, channel, provider, status, deliveries, total_delay)
        SELECT date_trunc('hour', moment, 'UTC'), b.type, b.channel, coalesce(b.provider, ''), b.verdict[1], sum(cardinality(b.delivery_ids)), '0'
        FROM numbered b WHERE b.job_id IS NULL
        GROUP BY b.type, b.channel, b.provider, b.verdict[1]
    )
    INSERT INTO @extschema@.bp_delivery (
        id, notification_id, job_id, channel, provider, device_id, host, status, error, created_at, finished_at, sent_at)
    SELECT d.id, b.id, b.job_id, b.channel, b.provider, d.device_id, d.host, b.verdict[1], b.verdict[2], moment,
           CASE WHEN b.job_id IS NULL THEN moment END, CASE WHEN b.verdict[1] = 'delivered' THEN moment END
    FROM numbered b CROSS JOIN unnest(b.delivery_ids, b.device_ids, b.hosts) d (id, device_id, host);
END
$$;
