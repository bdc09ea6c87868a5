-- Adding jobs to the queue. A delivery job has a provider, and a sender claims it. A tick job has no provider,
-- and bp_tick runs it.

-- The number that bp_job.priority stores for a priority's name. Lower numbers go first.
CREATE OR REPLACE FUNCTION priority_rank(priority text) RETURNS smallint
LANGUAGE sql IMMUTABLE
RETURN (CASE priority WHEN 'high' THEN 0 WHEN 'normal' THEN 1 WHEN 'low' THEN 2 END)::smallint;

CREATE OR REPLACE FUNCTION priority_name(rank smallint) RETURNS text
LANGUAGE sql IMMUTABLE RETURN (ARRAY['high', 'normal', 'low'])[rank + 1];

-- Reserves a delivery job's id before the job is inserted, so that its deliveries can be inserted with that id.
CREATE OR REPLACE FUNCTION next_job_id() RETURNS bigint
LANGUAGE sql RETURN nextval('job_id_seq');

CREATE OR REPLACE FUNCTION enqueue_delivery_jobs(jobs new_delivery_job[]) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    -- An estimate of what each delivery adds to bp_claim's answer, whose size is limited.
    bytes_per_delivery CONSTANT integer := 2048;
BEGIN
    INSERT INTO bp_job (
        id, kind, provider, priority, retry_policy, notification_id, delivery_ids, bytes, run_at, expires_at)
    SELECT j.id, 'deliver', j.provider, j.priority, j.retry_policy, j.notification_id, j.delivery_ids,
           j.notification_bytes + bytes_per_delivery * cardinality(j.delivery_ids), j.run_at, j.expires_at
    FROM unnest(jobs) j;
END
$$;

CREATE OR REPLACE FUNCTION enqueue_tick_jobs(jobs new_tick_job[]) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO bp_job (kind, key, notification_id, priority, run_at, state)
    SELECT j.kind, j.key, j.notification_id, j.priority, j.run_at, j.state FROM unnest(jobs) j;
END
$$;

-- Queues one tick job that belongs to no notification, at low priority.
CREATE OR REPLACE FUNCTION enqueue_background_job(kind text, key text, state jsonb, run_at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM enqueue_tick_jobs(ARRAY[(kind, key, NULL, priority_rank('low'), run_at, state)::new_tick_job]);
END
$$;
