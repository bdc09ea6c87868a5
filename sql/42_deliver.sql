-- The one way in: how notifications become deliveries, jobs and inbox items.

-- Devices and preferences are read now. The time to live counts from due_at.
CREATE OR REPLACE FUNCTION @extschema@._bp_deliver(notification_ids bigint[], due_at timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashagg = off SET enable_memoize = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
BEGIN
    -- One row per notification, channel and provider: what shares a job, and so a first status.
    WITH batch AS MATERIALIZED (
        SELECT b.*, CASE WHEN b.status = 'queued' THEN nextval('@extschema@._bp_job_id') END AS job_id,
            CASE WHEN b.status = 'queued' AND b.quiet_until IS NOT NULL THEN 'quiet_hours' ELSE b.reason END AS error
        FROM (
            SELECT n.id, n.user_id, n.type, n.priority, n.ttl, n.bytes, CASE WHEN @extschema@._bp_disturbs(c.channel, n.options) THEN n.quiet_until END AS quiet_until,
                coalesce(n.options -> 'retryPolicy', n.definition -> 'retryPolicy') #>> '{}' AS retry_policy,
                c.channel, coalesce(own.provider, judged.verdict[3]) AS provider, own.device_ids, coalesce(own.hosts, ARRAY[judged.verdict[4]]) AS hosts,
                coalesce(own.delivery_ids, ARRAY[nextval('@extschema@._bp_delivery_id')]) AS delivery_ids, judged.verdict[1] AS status, judged.verdict[2] AS reason
            FROM @extschema@._bp_addressed n
            CROSS JOIN unnest(n.channels) c (channel)
            CROSS JOIN @extschema@._bp_wants(n.user_id, n.type, n.definition, c.channel) w
            LEFT JOIN LATERAL (
                SELECT v.provider, array_agg(v.delivery_id) AS delivery_ids, array_agg(v.id) AS device_ids, array_agg(v.host) AS hosts
                FROM (
                    SELECT v.id, v.provider, v.host, nextval('@extschema@._bp_delivery_id') AS delivery_id FROM @extschema@.bp_device v
                    WHERE c.channel IN ('push', 'chat') AND w.is_wanted AND v.user_id = n.user_id AND v.channel = c.channel AND v.disabled_at IS NULL
                      AND (NOT n.options ? 'providers' OR @extschema@._bp_allows(n.options -> 'providers', v.provider))
                    ORDER BY v.id + 0
                ) v
                GROUP BY v.provider
            ) own ON true
            CROSS JOIN LATERAL (
                SELECT CASE
                    WHEN NOT w.is_wanted THEN ARRAY['suppressed', 'opted_out']
                    WHEN c.channel = 'inApp' THEN ARRAY['delivered']
                    WHEN c.channel NOT IN ('push', 'chat') THEN @extschema@._bp_first_verdict(n.user_id, c.channel, n.options)
                    WHEN own.provider IS NULL THEN ARRAY['skipped', 'no_device']
                    -- Safari withdraws its permission from a site whose pushes show nothing.
                    WHEN own.provider LIKE 'web-push%' AND n.options @> '{"silent": true}' THEN ARRAY['skipped', 'silent_unsupported']
                    WHEN own.provider <> ALL (ARRAY(SELECT p.key FROM @extschema@.bp_provider p)) THEN ARRAY['failed', 'provider_not_configured']
                    ELSE ARRAY['queued']
                END AS verdict
                OFFSET 0
            ) judged
            WHERE n.id = ANY (notification_ids)
        ) b
    ),
    job AS (
        INSERT INTO @extschema@.bp_job (id, kind, provider, priority, retry_policy, notification_id, delivery_ids, bytes, run_at, expires_at)
        SELECT b.job_id, 'deliver', b.provider, @extschema@._bp_priority_rank(b.priority), b.retry_policy, b.id,
               b.delivery_ids, b.bytes + 2048 * cardinality(b.delivery_ids), coalesce(b.quiet_until, clock_timestamp()), due_at + b.ttl
        FROM batch b
        WHERE b.job_id IS NOT NULL
    ),
    item AS (
        INSERT INTO @extschema@._bp_inbox_item (notification_id, position, user_id, type, created_at)
        SELECT b.id, b.delivery_ids[1], b.user_id, b.type, moment FROM batch b WHERE b.status = 'delivered'
        RETURNING notification_id
    ),
    announced AS (
        INSERT INTO @extschema@._bp_inbox_change (notification_id, change) SELECT i.notification_id, 'created' FROM item i
    ),
    counted AS (
        INSERT INTO @extschema@._bp_count (hour, type, channel, provider, status, deliveries, total_delay)
        SELECT date_trunc('hour', moment, 'UTC'), b.type, b.channel, coalesce(b.provider, ''), b.status, sum(cardinality(b.delivery_ids)), '0'
        FROM batch b WHERE b.job_id IS NULL
        GROUP BY b.type, b.channel, b.provider, b.status
    )
    INSERT INTO @extschema@.bp_delivery (
        id, notification_id, job_id, channel, provider, device_id, host, status, error, created_at, finished_at, sent_at)
    SELECT d.id, b.id, b.job_id, b.channel, b.provider, d.device_id, d.host, b.status, b.error, moment,
           CASE WHEN b.job_id IS NULL THEN moment END, CASE WHEN b.status = 'delivered' THEN moment END
    FROM batch b CROSS JOIN unnest(b.delivery_ids, b.device_ids, b.hosts) d (id, device_id, host);

    IF EXISTS (SELECT FROM @extschema@.bp_webhook) THEN
        PERFORM @extschema@._bp_announce(ARRAY(SELECT d.id FROM @extschema@.bp_delivery d WHERE d.notification_id = ANY (notification_ids)));
    END IF;
END
$$;

-- Writes the notification that a call hangs on, for _bp_deliver. Its data is the request's body, and its options say
-- where that goes. Its user is whom it concerns, or ''. It follows its provider's retry policy, whatever its type has.
CREATE OR REPLACE FUNCTION @extschema@._bp_write_call(channel text, call @extschema@.bp_notification) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    call.id := nextval('@extschema@._bp_notification_id');
    call.channels := ARRAY[channel];
    call.user_id := coalesce(call.user_id, '');
    call.priority := coalesce(call.priority, 'normal');
    call.created_at := coalesce(call.created_at, clock_timestamp());
    call.due_at := call.created_at;
    call.ttl := coalesce(call.ttl, '28 days');
    call.options := call.options || '{"retryPolicy": null}';
    call.bytes := octet_length(concat(call.data, call.options));
    INSERT INTO @extschema@.bp_notification SELECT call.*;
    RETURN call.id;
END
$$;
