//! Our mistake never costs a device, nor the queue its attempts.

use bellpush_tests::sandbox::{base64url, new_p256_key, public_point};

use crate::prelude::*;

const NOTHING_SPENT: &str = "SELECT (SELECT sum(attempts) FROM bp_job), (SELECT sum(attempts) FROM bp_delivery), (SELECT count(disabled_at) FROM bp_device)";

fn another_p8() -> String {
    String::from_utf8(new_p256_key().private_key_to_pem_pkcs8().unwrap()).unwrap()
}

#[test]
fn a_wrong_key_holds_its_provider_at_no_cost_and_the_backlog_goes_out_once_it_is_mended() {
    let world = World::default();
    let right_key = world.unset("providers.apns.key");
    world.set("providers.apns.key", another_p8());
    world.set("providers.apns.concurrency", 5);
    world.register(1, world.sandbox.apns.iphone());
    let android = world.register(2, world.sandbox.fcm.android());
    notify_times(&world.db, "1", 300);

    let sender = world.sender();
    sender.wait_for_log("held until its key or settings are mended");
    world.db.until(
        "SELECT due, held_reason FROM bp_status() WHERE held",
        r#"300|bad_credentials: 403 {"reason":"InvalidProviderToken"}"#,
    );
    world.db.run("SELECT bp_notify(2, 'Hi')");
    android.wait_for(1, Fate::Accepted);
    sender.terminate().success();

    assert!(world.sandbox.apns.requests().len() < 150, "the whole backlog was tried");
    assert_eq!(world.db.run(NOTHING_SPENT), "0|1|0");

    world.set("providers.apns.key", right_key);
    world.send_due();
    assert_eq!(world.db.run(PUSH_COUNTS), "sent|301");
    assert_eq!(world.db.run("SELECT count(*) FROM bp_status() WHERE held"), "0");
}

#[test]
fn a_probe_that_succeeds_releases_the_hold_without_a_restart() {
    let world = World::default();
    world.set("queue.poll_interval", "1m");
    world.register(1, world.sandbox.fcm.android());
    world.sandbox.fcm.oauth().always(Reply::new(400, json!({ "error": "invalid_grant" })));
    notify_times(&world.db, "1", 50);
    let _sender = world.sender();
    world.db.until("SELECT provider, due FROM bp_status() WHERE held", "fcm|50");

    world.sandbox.fcm.recover();

    world.db.until(PUSH_COUNTS, "sent|50");
    assert_eq!(world.db.run("SELECT max(attempts) FROM bp_delivery"), "1");
}

#[test]
fn a_hold_lets_out_one_job_at_a_time_at_doubling_intervals() {
    let db = queue_with(1, 1);
    notify_times(&db, "1", 3);
    work(&db, &["credential_fault"; 3]);

    // A sender whose last claim came just before the hold learns of it here, and does not sleep through the probes.
    assert_eq!(db.run("SELECT _bp_arm('custom')"), "held");

    for seconds in [2, 4, 8, 16, 32, 60, 60] {
        db.run("UPDATE _bp_hold SET probe_at = now()");
        let before = db.run("SELECT now()");
        let probe = claim(&db);
        assert_eq!((probe["jobs"].as_array().unwrap().len(), &probe["held"]), (1, &json!(true)));
        assert_eq!(
            db.run(&format!("SELECT probe_at - interval '{seconds} s' BETWEEN '{before}' AND now() FROM _bp_hold")),
            "t"
        );
        report(&db, &results(&probe, &[json!("credential_fault")]));
    }
    assert_eq!(claim(&db)["jobs"], json!([]));
    assert_eq!(db.run(NOTHING_SPENT), "0|0|0");
}

#[test]
fn one_web_push_host_is_held_while_the_others_go_on() {
    let world = World::default();
    let sandbox = &world.sandbox;
    let [refusing, working] =
        [sandbox.web_push.browser(), sandbox.other_web_push.browser()].map(|device| world.register(1, device));
    sandbox.web_push.always(reason(403, "BadJwtToken"));
    let _sender = world.sender();
    notify_times(&world.db, "1", 1);
    world.db.until("SELECT split_part(held_reason, ': ', 1) FROM bp_status() WHERE held", &sandbox.web_push.host());

    notify_times(&world.db, "1", 99);
    world.db.until(PUSH_COUNTS, "queued|100\nsent|100");
    assert!(refusing.requests().len() < 10, "only probes go to a held host");

    sandbox.web_push.recover();
    world.db.until(PUSH_COUNTS, "sent|200");
    assert_eq!(working.requests().len(), 100);
}

