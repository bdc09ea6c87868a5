-- Rows say what they are, columns get plainer names, and the layers get the types that they pass to each other.

ALTER TABLE bp_notification ADD COLUMN kind text NOT NULL DEFAULT 'message';
UPDATE bp_notification n SET kind = coalesce(n.channels[1] || '_call', 'run')
WHERE n.channels IN ('{}', '{webhook}', '{bridge}', '{receipt}');
UPDATE broadcast b SET message = b.message || '{"kind": "message"}';
CREATE UNIQUE INDEX notification_is_idempotent ON bp_notification (idempotency_key, user_id, type, kind)
    WHERE idempotency_key IS NOT NULL;

ALTER TABLE signing_secret ADD COLUMN webhook_id bigint;
UPDATE signing_secret s SET webhook_id = substring(s.signer FROM '^webhook:([0-9]+)$')::bigint;
ALTER TABLE signing_secret DROP COLUMN signer, ADD PRIMARY KEY (secret);
CREATE UNIQUE INDEX signing_secret_has_one_current ON signing_secret (coalesce(webhook_id, 0)) WHERE expires_at IS NULL;

ALTER TABLE bp_job RENAME place TO queue_position;
ALTER TABLE bp_job RENAME was_due_at TO position_while_claimed;
ALTER TABLE bp_job RENAME relayed_for TO relayed_position;
ALTER TABLE bp_provider RENAME next_turn_at TO next_claim_at;
ALTER TABLE bp_delivery RENAME faulted_at TO first_held_at;
ALTER TYPE reported_result RENAME ATTRIBUTE faulted_at TO first_held_at;
ALTER TABLE chat_pace RENAME next_turn_at TO next_send_at;
ALTER TABLE refusal RENAME is_in_run TO is_in_streak;
ALTER TABLE refusal RENAME wording TO pattern;
ALTER TABLE broadcast RENAME wording TO frozen_content;
ALTER TABLE broadcast_exclusion RENAME spared_at TO excluded_at;
ALTER INDEX spared_by_broadcast RENAME TO exclusion_by_broadcast;
ALTER INDEX spared_by_user RENAME TO exclusion_by_user;

-- A relay makes its index when it first runs.
DROP INDEX job_to_relay, job_to_tick;
CREATE INDEX job_to_tick ON bp_job (priority, kind, queue_position) WHERE died_at IS NULL AND provider IS NULL;

CREATE TYPE new_delivery_job AS (
    id bigint, provider text, priority smallint, retry_policy text, notification_id bigint, delivery_ids bigint[],
    notification_bytes integer, run_at timestamptz, expires_at timestamptz
);
CREATE TYPE new_tick_job AS (kind text, key text, notification_id bigint, priority smallint, run_at timestamptz, state jsonb);
CREATE TYPE delivery_route AS (status text, error text, provider text, host text);

-- The tables' comments were for users, and are now on the views.
DECLARE
    commented text;
BEGIN
    FOR commented IN
        SELECT CASE d.objsubid WHEN 0 THEN 'TABLE ' ELSE 'COLUMN ' END || (pg_identify_object(d.classoid, d.objoid, d.objsubid)).identity
        FROM pg_description d JOIN pg_class c ON d.classoid = 'pg_class'::regclass AND c.oid = d.objoid
        WHERE c.relnamespace = current_schema()::regnamespace AND c.relkind = 'r'
    LOOP
        EXECUTE format('COMMENT ON %s IS NULL', commented);
    END LOOP;
END;
