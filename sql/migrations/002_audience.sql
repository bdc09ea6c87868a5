-- Who gets what, and when.

CREATE TABLE @extschema@._bp_user (
    user_id text PRIMARY KEY,
    profile jsonb NOT NULL
);

CREATE TABLE @extschema@.bp_type (
    name       text PRIMARY KEY,
    definition jsonb NOT NULL
);

CREATE TABLE @extschema@.bp_preference (
    user_id text NOT NULL,
    type    text NOT NULL,
    channel text NOT NULL,
    enabled boolean NOT NULL,
    PRIMARY KEY (user_id, type, channel)
);

-- The inbox

CREATE TABLE @extschema@._bp_inbox_item (
    notification_id bigint PRIMARY KEY,
    position        bigint NOT NULL,  -- its delivery's id: a scheduled item goes on top when it appears
    created_at      timestamptz NOT NULL,
    seen_at         timestamptz,
    read_at         timestamptz,
    archived_at     timestamptz,
    tallied         boolean NOT NULL DEFAULT false,
    user_id         text NOT NULL,
    type            text NOT NULL,
    box             text NOT NULL GENERATED ALWAYS AS (CASE
        WHEN archived_at IS NOT NULL THEN 'archived'
        WHEN read_at IS NOT NULL THEN 'read'
        WHEN seen_at IS NOT NULL THEN 'seen'
        ELSE 'unseen'
    END) STORED
);
-- Every page and count is a few ranges of this one index.
CREATE INDEX _bp_inbox_by_box ON @extschema@._bp_inbox_item (user_id, box, tallied, position);

-- How many tallied items each box holds: the sum of its rows here.
CREATE TABLE @extschema@._bp_inbox_tally (
    user_id text NOT NULL,
    type    text NOT NULL,
    box     text NOT NULL,
    items   bigint NOT NULL
);
CREATE INDEX _bp_inbox_tally_by_user ON @extschema@._bp_inbox_tally (user_id);

CREATE SEQUENCE @extschema@._bp_inbox_change_id;
CREATE TABLE @extschema@._bp_inbox_change (
    xid             xid8 NOT NULL DEFAULT pg_current_xact_id(),
    id              bigint NOT NULL DEFAULT nextval('@extschema@._bp_inbox_change_id'),
    notification_id bigint NOT NULL,
    changed_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- A restore makes a new table. The rows that it brings have another cluster's xids, and are not served.
    feed            oid NOT NULL DEFAULT '@extschema@._bp_inbox_change'::regclass::oid,
    change          text NOT NULL,
    PRIMARY KEY (feed, xid, id)
);

-- Digests and throttles

-- Each notification of a type that has a digest, and each run at a digest step. While it waits, it also has a job.
CREATE TABLE @extschema@._bp_digest_event (
    notification_id bigint NOT NULL,
    at              timestamptz NOT NULL,
    digest_id       bigint,  -- the notification that it went out as: itself, if alone
    key             text NOT NULL,
    PRIMARY KEY (notification_id, key)
);
CREATE INDEX _bp_digest_event_by_key ON @extschema@._bp_digest_event (key, at);

CREATE TABLE @extschema@._bp_throttle (
    user_id text NOT NULL,
    key     text NOT NULL,
    ends_at timestamptz NOT NULL,
    calls   bigint NOT NULL,
    PRIMARY KEY (user_id, key)
);
CREATE INDEX _bp_throttle_by_end ON @extschema@._bp_throttle (ends_at);

CREATE TABLE @extschema@._bp_throttled (notification_id bigint PRIMARY KEY);

-- Topics and broadcasts

CREATE TABLE @extschema@.bp_subscription (
    topic   text NOT NULL,
    user_id text NOT NULL,
    PRIMARY KEY (topic, user_id)
);
CREATE INDEX _bp_subscription_by_user ON @extschema@.bp_subscription (user_id);

CREATE SEQUENCE @extschema@._bp_broadcast_id;
CREATE TABLE @extschema@._bp_broadcast (
    id            bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_broadcast_id'),
    created_at    timestamptz NOT NULL,
    due_at        timestamptz NOT NULL,
    fanned_out_at timestamptz,
    total         bigint,
    reached       bigint NOT NULL DEFAULT 0,
    state         text NOT NULL DEFAULT 'running',
    topic         text,
    last_user_id  text NOT NULL DEFAULT '',
    cancel_key    text,  -- until the fan-out ends
    message       jsonb NOT NULL,
    CONSTRAINT running_paused_or_canceled CHECK (state IN ('running', 'paused', 'canceled'))
);
CREATE INDEX _bp_broadcast_paused ON @extschema@._bp_broadcast (id) WHERE state = 'paused';
CREATE INDEX _bp_broadcast_by_cancel_key ON @extschema@._bp_broadcast (cancel_key) WHERE cancel_key IS NOT NULL;

-- Users that a fan-out must pass over: excluded by its caller, or canceled since. It is not unique, so that no insert waits.
CREATE TABLE @extschema@._bp_spared (
    broadcast_id bigint NOT NULL,
    user_id      text NOT NULL
);
CREATE INDEX _bp_spared_by_broadcast ON @extschema@._bp_spared (broadcast_id, user_id);

-- The users of a bp_broadcast_to whom its fan-out has yet to reach.
CREATE TABLE @extschema@._bp_audience (
    broadcast_id bigint NOT NULL,
    chunk        bigint NOT NULL,
    user_ids     text[] NOT NULL,
    PRIMARY KEY (broadcast_id, chunk)
);

-- History

CREATE TABLE @extschema@._bp_attempt (
    delivery_id bigint NOT NULL,
    at          timestamptz NOT NULL,
    provider    text NOT NULL,
    error       text NOT NULL,
    response    text
);
CREATE INDEX _bp_attempt_by_delivery ON @extschema@._bp_attempt (delivery_id);

CREATE TABLE @extschema@.bp_stat (
    hour        timestamptz NOT NULL,
    type        text NOT NULL,
    channel     text NOT NULL,
    provider    text NOT NULL,
    status      text NOT NULL,
    deliveries  bigint NOT NULL,
    total_delay interval NOT NULL,
    PRIMARY KEY (hour, type, channel, provider, status)
);

-- Counts on their way to bp_stat. Writers only append, so none waits for another, and a count that
-- commits late is still there for the next rollup. It repeats bp_stat's columns because LIKE would copy
-- the names of their NOT NULL constraints, which Postgres 18 then changes in a restore.
CREATE TABLE @extschema@._bp_count (
    hour        timestamptz NOT NULL,
    type        text NOT NULL,
    channel     text NOT NULL,
    provider    text NOT NULL,
    status      text NOT NULL,
    deliveries  bigint NOT NULL,
    total_delay interval NOT NULL
);

-- The last hour whose maintenance was queued. One row at most.
CREATE TABLE @extschema@._bp_maintained (hour timestamptz PRIMARY KEY);
