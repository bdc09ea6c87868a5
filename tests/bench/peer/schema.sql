-- The peer's own tables, beside graphile-worker's.

-- The tuned worker appends its results here, which is the cheapest way to keep them.
CREATE TABLE result (job_id bigint NOT NULL, device smallint NOT NULL, status smallint NOT NULL, message_id text, sent_at timestamptz NOT NULL DEFAULT now());

-- The plain recipe updates a row that was written with the job.
CREATE TABLE push (id bigint PRIMARY KEY, status smallint, message_id text, sent_at timestamptz);
