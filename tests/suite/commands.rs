//! `init`, `send` and `drain`, and the library.

use std::os::unix::fs::PermissionsExt;

use bellpush_tests::process::Process;

use crate::prelude::*;

fn world_that_may_notify() -> World {
    let world = World::default();
    world.set("database_url", world.db.url_for("bellpush_sender, bellpush_app"));
    world
}

#[test]
fn init_writes_a_private_config_that_works_and_never_overwrites_one() {
    let world = World::default();
    let init = ["init", "--config", "new.toml", "--subject", "ops@shop.example"];
    let public_key = world.bellpush(&init).success().stdout;
    let path = world.directory.path().join("new.toml");
    let written = std::fs::read_to_string(&path).unwrap();

    assert_eq!((public_key.trim().len(), std::fs::metadata(&path).unwrap().permissions().mode() & 0o777), (87, 0o600));
    assert_has(&written, r#"subject = "mailto:ops@shop.example""#);
    let mut drain = world.program(binary());
    drain.args(["drain", "--log", "info"]).env("BELLPUSH_CONFIG", "new.toml").env("DATABASE_URL", world.db.url());
    assert_has(&Process::start(&mut drain).wait().success().stderr, public_key.trim());
    assert_eq!(world.db.run("SELECT key FROM bp_provider"), "web-push");

    let again = world.bellpush(&init);
    assert_eq!((again.code, std::fs::read_to_string(&path).unwrap()), (Some(1), written));
    assert_has(&again.stderr, "new.toml exists");
}

#[test]
fn send_delivers_with_no_worker_and_touches_nothing_else_in_the_queue() {
    let world = world_that_may_notify();
    let phone = world.register(42, world.sandbox.apns.iphone());
    world.db.run("SELECT bp_notify(42, 'Earlier')");

    let arguments = [
        "send",
        "42",
        "It's '; -- here",
        "--body",
        "-10%",
        "--data",
        r#"{"n": 1}"#,
        "--priority",
        "low",
        "--ttl",
        "5m",
        "--type",
        "sale",
    ];
    let result = world.bellpush(&arguments).success().json();

    assert_eq!(
        result,
        json!({ "status": "sent", "outcome": "delivered", "notificationId": "2", "deliveries": [
            { "id": "3", "channel": "inApp", "status": "delivered" },
            { "id": "4", "channel": "push", "provider": "apns", "deviceId": "1", "status": "sent", "response": "200" },
        ]})
    );
    let [request] = &phone.requests()[..] else { panic!("not one request") };
    assert_eq!(
        request.payload,
        json!({ "aps": { "alert": { "title": "It's '; -- here", "body": "-10%" } }, "n": 1, "notificationId": "2" })
    );
    assert_eq!(world.db.run("SELECT type, priority, ttl FROM bp_notification WHERE id = 2"), "sale|low|00:05:00");
    assert_eq!(world.db.run(PUSHES), "queued|\nsent|");
}

#[test]
fn send_says_what_failed_and_what_stays_queued() {
    let world = world_that_may_notify();
    world.register("flaky", world.sandbox.apns.iphone()).script([reason(503, "Shutdown")]);
    world.register("gone", world.sandbox.apns.iphone()).script([reason(410, "Unregistered")]);

    for (user, code, status, delivery_status, error) in [
        ("flaky", 0, "queued", "queued", "unavailable"),
        ("gone", 3, "failed", "failed", "unregistered"),
        ("nobody", 3, "skipped", "skipped", "no_device"),
    ] {
        let exit = world.bellpush(&["send", user, "Hi", "--channels", "push"]);
        let (result, is_queued) = (exit.json(), status == "queued");
        let delivery = &result["deliveries"][0];
        assert_eq!(
            (exit.code, &result["status"], &delivery["status"], &delivery["error"]),
            (Some(code), &json!(status), &json!(delivery_status), &json!(error))
        );
        assert_eq!((exit.stderr.contains("still queued"), delivery["retryAt"].is_string()), (is_queued, is_queued));
    }

    world.db.run(TIME_PASSES);
    assert_eq!(world.drain().json(), json!({ "sent": 1, "failed": 0, "retryable": 0, "held": 0, "skipped": 0 }));
}

#[test]
fn send_keeps_its_own_deliveries_from_a_running_sender_and_honours_an_idempotency_key() {
    let world = world_that_may_notify();
    let phone = world.register(1, world.sandbox.fcm.android());
    let _sender = world.sender();
    let statuses = ["a", "b", "c", "a"]
        .map(|key| world.bellpush(&["send", "1", "Hi", "--idempotency-key", key]).success().json()["status"].clone());
    assert_eq!(statuses, ["sent", "sent", "sent", "skipped"]);
    assert_eq!(phone.requests().len(), 3);
}

#[test]
fn send_gives_each_key_to_its_own_argument() {
    let world = world_that_may_notify();
    world.register(1, world.sandbox.fcm.android());
    world
        .bellpush(&["send", "1", "Hi", "--collapse-key", "a", "--idempotency-key", "b", "--cancel-key", "c"])
        .success();
    assert_eq!(world.db.run("SELECT collapse_key, idempotency_key, cancel_key FROM bp_notification"), "a|b|c");
}

#[test]
fn send_passes_on_the_error_for_a_bad_argument_or_a_missing_role() {
    let world = world_that_may_notify();
    let exit = world.bellpush(&["send", "1", "Hi", "--priority", "urgent"]);
    assert_eq!(
        (exit.code, &*exit.stderr),
        (Some(1), "bellpush: priority cannot be \"urgent\". Use high, normal or low.\n")
    );

    world.set("database_url", world.db.url_for("bellpush_sender"));
    assert_has(&world.bellpush(&["send", "1", "Hi"]).stderr, "bellpush_app");
    assert_eq!(world.db.run("SELECT count(*) FROM bp_notification"), "0");
}

#[test]
fn drain_exits_when_what_is_left_is_waiting_held_or_behind_an_open_breaker() {
    let world = World::default();
    let sandbox = &world.sandbox;
    for device in
        [sandbox.web_push.browser(), sandbox.other_web_push.browser(), sandbox.apns.iphone(), sandbox.fcm.android()]
    {
        world.register(1, device);
    }
    sandbox.web_push.always(Reply::new(503, ""));
    sandbox.apns.always(Reply::new(503, ""));
    sandbox.fcm.always(Reply::new(403, ""));
    notify_times(&world.db, "1", 300);

    assert_eq!(world.drain().json()["sent"], 300);
    assert_eq!(world.db.run(PUSH_COUNTS), "queued|900\nsent|300");
    assert_eq!(world.db.run("SELECT sum(in_flight) FROM bp_status()"), "0");
}

#[test]
fn a_rust_program_can_send_inline_through_the_library() {
    let world = world_that_may_notify();
    let browser = world.register(7, world.sandbox.web_push.browser());

    let receipt = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let sender = bellpush::Sender::new(&bellpush::Config::load(&world.config_path())?)?.connect().await?;
        let mut message = bellpush::Message::new("7", "Hi");
        message.body = Some("From Rust".to_owned());
        // Spawned, as a web handler's future would be.
        tokio::spawn(async move { sender.send(&message).await }).await?
    });

    assert_eq!(receipt.unwrap().status, bellpush::SendStatus::Sent);
    assert_eq!(browser.requests()[0].payload["notification"]["body"], "From Rust");
}

#[test]
fn send_leaves_the_workers_retry_policy_alone_and_shows_why_a_call_was_rejected() {
    let world = world_that_may_notify();
    world.set("providers.apns.retry_policy", "apple");
    world.drain();
    world.unset("providers.apns.retry_policy");
    let policy = "SELECT retry_policy FROM bp_provider WHERE key = 'apns'";

    let exit = world.bellpush(&["send", "", "Hi", "--options", r#"{"onInvalid": "skip"}"#]);
    assert_eq!((exit.code, &exit.json()["error"]), (Some(3), &json!("user_id is missing")));
    assert_eq!(world.db.run(policy), "apple");
    world.drain();
    assert_eq!(world.db.run(policy), "default");
}
