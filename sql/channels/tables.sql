-- The tables and types of refusals, suspect tokens, chat pacing and receipts. This file is for reading and is
-- never run: the migrations build these objects, and a test checks that the two agree.

-- Each refusal that may be about our account.
CREATE TABLE refusal (
    delivery_id         bigint NOT NULL,
    provider            text NOT NULL,
    host                text NOT NULL,
    recipient           text NOT NULL,  -- a device's id, or an address
    pattern             text,  -- from refusal_pattern; NULL if the service named our account
    refused_at          timestamptz NOT NULL,
    is_in_streak        boolean NOT NULL,  -- no success at this provider and host has come since
    others_succeeded_at timestamptz,  -- when another recipient was last seen to work after this one was refused
    was_queued_again    boolean NOT NULL DEFAULT false,
    PRIMARY KEY (delivery_id, provider)
);
CREATE INDEX refusal_by_recipient ON refusal (provider, host, recipient);
CREATE INDEX refusal_unexplained ON refusal (provider, host, refused_at)
    WHERE is_in_streak OR others_succeeded_at IS NULL;

-- For each provider, the share of suspect tokens among about its last hundred results with one credential.
CREATE TABLE suspect_share (
    provider   text PRIMARY KEY,
    credential text NOT NULL,
    results    integer NOT NULL,
    share      float8 NOT NULL,
    error      text,
    counted_at timestamptz NOT NULL
);

-- When each Slack or Discord webhook may next be sent a message.
CREATE TABLE chat_pace (
    device_id    bigint PRIMARY KEY,
    next_send_at timestamptz NOT NULL,
    booked_until timestamptz NOT NULL,  -- the time booked for the last message that waits
    urgent_until timestamptz  -- the same, among messages of high priority
);

-- The deliveries that a receipt can name, by the id that their service gave them. An index on bp_delivery
-- itself would slow down recording the result of every push.
CREATE TABLE tracked_message (
    delivery_id bigint PRIMARY KEY,
    message_id  text NOT NULL
);
CREATE INDEX tracked_by_message ON tracked_message (message_id);

-- One result from a sender. The fields from job_id on are not the sender's: lock_results fills them in from the
-- delivery and its job.
CREATE TYPE reported_result AS (
    delivery_id   bigint,
    claim         uuid,
    outcome       text,
    error         text,
    response      text,
    message_id    text,
    retry_at      timestamptz,
    dead_since    timestamptz,
    credential    text,
    job_id        bigint,
    device_id     bigint,
    provider      text,
    host          text,
    claimed_at    timestamptz,
    first_held_at timestamptz,
    is_alone      boolean  -- its claim still has the job, and that job has no other delivery
);
