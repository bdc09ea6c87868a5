-- What makes a call, a claim and a report cheaper.

-- Postgres would parse this anew for each statement that writes a job.
ALTER TABLE bp_job DROP CONSTRAINT pending_or_dead;

ALTER TABLE digest_event SET (fillfactor = 47);

DROP INDEX device_by_user;
CREATE INDEX device_by_user ON bp_device (user_id, (id + 0));

-- What the steps of sending pass to each other

CREATE TYPE notification_summary AS (
    id bigint, user_id text, type text, run_id bigint, channels text[], priority text, expires_at timestamptz,
    bytes integer, options jsonb, retry_policy jsonb
);
CREATE TYPE delivery_summary AS (
    id bigint, notification_id bigint, run_id bigint, device_id bigint, job_id bigint, created_at timestamptz,
    attempts integer, user_id text, type text, channel text, provider text, host text, status text, error text,
    address text, response text, message_id text
);
CREATE TYPE submission AS (
    first_id bigint, delivered integer, scheduled integer, digested integer, throttled integer, duplicate integer,
    deliveries delivery_summary[]
);
CREATE TYPE closing_digest AS (
    kind text, type text, event_ids bigint[], waiting_since timestamptz, due_at timestamptz, longest_ttl interval,
    highest_priority smallint
);
CREATE TYPE step_progress AS (step_row workflow_step, message bp_notification);
CREATE TYPE run_wake_up AS (run_id bigint, due_at timestamptz, ending_delay integer);

-- Claims

CREATE TYPE claimed_job AS (
    id bigint, notification_id bigint, ttl bigint, age float8, attempt integer,
    type text, title text, body text, url text, data jsonb, priority text, collapse_key text, options jsonb,
    delivery_ids bigint[], device_ids bigint[], hosts text[], tokens text[],
    summary json
);
CREATE TYPE leased_jobs AS (jobs claimed_job[], probed text[], irregular bigint[], is_cut_short boolean);
ALTER TYPE reported_result ALTER ATTRIBUTE claim TYPE uuid;
