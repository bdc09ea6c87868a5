-- Preparing for the receipts of deliveries that were sent. Email and SMS services send us their receipts
-- unasked, so we need only remember each message's id. Expo must be polled for its receipts.

-- For those of these deliveries that were sent: makes each findable by the id that its service gave it, and
-- queues tick jobs "ask" for the ones whose receipts must be polled.
CREATE OR REPLACE FUNCTION track_for_receipts(delivery_ids bigint[]) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    -- Expo has its receipts ready after about 15 minutes, and Expo's own client asks for 300 at a time.
    ask_at CONSTANT timestamptz := clock_timestamp() + interval '15 min';
    receipts_per_call CONSTANT integer := 300;
    jobs new_tick_job[];
BEGIN
    WITH sent AS (
        SELECT d.id, d.provider, d.message_id, row_number() OVER (PARTITION BY d.provider) AS position
        FROM bp_delivery d
        WHERE d.id = ANY (delivery_ids) AND d.status = 'sent' AND d.message_id IS NOT NULL
    ),
    tracked AS (
        INSERT INTO tracked_message (delivery_id, message_id)
        SELECT s.id, s.message_id FROM sent s ON CONFLICT DO NOTHING
    )
    SELECT ARRAY(
        SELECT ('ask', NULL, NULL, priority_rank('low'), ask_at, jsonb_build_object(
            'provider', s.provider, 'at', clock_timestamp(), 'deliveryIds', jsonb_agg(s.id)))::new_tick_job
        FROM sent s WHERE s.provider = ANY (ARRAY(SELECT providers_with_polled_receipts()))
        GROUP BY s.provider, (s.position - 1) / receipts_per_call)
    INTO jobs;
    PERFORM enqueue_tick_jobs(nullif(jobs, '{}'));
END
$$;

-- The tick job "ask": queues a call to Expo for the receipts that have not come yet. Returns whether the job
-- should run again. It gives up a day after the send, because Expo keeps receipts no longer.
CREATE OR REPLACE FUNCTION ask_expo_for_receipts(state jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    call bp_notification;
    awaited CONSTANT text[] := ARRAY(
        SELECT d.message_id FROM bp_delivery d
        WHERE d.id = ANY (to_text_array(state -> 'deliveryIds')::bigint[])
          AND d.status = 'sent' AND d.sent_at > clock_timestamp() - interval '24 hours');
BEGIN
    IF awaited = '{}' OR NOT EXISTS (SELECT FROM bp_provider p WHERE p.key = state ->> 'provider') THEN
        RETURN false;
    END IF;
    call.type := 'receipts';
    call.ttl := interval '15 min';
    call.data := '{}'::jsonb;
    call.options := jsonb_build_object('provider', state -> 'provider', 'receiptIds', awaited);
    PERFORM create_deliveries(ARRAY[write_call_notification('receipt', call)], '{}'::jsonb);
    RETURN true;
END
$$;

-- Queues the receipts that a sender has fetched from Expo, for bp_tick to apply. Expo's messages quote push
-- tokens, in either of its two forms. These are redacted, because the monitoring role can read jobs.
CREATE OR REPLACE FUNCTION enqueue_expo_receipts(provider_key text, credential text, receipts jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT enqueue_receipts(provider_key, jsonb_agg(r.receipt || jsonb_build_object(
        'credential', credential,
        'response', regexp_replace(
            r.receipt ->> 'response',
            'Expo(nent)?PushToken\[[^]]*\]|[[:alnum:]]{8}(-[[:alnum:]]{4}){3}-[[:alnum:]]{12}',
            '[redacted]', 'g'))))
    FROM jsonb_array_elements(receipts) r (receipt) WHERE jsonb_typeof(r.receipt) = 'object'
    HAVING count(*) > 0
$$;
