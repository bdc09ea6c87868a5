-- bp_claim: hands due work to a sender.
--
-- A provider has a main queue, and a side queue for whatever has been blocked: a Web Push host that is
-- held for a credential fault or skipped by a sender with no room for it, or a paused broadcast. Blocked
-- deliveries move to their side queue as they come up, once, and keep their due time there. So however
-- long that backlog grows, it costs the others nothing, and it goes out the moment it can.

-- The queues that have due jobs or, for the main one (named ''), may have, in the order to take them.
CREATE OR REPLACE FUNCTION @extschema@._bp_queues(provider_key text, moment timestamptz)
RETURNS TABLE (name text, priority smallint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    -- Steps through the index from one side queue's first job to the next one's.
    WITH RECURSIVE head AS (
        SELECT ''::text AS name, 2::smallint AS priority, NULL::timestamptz AS run_at
        UNION ALL
        SELECT following.* FROM head, LATERAL (
            SELECT j.queue, j.priority, j.run_at FROM @extschema@.bp_job j
            WHERE j.status = 'pending' AND j.provider = provider_key AND j.queue > ''
              AND (j.queue, j.priority) > (head.name, head.priority)
            ORDER BY j.queue, j.priority, j.run_at LIMIT 1
        ) following
    )
    SELECT q.name, q.priority
    FROM (
        SELECT h.name, h.priority, h.run_at FROM head h WHERE h.run_at <= moment
        UNION ALL
        SELECT '', p::smallint, NULL FROM generate_series(0, 2) p
    ) q
    ORDER BY q.priority, q.run_at NULLS LAST;
END
$$;

-- Takes the oldest due jobs of one queue. One priority at a time, with nothing but index bounds in
-- the WHERE, is what keeps this independent of the backlog's size.
CREATE OR REPLACE FUNCTION @extschema@._bp_take_due(
    provider_key text, queue_name text, queue_priority smallint, due_from timestamptz, due_to timestamptz, max_jobs integer,
    OUT ids bigint[], OUT last_run_at timestamptz
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    SELECT coalesce(array_agg(due.id), '{}'), max(due.run_at) INTO ids, last_run_at
    FROM (
        SELECT j.id, j.run_at FROM @extschema@.bp_job j
        WHERE j.status = 'pending' AND j.provider = provider_key AND j.queue = queue_name AND j.priority = queue_priority
          AND j.run_at BETWEEN due_from AND due_to
        ORDER BY j.run_at LIMIT max_jobs
        FOR UPDATE SKIP LOCKED
    ) due;
END
$$;

-- Takes up to max_jobs due jobs from the queues that are not blocked, and one from each that is due a probe.
--
-- `floors` says, for each priority of the main queue, where the last claim left off. Under an old
-- snapshot the index keeps its entries for finished jobs, and starting there steps over them.
CREATE OR REPLACE FUNCTION @extschema@._bp_pick(
    provider_key text, max_jobs integer, blocked text[], probing text[], INOUT floors timestamptz[], OUT picked bigint[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    unprobed text[] := probing;
    source record;
    taken record;
    room integer;
BEGIN
    picked := '{}'::bigint[];
    FOR source IN
        -- A probe takes any priority, or one undeliverable high-priority job would be every probe.
        SELECT q.name, q.priority FROM @extschema@._bp_queues(provider_key, moment) WITH ORDINALITY q
        ORDER BY CASE WHEN q.name = ANY (probing) THEN -random() ELSE q.ordinality END
    LOOP
        room := max_jobs - cardinality(picked);
        EXIT WHEN room = 0;
        IF source.name = ANY (unprobed) THEN
            taken := @extschema@._bp_take_due(provider_key, source.name, source.priority, '-infinity'::timestamptz, moment, 1);
            IF taken.ids <> '{}' THEN
                unprobed := array_remove(unprobed, source.name);
            END IF;
        ELSIF source.name = ANY (blocked) THEN
            CONTINUE;
        ELSIF source.name <> '' THEN
            taken := @extschema@._bp_take_due(provider_key, source.name, source.priority, '-infinity'::timestamptz, moment, room);
        ELSE
            taken := @extschema@._bp_take_due(provider_key, '', source.priority, floors[source.priority + 1], moment, room);
            -- Held back by a second, for jobs that are written but not yet committed.
            floors[source.priority + 1] := least(
                CASE WHEN cardinality(taken.ids) = room THEN taken.last_run_at END, moment - interval '1 s');
        END IF;
        picked := picked || taken.ids;
    END LOOP;
END
$$;

-- Sorts taken jobs into those to hand out, and those to dead-letter because their last claim was
-- never reported. Whatever would make the answer larger than about 4 MiB is left for the next claim.
CREATE OR REPLACE FUNCTION @extschema@._bp_triage(
    picked bigint[], provider_policy text, OUT fitting bigint[], OUT abandoned bigint[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    SELECT coalesce(array_agg(w.id) FILTER (WHERE NOT w.spent AND coalesce(w.bytes_before, 0) < 4194304), '{}'),
           coalesce(array_agg(w.id) FILTER (WHERE w.spent), '{}')
    INTO fitting, abandoned
    FROM (
        SELECT j.id, CASE WHEN j.claim IS NULL THEN false
                   ELSE j.attempts >= (@extschema@._bp_policy('provider', coalesce(j.retry_policy, provider_policy))).max_attempts END AS spent,
               sum(n.bytes + 2048 * cardinality(j.delivery_ids)) OVER (
                   ORDER BY j.priority, j.run_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
        FROM @extschema@.bp_job j
        LEFT JOIN @extschema@.bp_notification n ON n.id = ANY (ARRAY[j.notification_id])
        WHERE j.id = ANY (picked)
    ) w;
END
$$;

-- Puts back, at no cost in attempts, what may be sent but not now, and returns the rest.
CREATE OR REPLACE FUNCTION @extschema@._bp_divert(sendable @extschema@._bp_sendable[], blocked text[], probing text[])
RETURNS @extschema@._bp_sendable[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moving record;
    moved bigint[];
BEGIN
    FOR moving IN
        SELECT j.id, j.attempts, j.run_at, s.quiet_until, coalesce(s.paused_in, side.host, j.queue) AS queue,
               array_agg(s.delivery_id) AS delivery_ids
        FROM unnest(sendable) s JOIN @extschema@.bp_job j ON j.id = ANY (ARRAY[s.job_id])
        LEFT JOIN LATERAL (SELECT s.host WHERE s.host = ANY (blocked) AND NOT (s.host = ANY (probing) AND s.host = j.queue)) side ON true
        WHERE (s.paused_in IS NOT NULL OR s.quiet_until IS NOT NULL OR s.host = ANY (blocked))
          AND num_nonnulls(s.paused_in, s.quiet_until, side.host) > 0
        GROUP BY j.id, s.quiet_until, s.paused_in, side.host
    LOOP
        PERFORM @extschema@._bp_requeue(moving.id, moving.delivery_ids, moving.queue, moving.attempts,
            coalesce(moving.quiet_until, moving.run_at), NULL::text);
        IF moving.quiet_until IS NOT NULL THEN
            UPDATE @extschema@.bp_delivery d SET error = 'quiet_hours' WHERE d.id = ANY (moving.delivery_ids);
        END IF;
        moved := moved || moving.delivery_ids;
    END LOOP;
    RETURN CASE WHEN moved IS NULL THEN sendable ELSE ARRAY(SELECT s FROM unnest(sendable) s WHERE s.delivery_id <> ALL (moved)) END;
END
$$;

-- A dry run: records all but these users' deliveries as skipped, and returns the rest.
CREATE OR REPLACE FUNCTION @extschema@._bp_withhold(sendable @extschema@._bp_sendable[], only_users text[])
RETURNS @extschema@._bp_sendable[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    withheld bigint[];
BEGIN
    withheld := ARRAY(
        SELECT j.id FROM @extschema@.bp_job j JOIN @extschema@.bp_notification n ON n.id = ANY (ARRAY[j.notification_id])
        WHERE j.id = ANY (ARRAY(SELECT s.job_id FROM unnest(sendable) s)) AND n.user_id <> ALL (only_users));
    PERFORM @extschema@._bp_settle(ARRAY(
        SELECT (s.delivery_id, 'skipped', 'dry_run', false, NULL, NULL)::@extschema@._bp_final
        FROM unnest(sendable) s WHERE s.job_id = ANY (withheld)));
    DELETE FROM @extschema@.bp_job j WHERE j.id = ANY (withheld);
    RETURN ARRAY(SELECT s FROM unnest(sendable) s WHERE s.job_id <> ALL (withheld));
END
$$;

-- Counts an attempt on each job, hides it for the visibility timeout, and returns all that is needed to send it.
CREATE OR REPLACE FUNCTION @extschema@._bp_lease(sendable @extschema@._bp_sendable[], new_claim uuid, visibility_timeout interval)
RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    jobs jsonb;
BEGIN
    WITH wanted AS (
        SELECT s.job_id, jsonb_agg(jsonb_build_object(
            'id', s.delivery_id::text, 'deviceId', s.device_id::text, 'host', s.host, 'token', s.token)) AS deliveries
        FROM unnest(sendable) s
        GROUP BY s.job_id
    ),
    leased AS (
        UPDATE @extschema@.bp_job j
        SET claim = new_claim, claimed_at = moment, run_at = moment + visibility_timeout,
            attempts = j.attempts + 1, reported = NULL
        FROM wanted w
        WHERE j.id = ANY (ARRAY[w.job_id])
        RETURNING j.id, j.attempts, j.priority, j.notification_id, j.expires_at, w.deliveries
    )
    SELECT jsonb_agg(jsonb_build_object(
        'id', j.id::text,
        'attempt', j.attempts,
        'notification', jsonb_build_object(
            'id', n.id::text, 'type', n.type, 'title', n.title, 'body', n.body, 'url', n.url, 'data', n.data,
            'priority', n.priority, 'ttl', ceil(extract(epoch FROM j.expires_at - moment)),
            'age', extract(epoch FROM moment - n.due_at), 'collapseKey', n.collapse_key,
            -- Counted as late as can be, since the user may have read some while this waited.
            'options', CASE WHEN n.options @> '{"badge": "unread"}' THEN n.options || jsonb_build_object(
                'badge', @extschema@._bp_count_items(n.user_id, @extschema@._bp_boxes('unread'), NULL::text[])) ELSE n.options END),
        'deliveries', j.deliveries) ORDER BY j.priority, j.id)
    INTO jobs
    FROM leased j JOIN @extschema@.bp_notification n ON n.id = ANY (ARRAY[j.notification_id]);
    RETURN coalesce(jobs, '[]');
END
$$;

CREATE OR REPLACE FUNCTION @extschema@._bp_claim_options(
    options jsonb, OUT job_ids bigint[], OUT skipped text[], OUT floors timestamptz[], OUT only_users text[]
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    checked jsonb := @extschema@._bp_shaped('options', options,
        '{"jobIds": "array", "notificationId": "string or number", "skipHosts": "array", "cursor": "array", "onlyUsers": "array"}'::jsonb);
BEGIN
    IF checked ? 'jobIds' THEN
        job_ids := @extschema@._bp_texts(checked -> 'jobIds')::bigint[];
    ELSIF checked ? 'notificationId' THEN
        job_ids := ARRAY(
            SELECT d.job_id FROM @extschema@.bp_delivery d WHERE d.notification_id = (checked ->> 'notificationId')::bigint);
    END IF;
    skipped := array_remove(coalesce(@extschema@._bp_texts(checked -> 'skipHosts'), '{}'), NULL);
    only_users := array_remove(@extschema@._bp_texts(checked -> 'onlyUsers'), NULL);
    floors := ARRAY(SELECT coalesce((checked -> 'cursor' ->> p)::timestamptz, '-infinity') FROM generate_series(0, 2) p);
EXCEPTION WHEN data_exception THEN
    PERFORM @extschema@._bp_fail('invalid', 'options', 'an id or the cursor in options is malformed',
        'Pass ids as digits, and a cursor exactly as bp_claim returned it.');
END
$$;

CREATE OR REPLACE FUNCTION @extschema@.bp_claim(
    provider text, max_jobs integer DEFAULT 10, visibility_timeout interval DEFAULT '5 min', options jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms' AS $$
DECLARE
    claim CONSTANT uuid := gen_random_uuid();
    asked record := @extschema@._bp_claim_options(options);
    floors timestamptz[] := asked.floors;
    known @extschema@.bp_provider;
    held text[];
    probing text[] := '{}'::text[];
    picked bigint[];
    sorted record;
    sendable @extschema@._bp_sendable[];
    withheld integer := 0;
    jobs jsonb := '[]'::jsonb;
BEGIN
    max_jobs := coalesce(max_jobs, 10);
    visibility_timeout := coalesce(visibility_timeout, '5 min');
    PERFORM @extschema@._bp_check_range('max_jobs', max_jobs::numeric, 1::bigint, 10000::bigint);
    IF visibility_timeout NOT BETWEEN '1 ms' AND '1 day' THEN
        PERFORM @extschema@._bp_fail('invalid', 'visibility_timeout',
            format('visibility_timeout cannot be %s', visibility_timeout), 'Use an interval above zero, up to 1 day.');
    END IF;
    PERFORM @extschema@._bp_pass_gate();
    SELECT p.* INTO known FROM @extschema@.bp_provider p WHERE p.key = provider;
    IF NOT FOUND THEN
        PERFORM @extschema@._bp_fail('not_found', 'provider',
            format('provider %s is not in bp_provider', @extschema@._bp_quote(provider)),
            'Add it with bp_add_provider, or restart the sender.');
    ELSIF known.last_seen_at IS NULL OR known.last_seen_at < now() - interval '10 s' THEN
        UPDATE @extschema@.bp_provider p SET last_seen_at = now()
        WHERE p.key = (SELECT free.key FROM @extschema@.bp_provider free WHERE free.key = provider FOR UPDATE SKIP LOCKED);
    END IF;

    held := ARRAY(
        SELECT h.host FROM @extschema@._bp_hold h WHERE h.provider = known.key
        UNION ALL
        SELECT 'broadcast:' || b.id FROM @extschema@._bp_broadcast b WHERE b.state = 'paused');
    IF held <> '{}' THEN
        probing := ARRAY(
            SELECT h.host FROM @extschema@._bp_hold h
            WHERE h.provider = known.key AND h.probe_at <= clock_timestamp() AND h.host <> ALL (asked.skipped)
            FOR UPDATE SKIP LOCKED);
    END IF;

    IF asked.job_ids IS NULL THEN
        SELECT p.picked, p.floors INTO picked, floors
        FROM @extschema@._bp_pick(provider, max_jobs, held || asked.skipped, probing, floors) p;
    ELSE
        picked := ARRAY(
            SELECT j.id FROM @extschema@.bp_job j
            WHERE j.id = ANY (asked.job_ids) AND j.provider = known.key AND j.died_at IS NULL AND j.run_at <= clock_timestamp()
              AND (j.queue <> ALL (held || asked.skipped) OR j.queue = ANY (probing))
            LIMIT max_jobs FOR UPDATE SKIP LOCKED);
    END IF;

    IF picked <> '{}' THEN
        sorted := @extschema@._bp_triage(picked, known.retry_policy);
        IF sorted.abandoned <> '{}' THEN
            PERFORM @extschema@._bp_screen(sorted.abandoned);
            PERFORM @extschema@._bp_bury(sorted.abandoned, 'claim_expired: its sender stopped before it reported');
        END IF;
        IF cardinality(sorted.fitting) < cardinality(picked) THEN
            floors := asked.floors;
        END IF;
        sendable := @extschema@._bp_divert(@extschema@._bp_screen(sorted.fitting), held || asked.skipped, probing);
        IF asked.only_users IS NOT NULL AND sendable IS NOT NULL THEN
            withheld := cardinality(sendable);
            sendable := @extschema@._bp_withhold(sendable, asked.only_users);
            withheld := withheld - cardinality(sendable);
        END IF;
        IF probing <> '{}' THEN
            PERFORM @extschema@._bp_note_probes(provider, ARRAY(SELECT s.host FROM unnest(sendable) s WHERE s.host = ANY (probing)));
        END IF;
        jobs := @extschema@._bp_lease(sendable, claim, visibility_timeout);
    END IF;

    RETURN jsonb_build_object(
        'claim', claim,
        'jobs', jobs,
        'more', cardinality(picked) = max_jobs OR jsonb_array_length(jobs) < cardinality(picked),
        'held', held <> '{}',
        'skipped', withheld,
        'cursor', floors);
END
$$;

COMMENT ON FUNCTION @extschema@.bp_claim IS
    'For senders: takes due jobs of one provider, by priority and then age, and returns {claim, jobs, more, held, skipped, cursor}. '
    'Options: jobIds, notificationId, skipHosts, cursor, onlyUsers.';
