//! `bp_claim` and `bp_report`, as a worker in any language meets them.

use std::collections::{HashMap, HashSet};

use crate::prelude::*;

fn titles(claim: &Value) -> Vec<&str> {
    claim["jobs"].as_array().unwrap().iter().map(|job| job["notification"]["title"].as_str().unwrap()).collect()
}

#[test]
fn a_claim_takes_jobs_by_priority_then_age_and_never_more_than_asked() {
    let db = queue_with(1, 1);
    db.run("ANALYZE");
    for (title, priority) in [("l1", "low"), ("n1", "normal"), ("h1", "high"), ("n2", "normal"), ("h2", "high")] {
        db.run(&format!("SELECT bp_notify(1, '{title}', priority => '{priority}')"));
    }

    let (first, second) = (db.json("SELECT bp_claim('custom', 3)"), db.json("SELECT bp_claim('custom', 3)"));

    assert_eq!((titles(&first), &first["more"]), (vec!["h1", "h2", "n1"], &json!(true)));
    assert_eq!((titles(&second), &second["more"]), (vec!["n2", "l1"], &json!(false)));
    assert_ne!(first["claim"], second["claim"]);
    assert_eq!(claim(&db)["jobs"], json!([]));
}

#[test]
fn a_claim_by_id_takes_only_those_jobs_and_only_when_due() {
    let db = queue_with(1, 1);
    notify_times(&db, "1", 3);
    let by_id = r#"SELECT bp_claim('custom', options => '{"jobIds": ["2", 3, 99]}')"#;
    assert_eq!(titles(&db.json(by_id)), ["Number 2", "Number 3"]);
    assert_eq!(db.json(by_id)["jobs"], json!([]));
}

#[test]
fn a_claim_of_huge_notifications_is_cut_short_and_loses_none() {
    let db = queue_with(1, 1);
    db.run("SELECT count(bp_notify(1, 'Hi', repeat('x', 262144))) FROM generate_series(1, 20)");
    let size = "SELECT json_array_length(c -> 'jobs'), c -> 'more' FROM bp_claim('custom', 100) c";
    assert_eq!([db.run(size), db.run(size)], ["16|true", "4|false"]);
}

#[test]
fn a_late_report_cannot_move_a_job_that_another_holds_but_its_sent_is_recorded() {
    let db = queue_with(1, 4);
    db.run("SELECT bp_notify(1, 'Hi')");
    let first = claim(&db);
    db.run(TIME_PASSES);
    let second = claim(&db);
    let job = "SELECT attempts, run_at, claim, status FROM bellpush_private.bp_job";
    let before = db.run(job);

    report(&db, &results(&first, &["sent", "retry", "dead_token", "credential_fault"].map(Value::from)));

    assert_eq!(db.run(job), before);
    assert_eq!(db.run(PUSHES), "sent|\nqueued|\nqueued|\nqueued|");
    assert_eq!(db.run("SELECT count(disabled_at), bool_or(held) FROM bp_device, bp_status()"), "0|f");

    report(&db, &results(&second, &["rejected", "sent", "sent", "sent"].map(Value::from)));
    assert_eq!((db.run(PUSH_COUNTS), db.run(JOB_COUNT)), ("sent|4".into(), "0".into()));
}

#[test]
fn a_job_that_keeps_killing_its_sender_ends_dead_unless_it_turns_out_to_have_been_sent() {
    let db = queue_with(1, 1);
    db.run("SELECT bp_notify(1, 'Hi')");
    let mut last = Value::Null;
    for attempt in 1..=5 {
        last = claim(&db);
        assert_eq!(last["jobs"][0]["attempt"], attempt);
        db.run(TIME_PASSES);
    }

    assert_eq!(claim(&db)["jobs"], json!([]));
    assert_eq!(db.run("SELECT status, attempts, split_part(last_error, ':', 1) FROM bp_job"), "dead|5|claim_expired");
    assert_eq!(db.run(PUSHES), "failed|max_attempts");

    report(&db, &results(&last, &[json!("sent")]));
    assert_eq!((db.run(PUSHES), db.run(JOB_COUNT)), ("sent|".into(), "0".into()));
}

