-- Workflows

CREATE TABLE @extschema@.bp_workflow (
    name       text NOT NULL,
    version    integer NOT NULL,
    is_current boolean NOT NULL,
    created_at timestamptz NOT NULL,
    steps      jsonb NOT NULL,
    PRIMARY KEY (name, version)
);
CREATE UNIQUE INDEX _bp_workflow_has_one_current ON @extschema@.bp_workflow (name) WHERE is_current;

-- A run is a notification with no channels, so its keys, its cancel and its retention are a notification's.
CREATE TABLE @extschema@._bp_run (
    id          bigint PRIMARY KEY,
    finished_at timestamptz,
    version     integer NOT NULL,
    event_ids   bigint[] NOT NULL  -- the runs that it stands for, the newest first: itself alone, until a digest
);

CREATE TABLE @extschema@._bp_run_step (
    run_id          bigint NOT NULL,
    call_id         bigint,  -- the notification that asks its bridge
    notification_id bigint,  -- the one that it sent, whose deliveries then give its status
    digest_id       bigint,
    started_at      timestamptz,
    waits_until     timestamptz,  -- in a delay or a digest
    finished_at     timestamptz,
    position        integer NOT NULL,
    step            text NOT NULL,
    kind            text NOT NULL,
    status          text,
    reason          text,
    response        text,
    PRIMARY KEY (run_id, position)
);

-- What a bridge answered, until its step has read it.
CREATE TABLE @extschema@._bp_bridge_reply (
    call_id bigint PRIMARY KEY,
    body    text NOT NULL
);

-- Webhooks

CREATE SEQUENCE @extschema@._bp_webhook_id;
CREATE TABLE @extschema@.bp_webhook (
    id          bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_webhook_id'),
    created_at  timestamptz NOT NULL,
    disabled_at timestamptz,
    url         text NOT NULL,
    events      text[]
);

CREATE TABLE @extschema@._bp_webhook_call (
    notification_id bigint PRIMARY KEY,
    webhook_id      bigint NOT NULL
);
CREATE INDEX _bp_webhook_call_by_webhook ON @extschema@._bp_webhook_call (webhook_id, notification_id);

-- What calls are signed with. The signer is "bridge", or "webhook:" and an id.
CREATE TABLE @extschema@._bp_secret (
    signer     text NOT NULL,
    secret     text NOT NULL,
    expires_at timestamptz,  -- once another has replaced it
    PRIMARY KEY (signer, secret)
);
CREATE UNIQUE INDEX _bp_secret_has_one_current ON @extschema@._bp_secret (signer) WHERE expires_at IS NULL;

-- Receipts

-- The deliveries that a receipt can name. An index on bp_delivery itself would slow the record of every push.
CREATE TABLE @extschema@._bp_tracked (
    delivery_id bigint PRIMARY KEY,
    message_id  text NOT NULL
);
CREATE INDEX _bp_tracked_by_message ON @extschema@._bp_tracked (message_id);