#[test]
fn a_subscription_that_alone_is_refused_stops_holding_its_host() {
    let db = queue_with(2, 1);
    db.run("SELECT bp_notify(1, 'Refused')");
    work(&db, &["credential_fault"]);
    db.run("SELECT bp_notify(2, 'Fine', priority => 'low'); UPDATE bp_job SET run_at = now() + '1 h' WHERE id = 1; UPDATE _bp_hold SET probe_at = now()");
    work(&db, &["sent"]);

    db.run(TIME_PASSES);
    work(&db, &["credential_fault"]);

    assert_eq!(db.run("SELECT held, waiting FROM bp_status()"), "f|1");
    assert_eq!(db.run("SELECT attempts FROM bp_job"), "1");
}

#[test]
fn a_wrong_topic_or_vapid_key_disables_no_device_even_just_after_the_right_one_worked() {
    let world = World::default();
    let sandbox = &world.sandbox;
    for device in [sandbox.apns.iphone(), sandbox.apns.iphone(), sandbox.web_push.browser(), sandbox.web_push.browser()]
    {
        world.register(1, device);
    }
    notify_times(&world.db, "1", 1);
    world.send_due();

    world.set("providers.apns.topic", "com.example.other");
    world.set(
        "providers.web-push.private_key",
        base64url(new_p256_key().ec_key().unwrap().private_key().to_vec_padded(32).unwrap()),
    );
    notify_times(&world.db, "1", 1);
    world.send_due();

    assert_eq!(
        world.db.run("SELECT error, count(*) FROM bp_delivery WHERE status = 'failed' GROUP BY 1 ORDER BY 1"),
        "wrong_topic|2\nwrong_vapid_key|2"
    );
    assert_eq!(world.db.run("SELECT count(disabled_at) FROM bp_device"), "0");
}

#[test]
fn a_token_of_another_environment_or_key_is_named_as_that_and_disabled_once_others_succeed() {
    let world = World::default();
    let sandbox = &world.sandbox;
    world.register(1, sandbox.apns.iphone());
    world.register(1, sandbox.web_push.browser());
    world.register(2, sandbox.apns.iphone_of_the_other_environment());
    world.register(2, sandbox.web_push.browser_subscribed_with(public_point(&new_p256_key())));
    for user in ["1", "2"] {
        notify_times(&world.db, user, 1);
        world.send_due();
    }
    assert_eq!(
        world.db.run("SELECT disabled_reason FROM bp_device WHERE user_id = '2' ORDER BY id"),
        "wrong_environment_or_token\nwrong_vapid_key"
    );
}

#[test]
fn neither_a_devices_own_success_nor_an_old_one_is_evidence_against_it() {
    let db = queue_with(2, 1);
    for (user, outcome, then) in [
        ("1", "sent", ""),
        ("1", "suspect_token", ""),
        ("2", "sent", "UPDATE _bp_success SET claimed_at = now() - interval '61 min'"),
        ("1", "suspect_token", ""),
    ] {
        notify_times(&db, user, 1);
        work(&db, &[outcome]);
        db.run(then);
    }
    assert_eq!(db.run("SELECT count(disabled_at) FROM bp_device"), "0");
}

#[test]
fn a_callers_own_apns_topic_can_neither_hold_the_provider_nor_cost_a_device() {
    let world = World::default();
    let phones = [(); 2].map(|()| world.register(1, world.sandbox.apns.iphone()));
    notify_times(&world.db, "1", 1);
    world.send_due();
    phones[0].script([reason(400, "TopicDisallowed")]);

    world
        .db
        .run(r#"SELECT bp_notify(1, 'Hi', options => '{"apns": {"headers": {"apns-topic": "com.example.typo"}}}')"#);
    world.db.run(r#"SELECT bp_notify(1, 'Hi', options => '{"apns": {"headers": {"apns-push-type": "voip"}}}')"#);
    world.send_due();

    assert_eq!(
        world.db.run("SELECT error, count(*) FROM bp_delivery WHERE status = 'failed' GROUP BY 1"),
        "wrong_topic|3"
    );
    assert_eq!(world.db.run("SELECT count(disabled_at), bool_or(held) FROM bp_device, bp_status()"), "0|f");
}
