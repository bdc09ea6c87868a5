-- Writing and sending the message that goes out when a type's digest closes.

-- Returns the cancel_key that all these events share, or NULL if they do not. A digest inherits only a shared
-- key, because canceling one event must not stop the user from hearing of the others.
CREATE OR REPLACE FUNCTION shared_cancel_key(event_ids bigint[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(e.cancel_key) FROM bp_notification e WHERE e.id = ANY (event_ids)
            HAVING count(e.cancel_key) = count(*) AND min(e.cancel_key) = max(e.cancel_key));
END
$$;

-- Returns the body for a digest that has no text of its own: a line for each event, in the order given. Long
-- lines are cut so that together they fit a body's limit of 256 KiB. After 1,000 events, a last line such as
-- "+3" counts the rest. Like user_wants, it returns a table of one row so that Postgres can inline it.
CREATE OR REPLACE FUNCTION default_digest_body(event_ids bigint[]) RETURNS TABLE (body text)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT nullif(array_to_string(ARRAY(
               SELECT CASE WHEN octet_length(e.line) > wanted.line_bytes
                           THEN clip_text(e.line, wanted.line_bytes) || '...' ELSE e.line END
               FROM (
                   SELECT unnest(event_ids[:1000]) AS id, 262000 / least(cardinality(event_ids), 1000) - 4 AS line_bytes
               ) wanted CROSS JOIN LATERAL (
                   SELECT nullif(concat_ws(': ', n.title, substr(n.body, 1, wanted.line_bytes + 1)), '') AS line
                   FROM whole_notification n WHERE n.id = wanted.id OFFSET 0
               ) e
           ), E'\n'), '')
           || CASE WHEN cardinality(event_ids) > 1000 THEN E'\n+' || (cardinality(event_ids) - 1000)::text ELSE '' END;
END;

-- Returns the notification that stands for several events. It starts as a copy of the newest, which is given with its
-- whole data, and gets the digest's own text.
CREATE OR REPLACE FUNCTION digest_notification(
    digest bp_notification, part closing_digest, definition jsonb, profile jsonb, default_body text
) RETURNS bp_notification
LANGUAGE plpgsql AS $$
DECLARE
    templates CONSTANT jsonb := localised_templates(definition -> 'content', profile);
    context CONSTANT jsonb := template_context(digest.user_id, profile, digest.data)
        || jsonb_build_object('count', cardinality(part.event_ids));
    title CONSTANT text := nullif(render_title(
        coalesce(templates ->> 'digestTitle', definition #>> '{digest,title}'), context), '');
    body CONSTANT text := render_template(
        coalesce(templates ->> 'digestBody', definition #>> '{digest,body}'), context, 'body');
BEGIN
    digest.id := nextval('notification_id_seq');
    digest.content_id := NULL;
    digest.is_past_canceling := NULL;
    digest.created_at := clock_timestamp();
    digest.due_at := digest.created_at;
    -- With the newest event's ttl and priority, the others could expire sooner or wait longer than their callers asked.
    digest.ttl := part.longest_ttl;
    digest.priority := priority_name(part.highest_priority);
    digest.title := coalesce(title, digest.title);
    digest.body := coalesce(nullif(body, ''), CASE WHEN title IS NULL THEN default_body END);
    -- A mail client would show the newest event's HTML instead of the digest's text.
    digest.options := digest.options #- '{email,html}';
    digest.bytes := octet_length(concat(digest.title, digest.body, digest.url, digest.data, digest.options));
    digest.idempotency_key := NULL;
    digest.broadcast_id := NULL;
    digest.cancel_key := CASE WHEN digest.cancel_key IS NOT NULL THEN shared_cancel_key(part.event_ids) END;
    RETURN digest;
END
$$;

-- Sends each of these parts of digests as one notification. They are of one type, which has this definition. A part
-- with only one event goes out as that event.
CREATE OR REPLACE FUNCTION deliver_digests(parts closing_digest[], definition jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    closing record;
    outgoing bp_notification;
    unwritten bp_notification[];
    summaries notification_summary[];
    event_ids bigint[];
    outgoing_ids bigint[];
BEGIN
    FOR closing IN
        SELECT p AS part, newest.notification,
               (SELECT c.data FROM shared_content c WHERE c.id = newest.content_id) AS shared_data,
               (SELECT u.profile FROM user_profile u WHERE u.user_id = newest.user_id) AS profile,
               (SELECT b.body FROM default_digest_body(p.event_ids) b
                WHERE cardinality(p.event_ids) > 1) AS default_body
        FROM unnest(parts) p, LATERAL (
            SELECT n AS notification, n.user_id, n.content_id
            FROM bp_notification n WHERE n.id = p.event_ids[1] OFFSET 0
        ) newest
    LOOP
        outgoing := closing.notification;
        IF cardinality((closing.part).event_ids) > 1 THEN
            outgoing.data := coalesce(closing.shared_data, outgoing.data);
            outgoing := digest_notification(outgoing, closing.part, definition, closing.profile, closing.default_body);
            unwritten := unwritten || outgoing;
        END IF;
        summaries := summaries || summary_of(outgoing, (closing.part).due_at);
        event_ids := event_ids || (closing.part).event_ids;
        outgoing_ids := outgoing_ids || array_fill(outgoing.id, ARRAY[cardinality((closing.part).event_ids)]);
    END LOOP;
    PERFORM insert_notifications(unwritten, have_keys => false), mark_digested(event_ids, outgoing_ids);
    PERFORM create_deliveries(summaries, definition);
END
$$;

-- As deliver_digests, for those parts that their type's throttle lets through. The events of the others go back into
-- their digest until the throttle's window ends.
CREATE OR REPLACE FUNCTION send_digests(parts closing_digest[], definition jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part closing_digest;
    throttled_until timestamptz;
BEGIN
    IF NOT definition ? 'throttle' THEN
        PERFORM deliver_digests(parts, definition);
        RETURN;
    END IF;
    -- These go one at a time, because whether one is over the limit can depend on the deliveries of the one before.
    FOREACH part IN ARRAY parts LOOP
        SELECT c.window_ends_at INTO throttled_until
        FROM whole_notification n,
             count_against_throttle(summaries_of(ARRAY[n.id]), n.data, definition -> 'throttle') c
        WHERE n.id = part.event_ids[1];
        IF FOUND THEN
            PERFORM return_to_digest(part.event_ids, throttled_until);
        ELSE
            PERFORM deliver_digests(ARRAY[part], definition);
        END IF;
    END LOOP;
END
$$;
