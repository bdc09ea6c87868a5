-- Starting a run, and waking a run that has been waiting.

-- Queues a tick job "step" for each of these runs, so that bp_tick looks at it again at run_at. It only
-- inserts, so it waits for no lock, and the wake-up is not lost if a tick is working on the run at that moment.
CREATE OR REPLACE FUNCTION wake_runs(run_ids bigint[], state jsonb, run_at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM enqueue_tick_jobs(ARRAY(
        SELECT ('step', user_order_key(n.user_id, n.type), n.id, priority_rank(n.priority),
                run_at, state)::new_tick_job
        FROM bp_notification n WHERE n.id = ANY (run_ids)));
END
$$;

CREATE OR REPLACE FUNCTION @extschema@.bp_trigger(
    workflow text, user_id anycompatible, data jsonb DEFAULT NULL,
    idempotency_key text DEFAULT NULL, cancel_key text DEFAULT NULL, options jsonb DEFAULT NULL
) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    definition CONSTANT jsonb := type_definition(workflow);
    current_workflow bp_workflow;
    run_notification bp_notification;
    checked_options jsonb;
    written notification_summary[];
    hint text;
BEGIN
    BEGIN
        SELECT w.* INTO current_workflow FROM bp_workflow w WHERE w.name = workflow AND w.is_current;
        IF NOT FOUND THEN
            PERFORM raise_error('not_found', 'workflow', format('there is no workflow %s', quote_value(workflow)),
                'Create it with bp_define_workflow. Its name comes first in bp_trigger, and then the user.');
        END IF;
        checked_options := checked_object('options', options);
        run_notification := checked_message(
            definition - 'providers', workflow, NULL, NULL, data, workflow, NULL, checked_options ->> 'priority',
            NULL::timestamptz, NULL, NULL, idempotency_key, cancel_key, checked_options - 'priority');
        run_notification.user_id := valid_user_id(format('%s', user_id), pg_typeof(user_id));
    EXCEPTION WHEN SQLSTATE 'BP000' THEN
        IF options ->> 'onInvalid' IS DISTINCT FROM 'skip' THEN
            RAISE;
        END IF;
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM raise_warning(SQLSTATE, SQLERRM, hint);
        RETURN jsonb_build_object('outcome', 'rejected', 'error', SQLERRM);
    END;

    run_notification.kind := 'run';
    run_notification.title := NULL;
    run_notification.channels := '{}'::text[];
    run_notification.options :=
        run_notification.options || jsonb_build_object('priority', checked_options -> 'priority');
    written := write_notifications(run_notification, '{}'::jsonb, ARRAY[run_notification.user_id]);
    run_notification.id := (written[1]).id;
    IF run_notification.id IS NULL THEN
        RETURN jsonb_build_object('outcome', 'duplicate', 'runId', duplicated_id(run_notification)::text);
    ELSIF run_notification.options @> '{"replace": true}' THEN
        PERFORM cancel_replaced(run_notification, written);
    END IF;

    INSERT INTO workflow_run (id, version, event_ids)
    VALUES (run_notification.id, current_workflow.version, ARRAY[run_notification.id]);
    INSERT INTO workflow_step (run_id, position, step, kind)
    SELECT run_notification.id, s.position, s.step ->> 'id', step_kind(s.step)
    FROM jsonb_array_elements(current_workflow.steps) WITH ORDINALITY s (step, position);
    -- The job "start" does what a job "step" does. It is a kind of its own so that it waits behind no backlog of those.
    PERFORM enqueue_tick_jobs(ARRAY[('start', user_order_key(run_notification.user_id, workflow), run_notification.id,
        priority_rank(run_notification.priority), clock_timestamp(), NULL)::new_tick_job]);
    RETURN jsonb_build_object('outcome', 'started', 'runId', run_notification.id::text);
END
$$;

COMMENT ON FUNCTION @extschema@.bp_trigger IS
    'Starts a workflow for a user, if and when this transaction commits. Returns {outcome, runId}.';
