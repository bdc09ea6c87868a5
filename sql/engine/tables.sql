-- The tables that hourly maintenance keeps, and the row types of a claim. This file is for reading, and is not run: the
-- migrations build these, and a test checks that the two agree.

-- Counts of deliveries by the hour in which they were settled. The job "rollup" fills it from pending_stat.
CREATE TABLE bp_stat (
    hour        timestamptz NOT NULL,
    type        text NOT NULL,
    channel     text NOT NULL,
    provider    text NOT NULL,
    status      text NOT NULL,
    deliveries  bigint NOT NULL,
    total_delay interval NOT NULL,
    PRIMARY KEY (hour, type, channel, provider, status)
);

-- The last hour whose maintenance was queued. It has one row at most.
CREATE TABLE maintained_hour (hour timestamptz PRIMARY KEY);

-- A row of claim_jobs's answer: a job that it has leased, with all that a sender needs to send it. The last row is no
-- job, and has only `summary`.
CREATE TYPE claimed_job AS (
    id bigint, notification_id bigint, ttl bigint, age float8, attempt integer,
    type text, title text, body text, url text, data jsonb, priority text, collapse_key text, options jsonb,
    delivery_ids bigint[], device_ids bigint[], hosts text[], tokens text[],  -- an element for each delivery
    summary json  -- all of bp_claim's answer but the jobs
);

-- What lease_ready_jobs has done.
CREATE TYPE leased_jobs AS (
    jobs         claimed_job[],
    probed       text[],  -- the held hosts for which it leased a probe
    irregular    bigint[],  -- the jobs that cannot go out as they are, which it left unchanged; an id may repeat
    is_cut_short boolean  -- whether it left some jobs unexamined, because those before them had reached max_bytes
);
