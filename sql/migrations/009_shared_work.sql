-- What keeps one item, one large job or one open transaction from holding up the rest.

-- The tick

ALTER TABLE bp_job ADD COLUMN chunk_share real;
DROP INDEX job_to_tick;
CREATE INDEX job_to_tick ON bp_job (priority, kind, queue_position, id) WHERE died_at IS NULL AND provider IS NULL;
CREATE INDEX job_erasing ON bp_job ((state ->> 'userId')) WHERE kind = 'forget';

-- A fan-out runs at its message's priority.
UPDATE bp_job j SET priority = CASE b.message ->> 'priority' WHEN 'high' THEN 0 WHEN 'normal' THEN 1 ELSE 2 END
FROM broadcast b WHERE j.kind = 'broadcast' AND j.key = 'broadcast-' || b.id;
ALTER TABLE broadcast_audience ADD COLUMN put_back_for text;

-- Content that is stored once for many users

CREATE SEQUENCE shared_content_id_seq;
CREATE TABLE shared_content (
    id   bigint PRIMARY KEY DEFAULT nextval('shared_content_id_seq'),
    body text,
    data jsonb NOT NULL,
    html text
);
ALTER TABLE bp_notification ADD COLUMN content_id bigint;
CREATE INDEX notification_by_content ON bp_notification (content_id) WHERE content_id IS NOT NULL;
CREATE INDEX broadcast_by_content ON broadcast ((message ->> 'content_id'));

-- Cancel keys

ALTER TABLE bp_notification ADD COLUMN is_past_canceling boolean;
DROP INDEX notification_by_cancel_key;
CREATE INDEX notification_by_cancel_key ON bp_notification (cancel_key, is_past_canceling, user_id COLLATE "C")
    WHERE cancel_key IS NOT NULL;