#[test]
fn a_job_may_be_reported_in_parts_and_a_repeated_report_changes_nothing() {
    let db = queue_with(1, 3);
    db.run("SELECT bp_notify(1, 'Hi')");
    let results = results(&claim(&db), &["retry", "sent", "retry"].map(Value::from));

    for (result, still_claimed) in results.iter().zip(["t", "t", "f"]) {
        report(&db, &[result.clone(), result.clone()]);
        report(&db, std::slice::from_ref(result));
        assert_eq!(db.run("SELECT claim IS NOT NULL FROM bellpush_private.bp_job"), still_claimed);
    }
    assert_eq!(db.run("SELECT attempts, delivery_ids FROM bp_job"), "1|{2,4}");
    assert_eq!(db.run("SELECT array_agg(attempts) FROM bp_delivery WHERE channel = 'push'"), "{1,1,1}");
}

#[test]
fn a_delivery_that_was_not_tried_pays_nothing_for_the_failure_of_another_in_its_job() {
    let db = queue_with(1, 2);
    db.run("SELECT bp_define_retry_policy('default', 1, NULL); SELECT bp_notify(1, 'Hi')");
    work(&db, &["retry", "not_tried"]);

    assert_eq!(db.run(PUSHES), "failed|max_attempts\nqueued|");
    assert_eq!(db.run("SELECT status, attempts, delivery_ids FROM bp_job ORDER BY id"), "dead|1|{2}\npending|0|{3}");
    work(&db, &["sent"]);
    assert_eq!(db.run(PUSHES), "failed|max_attempts\nsent|");
}

#[test]
fn one_bad_result_never_sinks_its_batch() {
    let db = queue_with(1, 2);
    db.run("SELECT bp_notify(1, 'Hi')");
    let odd = json!({ "outcome": "sent", "response": "語".repeat(3000), "messageId": { "a": 1 }, "retryAfter": -1e300, "deadSince": 1e300 });
    let mut batch = results(&claim(&db), &[odd, json!("sent")]);
    let good = batch.pop().unwrap();
    for (key, value) in [
        ("deliveryId", json!("x")),
        ("deliveryId", json!("9".repeat(30))),
        ("claim", Value::Null),
        ("outcome", json!("delivered")),
        ("error", json!("Not A Code")),
        ("retryAfter", json!("soon")),
        ("deadSince", json!([])),
    ] {
        batch.push(good.clone());
        batch.last_mut().unwrap()[key] = value;
    }
    batch.extend([json!(7), Value::Null, json!({ "deliveryId": "999", "claim": "gone", "outcome": "sent" })]);

    let answer = report(&db, &batch);

    let invalid: Vec<&Value> = answer["invalid"].as_array().unwrap().iter().map(|entry| &entry["index"]).collect();
    assert_eq!(json!(invalid), json!([1, 2, 3, 4, 5, 6, 7, 8, 9]));
    assert_eq!(db.run(PUSHES), "sent|\nqueued|");
    assert_eq!(db.run("SELECT max(octet_length(response)) FROM bp_delivery"), "2046");
}

#[test]
fn a_report_hands_back_what_a_caller_has_locked_instead_of_waiting() {
    let db = queue_with(4, 1);
    db.run("SELECT bp_notify(u, 'Hi', channels => '{push}') FROM generate_series(1, 4) u");
    let results = results(&claim(&db), &["dead_token", "sent", "sent", "sent"].map(Value::from));
    let caller = db.session();
    caller.run(
        "BEGIN; SELECT bp_register_device(1, 'custom', 'token-1-1'), bp_register_device(4, 'custom', 'token-4-1');
         SELECT FROM bp_job WHERE id = 2 FOR UPDATE; SELECT FROM bp_delivery WHERE id = 3 FOR UPDATE",
    );

    assert_eq!(report(&db, &results)["again"], json!(["1", "2", "3"]));
    assert_eq!(db.run(PUSH_COUNTS), "queued|3\nsent|1");

    caller.run("COMMIT");
    assert_eq!(report(&db, &results)["again"], json!([]));
    assert_eq!(db.run(PUSH_COUNTS), "failed|1\nsent|3");
    assert_eq!(db.run("SELECT count(disabled_at) FROM bp_device"), "0", "it registered again after the claim");
}

