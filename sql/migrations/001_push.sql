-- There are no foreign keys: checking one locks the row it points to, which would make bp_notify
-- wait for senders and for other callers. No rows are seeded: they would collide on restore.

CREATE TABLE @extschema@._bp_setting (
    name  text PRIMARY KEY,
    value text NOT NULL
);

CREATE TABLE @extschema@._bp_retry_policy (
    name         text PRIMARY KEY,
    max_attempts integer NOT NULL,
    backoff      interval[] NOT NULL,
    jitter       real NOT NULL
);

-- Always empty: see _bp_lock_key.
CREATE UNLOGGED TABLE @extschema@._bp_key_lock (key text PRIMARY KEY);

-- Providers

CREATE TABLE @extschema@.bp_provider (
    key          text PRIMARY KEY,
    retry_policy text NOT NULL DEFAULT 'default',
    last_seen_at timestamptz,
    rank         integer NOT NULL DEFAULT 100,
    failover     boolean NOT NULL DEFAULT false,
    public_key   text,
    rate_limit   float8,
    next_turn_at timestamptz
);

CREATE TABLE @extschema@.bp_sender (
    id         text PRIMARY KEY,
    started_at timestamptz NOT NULL,
    seen_at    timestamptz NOT NULL,
    name       text NOT NULL,
    version    text NOT NULL,
    providers  text[] NOT NULL
);

-- A provider, or one of its Web Push hosts, whose credential is being refused.
CREATE TABLE @extschema@._bp_hold (
    provider text NOT NULL,
    host     text NOT NULL,
    reason   text NOT NULL,
    since    timestamptz NOT NULL,
    probes   integer NOT NULL DEFAULT 0,
    probe_at timestamptz NOT NULL,
    PRIMARY KEY (provider, host)
);

-- When each credential was last seen to work. This is how a bad token is told from a bad key.
CREATE TABLE @extschema@._bp_success (
    provider       text NOT NULL,
    host           text NOT NULL,
    credential     text NOT NULL,
    claimed_at     timestamptz NOT NULL,
    only_device_id bigint,  -- NULL once it has worked for two devices
    PRIMARY KEY (provider, host, credential)
);

-- Devices

CREATE SEQUENCE @extschema@._bp_device_id;
CREATE TABLE @extschema@.bp_device (
    id              bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_device_id'),
    user_id         text NOT NULL,
    channel         text NOT NULL DEFAULT 'push',
    provider        text NOT NULL,
    host            text NOT NULL,
    token           text NOT NULL,
    fingerprint     bytea NOT NULL CONSTRAINT _bp_token_has_one_owner UNIQUE,
    label           text,
    registered_at   timestamptz NOT NULL,
    disabled_at     timestamptz,
    disabled_reason text,
    CONSTRAINT disabled_has_reason CHECK ((disabled_at IS NULL) = (disabled_reason IS NULL))
);
CREATE INDEX _bp_device_by_user ON @extschema@.bp_device (user_id);

-- Notifications and their deliveries

CREATE SEQUENCE @extschema@._bp_notification_id;
CREATE TABLE @extschema@.bp_notification (
    id              bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_notification_id'),
    created_at      timestamptz NOT NULL,
    due_at          timestamptz NOT NULL,
    ttl             interval NOT NULL,
    canceled_at     timestamptz,
    broadcast_id    bigint,
    run_id          bigint,
    bytes           integer NOT NULL,
    user_id         text NOT NULL,
    type            text NOT NULL,
    channels        text[] NOT NULL,
    priority        text NOT NULL,
    collapse_key    text,
    idempotency_key text,
    cancel_key      text,
    title           text,
    body            text,
    url             text,
    data            jsonb NOT NULL,
    options         jsonb NOT NULL
);
CREATE INDEX _bp_notification_by_user ON @extschema@.bp_notification (user_id, id);
CREATE UNIQUE INDEX _bp_notification_is_idempotent ON @extschema@.bp_notification (idempotency_key, user_id, type)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX _bp_notification_by_cancel_key ON @extschema@.bp_notification (cancel_key, user_id)
    WHERE cancel_key IS NOT NULL;
CREATE INDEX _bp_notification_by_broadcast ON @extschema@.bp_notification (broadcast_id) WHERE broadcast_id IS NOT NULL;

