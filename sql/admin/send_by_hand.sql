-- The functions behind `bellpush send`. Their caller needs both the app's role and the sender's. notify_and_claim
-- enforces that by running with its caller's own rights. deliveries_of is granted to the app's role, but is in the
-- private schema, which the sender's role may use and the app's may not.

-- Calls bp_notify, and then claim_jobs for each provider in the same transaction, so that no other sender gets the jobs
-- first. The first row has bp_notify's answer as its summary, and the rows of each claim follow. The claims name no
-- credential, so a device that is set aside is tried too: whoever sends by hand wants the service's answer.
CREATE OR REPLACE FUNCTION notify_and_claim(
    user_id text, title text, body text, url text, data jsonb, type text, channels text[], priority text,
    ttl interval, collapse_key text, idempotency_key text, cancel_key text, options jsonb,
    providers text[], visibility_timeout interval, claim_options jsonb
) RETURNS SETOF claimed_job
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    first_row claimed_job;
BEGIN
    first_row.summary := @extschema@.bp_notify(
        user_id, title, body, url, data, type, channels, priority, NULL, ttl,
        collapse_key, idempotency_key, cancel_key, options)::json;
    RETURN NEXT first_row;
    RETURN QUERY
    SELECT claimed.* FROM unnest(providers) p (key), claim_jobs(p.key, 1, visibility_timeout,
        claim_options || jsonb_build_object('notificationId', first_row.summary -> 'notificationId')) claimed
    WHERE first_row.summary ->> 'outcome' = 'delivered';
END
$$;

-- Returns a JSON array that says how each delivery of a notification stands.
CREATE OR REPLACE FUNCTION deliveries_of(notification text) RETURNS jsonb
LANGUAGE sql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', d.id::text, 'channel', d.channel, 'provider', d.provider, 'deviceId', d.device_id::text,
        'status', d.status, 'error', d.error, 'response', d.response, 'retryAt', j.run_at) ORDER BY d.id), '[]')
    FROM bp_delivery d LEFT JOIN bp_job j ON j.id = d.job_id AND j.status = 'pending'
    WHERE d.notification_id = notification::bigint
$$;