#[test]
fn under_any_mix_of_outcomes_crashes_and_late_reports_every_delivery_ends_and_none_is_claimed_once_sent() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let db = queue_with(6, 3);
        let mut unreported: Vec<Value> = Vec::new();
        let mut sent = HashMap::new();
        let outcomes = [
            "sent",
            "sent",
            "retry",
            "retry",
            "rejected",
            "suspect_token",
            "ambiguous",
            "credential_fault",
            "not_tried",
        ];

        for step in 0..150 {
            let user = random.u8(1..=6);
            match random.u8(..10) {
                0..=1 => drop(db.run(&format!("SELECT bp_notify({user}, 'Hi', cancel_key => 'k')"))),
                2 => drop(db.run(&format!("{TIME_PASSES}; SELECT bp_add_provider('custom')"))),
                3 if step % 3 == 0 => drop(db.run(&format!("SELECT bp_cancel({user}, 'k'), bp_redrive_all()"))),
                3 => drop(redrive_failed(&db)),
                4..=6 => {
                    let claim = claim(&db);
                    let count = claim["jobs"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|job| job["deliveries"].as_array().unwrap().len())
                        .sum();
                    let chosen: Vec<Value> = (0..count).map(|_| random.choice(outcomes).into()).collect();
                    let mut in_this_claim = HashSet::new();
                    for result in results(&claim, &chosen) {
                        assert_eq!(sent.get(&result["deliveryId"]), None, "seed {seed}: claimed again at step {step}");
                        let id = result["deliveryId"].clone();
                        assert!(in_this_claim.insert(id), "seed {seed}: claimed twice at step {step}");
                        unreported.push(result);
                    }
                }
                _ => {
                    random.shuffle(&mut unreported);
                    let batch = unreported.split_off(random.usize(..=unreported.len()));
                    report(&db, &batch);
                    sent.extend(
                        batch
                            .iter()
                            .filter(|result| result["outcome"] == "sent")
                            .map(|result| (result["deliveryId"].clone(), step)),
                    );
                }
            }
            let orphans = "SELECT count(*) FROM bp_delivery d WHERE status = 'queued'
                           AND (SELECT count(*) FROM bp_job j WHERE j.status = 'pending' AND j.id = d.job_id AND d.id = ANY (j.delivery_ids)) <> 1";
            assert_eq!(db.run(orphans), "0", "seed {seed}, step {step}");
        }

        // Senders that never report again: what is left must run out of attempts.
        for _ in 0..6 {
            db.run(&format!("{TIME_PASSES}; SELECT bp_add_provider('custom'); SELECT bp_claim('custom', 1000)"));
        }
        let counts = "SELECT count(*) FILTER (WHERE status = 'queued'), count(*) FILTER (WHERE status = 'sent') FROM bp_delivery";
        assert_eq!(db.run(counts), format!("0|{}", sent.len()), "seed {seed}");
        assert!(!sent.is_empty());
    }
}

#[test]
fn jobs_that_need_a_second_look_keep_their_order_in_a_claim() {
    let db = queue_with(4, 2);
    db.run(
        "SELECT bp_notify(u, p, priority => p) FROM unnest('{low, normal, high, normal}'::text[]) WITH ORDINALITY given (p, u);
         SELECT bp_unregister_device(u, 'custom', 'token-' || u || '-1') FROM unnest('{1, 4}'::int[]) u",
    );
    let jobs = "SELECT job #>> '{notification,id}' FROM json_array_elements(bp_claim('custom') -> 'jobs') job";
    assert_eq!(db.run(jobs), "3\n2\n4\n1");
}

#[test]
fn a_dry_run_knows_a_uuid_in_either_case() {
    let db = queue_with(0, 0);
    let user = "ABCDEF00-0000-4000-8000-000000000001";
    db.run(&format!("SELECT bp_register_device('{user}', 'custom', 'token'); SELECT bp_notify('{user}', 'Hi')"));
    let claim = db.json(&format!("SELECT bp_claim('custom', options => {})", lit(json!({ "onlyUsers": [user] }))));
    assert_eq!((claim["jobs"].as_array().unwrap().len(), &claim["skipped"]), (1, &json!(0)));
}

#[test]
fn a_mangled_claim_is_invalid_unless_it_reports_a_send() {
    let db = queue_with(1, 2);
    notify_times(&db, "1", 1);
    let mut mangled = results(&claim(&db), &[json!("sent"), json!("rejected")]);
    mangled.iter_mut().for_each(|result| result["claim"] = json!("undefined"));

    let invalid = json!([{ "index": 1, "error": "claim must be the claim that bp_claim returned" }]);
    assert_eq!(report(&db, &mangled)["invalid"], invalid);
    assert_eq!(db.run(PUSHES), "sent|\nqueued|");
}
