-- Digests: many events go out as one notification.
--
-- Callers only insert, so they never wait for each other: every event gets a job of its own, due when
-- a digest that it opened would close. The first of a group's jobs to run takes all the others with
-- it. An event that commits a moment too late still has its job, and so opens the next digest.

-- Puts notifications of one type in their digests, and returns those that now wait.
CREATE OR REPLACE FUNCTION @extschema@._bp_collect(notification_ids bigint[], digest jsonb) RETURNS bigint[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    waiting bigint[];
BEGIN
    WITH keyed AS MATERIALIZED (
        SELECT n.id, n.user_id, n.priority, 'digest-' || @extschema@._bp_group_key(n.user_id, n.type, n.data, digest) AS key
        FROM @extschema@.bp_notification n WHERE n.id = ANY (notification_ids)
    ),
    judged AS MATERIALIZED (
        SELECT k.*, digest ? 'lookBack' AND NOT EXISTS (
            SELECT FROM @extschema@._bp_digest_event e
            WHERE e.key = ANY (ARRAY[k.key]) AND e.at > moment - (digest ->> 'lookBack')::interval) AS follows_a_lull
        FROM keyed k
    ),
    event AS (
        INSERT INTO @extschema@._bp_digest_event (notification_id, key, at, digest_id)
        SELECT e.id, e.key, moment, CASE WHEN e.follows_a_lull THEN e.id END FROM judged e
    ),
    job AS (
        INSERT INTO @extschema@.bp_job (kind, key, notification_id, priority, run_at)
        SELECT 'digest', e.key, e.id, @extschema@._bp_priority_rank(e.priority), CASE
            WHEN digest ? 'window' THEN moment + (digest ->> 'window')::interval
            ELSE @extschema@._bp_next_local((digest ->> 'at')::time, digest -> 'days', coalesce(
                (SELECT u.profile ->> 'timeZone' FROM @extschema@._bp_user u WHERE u.user_id = e.user_id), 'UTC'), moment)
        END
        FROM judged e WHERE NOT e.follows_a_lull
        RETURNING notification_id
    )
    SELECT ARRAY(SELECT j.notification_id FROM job j) INTO waiting;
    RETURN waiting;
END
$$;

-- The cancel_key that all these events have, if they do. Canceling one must not cancel the news of the others.
CREATE OR REPLACE FUNCTION @extschema@._bp_shared_cancel_key(event_ids bigint[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (SELECT min(e.cancel_key) FROM @extschema@.bp_notification e WHERE e.id = ANY (event_ids)
            HAVING count(e.cancel_key) = count(*) AND min(e.cancel_key) = max(e.cancel_key));
END
$$;

-- Makes the first of these runs stand for them all, and has each learn of that.
CREATE OR REPLACE FUNCTION @extschema@._bp_merge_runs(run_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE @extschema@._bp_run r SET event_ids = ARRAY(
        SELECT e.id FROM @extschema@._bp_run merged, unnest(merged.event_ids) e (id) WHERE merged.id = ANY (run_ids) ORDER BY e.id DESC)
    WHERE r.id = run_ids[1];
    UPDATE @extschema@.bp_notification n SET cancel_key = NULL
    WHERE n.id = run_ids[1] AND n.cancel_key IS NOT NULL AND @extschema@._bp_shared_cancel_key(run_ids) IS NULL;
    PERFORM @extschema@._bp_wake_runs(run_ids, NULL::jsonb, clock_timestamp());
END
$$;

-- The notification that stands for several events. It is the newest, but for its text and its channels.
CREATE OR REPLACE FUNCTION @extschema@._bp_summarise(newest @extschema@.bp_notification, event_ids bigint[], definition jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    n @extschema@.bp_notification := newest;
    localised record := @extschema@._bp_localise(definition -> 'content', newest.user_id, newest.data);
    context jsonb := localised.context || jsonb_build_object('count', cardinality(event_ids));
    title text := coalesce(localised.templates ->> 'digestTitle', definition #>> '{digest,title}');
    body text := coalesce(localised.templates ->> 'digestBody', definition #>> '{digest,body}');
BEGIN
    n.id := nextval('@extschema@._bp_notification_id');
    n.created_at := clock_timestamp();
    n.due_at := n.created_at;
    n.title := coalesce(nullif(@extschema@._bp_render(title, context, 'title'), ''), n.title);
    n.body := CASE WHEN coalesce(title, body) IS NULL THEN n.body ELSE nullif(@extschema@._bp_render(body, context, 'body'), '') END;
    n.options := CASE WHEN coalesce(title, body) IS NULL THEN n.options ELSE n.options #- '{email,html}' END;
    n.bytes := octet_length(concat(n.title, n.body, n.url, n.data, n.options));
    n.channels := @extschema@._bp_channels('channels', ARRAY(
        SELECT DISTINCT unnest(e.channels) FROM @extschema@.bp_notification e WHERE e.id = ANY (event_ids)));
    n.idempotency_key := NULL;
    n.broadcast_id := NULL;
    n.cancel_key := @extschema@._bp_shared_cancel_key(event_ids);
    INSERT INTO @extschema@.bp_notification SELECT n.*;
    RETURN n.id;
END
$$;

-- The job "digest". bp_tick has taken the group's key, so no other tick has any of its jobs.
CREATE OR REPLACE FUNCTION @extschema@._bp_close_digest(job @extschema@.bp_job) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    event_ids bigint[];
    newest @extschema@.bp_notification;
    definition jsonb;
    outgoing bigint;
BEGIN
    WITH taken AS (
        DELETE FROM @extschema@.bp_job j WHERE j.id = ANY (ARRAY(
            SELECT free.id FROM @extschema@.bp_job free WHERE free.key = job.key AND free.died_at IS NULL FOR UPDATE SKIP LOCKED))
        RETURNING j.id, j.notification_id
    )
    -- Newest first, and a run is as old as its trigger; but a silent event must not hide the others.
    SELECT array_agg(n.id ORDER BY n.options @> '{"silent": true}', CASE WHEN n.channels = '{}' THEN n.id ELSE t.id END DESC) INTO event_ids
    FROM taken t JOIN @extschema@._bp_addressed n ON n.id = ANY (ARRAY[t.notification_id])
    WHERE NOT n.is_canceled;
    IF event_ids IS NULL THEN
        RETURN;
    END IF;

    SELECT n.* INTO newest FROM @extschema@.bp_notification n WHERE n.id = event_ids[1];
    definition := @extschema@._bp_definition(newest.type);
    outgoing := CASE WHEN cardinality(event_ids) = 1 OR newest.channels = '{}' THEN newest.id
                     ELSE @extschema@._bp_summarise(newest, event_ids, definition) END;
    UPDATE @extschema@._bp_digest_event e SET digest_id = outgoing WHERE e.notification_id = ANY (event_ids) AND e.digest_id IS NULL;
    IF newest.channels = '{}' THEN
        PERFORM @extschema@._bp_merge_runs(event_ids);
    ELSE
        PERFORM @extschema@._bp_release(ARRAY[outgoing], definition -> 'throttle', job.run_at);
    END IF;
END
$$;