CREATE SEQUENCE @extschema@._bp_delivery_id;
CREATE TABLE @extschema@.bp_delivery (
    id              bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_delivery_id'),
    notification_id bigint NOT NULL,
    device_id       bigint,
    job_id          bigint,
    created_at      timestamptz NOT NULL,
    finished_at     timestamptz,
    sent_at         timestamptz,
    faulted_at      timestamptz,
    attempts        integer NOT NULL DEFAULT 0,
    channel         text NOT NULL,
    provider        text,
    host            text,
    status          text NOT NULL,
    error           text,
    response        text,
    message_id      text
) WITH (fillfactor = 55);  -- room to record the outcome in place, without touching an index
CREATE INDEX _bp_delivery_by_notification ON @extschema@.bp_delivery (notification_id);

-- The queue. Its rows are narrow and short-lived, so it is vacuumed by count, not by share.

CREATE SEQUENCE @extschema@._bp_job_id;
CREATE TABLE @extschema@.bp_job (
    id              bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_job_id'),
    notification_id bigint,
    run_at          timestamptz NOT NULL,
    expires_at      timestamptz,
    died_at         timestamptz,
    claimed_at      timestamptz,
    was_due_at      timestamptz,
    -- A claimed job keeps its place, so that a claim changes no indexed column and Postgres can make it in place.
    place           timestamptz NOT NULL GENERATED ALWAYS AS (CASE WHEN claim IS NULL THEN run_at ELSE was_due_at END) STORED,
    relayed_for     timestamptz,
    claim           uuid,
    attempts        integer NOT NULL DEFAULT 0,
    bytes           integer NOT NULL DEFAULT 0,
    priority        smallint NOT NULL,
    kind            text NOT NULL,
    status          text NOT NULL DEFAULT 'pending',
    provider        text,
    queue           text NOT NULL DEFAULT '',
    retry_policy    text,
    delivery_ids    bigint[],
    reported        jsonb,
    key             text,
    state           jsonb,
    last_error      text,
    CONSTRAINT pending_or_dead CHECK (status = CASE WHEN died_at IS NULL THEN 'pending' ELSE 'dead' END)
) WITH (
    fillfactor = 42,  -- room for that
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false  -- truncating takes a lock that would stall bp_notify
);
-- Each query can use only the index that was made for it. That is why some say "status = 'pending'"
-- and others "died_at IS NULL", which is the same thing.
CREATE INDEX _bp_job_due ON @extschema@.bp_job (provider, queue, priority, place) WHERE status = 'pending' AND provider IS NOT NULL;
CREATE INDEX _bp_job_expiring ON @extschema@.bp_job (expires_at) WHERE died_at IS NULL AND expires_at IS NOT NULL;
CREATE INDEX _bp_job_to_tick ON @extschema@.bp_job (priority, place) WHERE died_at IS NULL AND provider IS NULL;
CREATE INDEX _bp_job_by_notification ON @extschema@.bp_job (notification_id) WHERE provider IS NULL AND notification_id IS NOT NULL;
CREATE INDEX _bp_job_by_key ON @extschema@.bp_job (key) WHERE key IS NOT NULL;
CREATE INDEX _bp_job_to_relay ON @extschema@.bp_job (coalesce(provider, 'tick'), priority, place) WHERE died_at IS NULL AND relayed_for IS DISTINCT FROM place;
CREATE INDEX _bp_job_dead ON @extschema@.bp_job (died_at) WHERE status = 'dead';

-- Rows that the engine's functions pass to each other.

-- A delivery's last word.
CREATE TYPE @extschema@._bp_final AS (
    delivery_id bigint,
    status      text,
    error       text,
    tried       boolean,
    response    text,
    message_id  text
);

-- A queued delivery that may still go out.
CREATE TYPE @extschema@._bp_sendable AS (
    job_id      bigint,
    delivery_id bigint,
    quiet_until timestamptz,
    host        text,
    paused_in   text  -- the side queue of its broadcast, if that is paused
);

-- One outcome from a sender, with what is known of the delivery that it is about.
CREATE TYPE @extschema@._bp_result AS (
    delivery_id bigint,
    claim       text,
    outcome     text,
    error       text,
    response    text,
    message_id  text,
    retry_at    timestamptz,
    dead_since  timestamptz,
    credential  text,
    job_id      bigint,
    device_id   bigint,
    provider    text,
    host        text,
    claimed_at  timestamptz,
    faulted_at  timestamptz,
    is_alone    boolean  -- its claim holds a job that has no other delivery
);
