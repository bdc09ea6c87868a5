//! From `bp_notify` to the device.

use std::collections::HashSet;

use crate::prelude::*;

#[test]
fn three_browsers_and_an_iphone_make_two_jobs_and_four_deliveries() {
    let world = World::default();
    let sandbox = &world.sandbox;
    let devices = [
        sandbox.web_push.browser(),
        sandbox.web_push.browser(),
        sandbox.other_web_push.browser(),
        sandbox.apns.iphone(),
    ]
    .map(|device| world.register(42, device));

    let result = world.db.json("SELECT bp_notify(42, 'Your order shipped')");

    let push = |id: &str, provider: &str, device: &str| json!({ "id": id, "channel": "push", "provider": provider, "deviceId": device, "status": "queued" });
    assert_eq!(
        result,
        json!({ "outcome": "delivered", "notificationId": "1", "deliveries": [
            { "id": "1", "channel": "inApp", "status": "delivered" },
            push("2", "web-push", "1"), push("3", "web-push", "2"), push("4", "web-push", "3"), push("5", "apns", "4"),
        ]})
    );
    assert_eq!(world.db.run("SELECT provider, delivery_ids FROM bp_job ORDER BY 2"), "web-push|{2,3,4}\napns|{5}");
    assert_eq!(world.db.run(PUSH_COUNTS), "queued|4");
    assert_eq!(
        world.db.run("SELECT id, attempts, run_at, last_error FROM bp_job WHERE status = 'pending'").lines().count(),
        2
    );
    assert_eq!(world.db.run("SELECT id, attempts, run_at, last_error FROM bp_job WHERE status = 'dead'"), "");

    let _sender = world.sender();

    world.db.until(PUSH_COUNTS, "sent|4");
    assert_eq!(world.db.run(JOB_COUNT), "0");
    assert_eq!(
        world
            .db
            .run("SELECT count(*) FROM bp_delivery WHERE attempts = 1 AND sent_at IS NOT NULL AND message_id <> ''"),
        "4"
    );
    for device in devices {
        assert_eq!(device.fates(), [Fate::Accepted]);
        assert!(device.requests()[0].is_http2);
    }
}

#[test]
fn only_what_commits_is_sent() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.fcm.android());
    let _sender = world.sender();

    world.db.run("BEGIN; SELECT bp_notify(1, 'Rolled back'); ROLLBACK");
    world.db.run(
        "BEGIN; SAVEPOINT s; SELECT bp_notify(1, 'Undone'); ROLLBACK TO s; SELECT bp_notify(1, 'Committed'); COMMIT",
    );

    world.db.until(PUSHES, "sent|");
    assert_eq!(
        phone.requests().iter().map(|request| &request.payload["notification"]["title"]).collect::<Vec<_>>(),
        ["Committed"]
    );
}

#[test]
fn four_senders_on_one_queue_send_each_delivery_once() {
    let world = World::default();
    world.set("providers.apns.concurrency", 5);
    let sandbox = &world.sandbox;
    let devices = world.register_each_kind(1);
    // Each sender fills its five slots and stops, which shows that all four take part.
    sandbox.apns.always(Reply::Stall);
    let _senders: Vec<_> = (0..4).map(|_| world.sender()).collect();

    notify_times(&world.db, "1", 400);
    sandbox.apns.wait_for(20, Fate::Stalled);
    sandbox.apns.recover();

    world.db.until(PUSH_COUNTS, "sent|1200");
    for device in devices {
        let ids: Vec<String> = device.requests().iter().map(|request| notification_id(&request.payload)).collect();
        assert_eq!((ids.len(), ids.iter().collect::<HashSet<_>>().len()), (400, 400));
    }
}

#[test]
fn named_providers_keep_apps_apart() {
    let world = World::default();
    let apns = world.unset("providers.apns");
    world.set("providers.apns:seller", apns.clone());
    world.set("providers.apns:buyer", apns);
    let [seller, buyer] = ["apns:seller", "apns:buyer"].map(|provider| {
        let mut phone = world.sandbox.apns.iphone();
        phone.provider = provider;
        world.register(1, phone)
    });

    world.db.run(r#"SELECT bp_notify(1, 'New order', options => '{"providers": ["apns:seller"]}')"#);
    world.send_due();

    assert_eq!((seller.fates(), buyer.fates()), (vec![Fate::Accepted], vec![]));
}

#[test]
fn an_endpoint_outside_the_allow_list_is_never_contacted_and_a_redirect_is_not_followed() {
    let world = World::default();
    let sandbox = &world.sandbox;
    world.set("providers.web-push.allowed_hosts", vec![sandbox.web_push.host()]);
    let outsider = world.register(1, sandbox.other_web_push.browser());
    let redirector = world.register(1, sandbox.web_push.browser());
    redirector.script([
        Reply::new(307, "").header("location", format!("{}/push/{}", sandbox.other_web_push.url(), outsider.name))
    ]);

    world.db.run("SELECT bp_notify(1, 'Hello')");
    world.send_due();

    assert_eq!(world.db.run(PUSHES), "failed|host_not_allowed\nfailed|redirected");
    assert_eq!(sandbox.other_web_push.requests().len(), 0);
    assert_eq!(world.db.run("SELECT count(disabled_at) FROM bp_device"), "0");
}

#[test]
fn no_log_level_and_no_stored_reply_shows_a_secret_or_a_token() {
    let world = World::default();
    let devices = world.register_each_kind(1);
    let sender = world.start(&["run", "--log", "trace"]);
    world.db.run("SELECT bp_notify(1, 'Hello')");
    let mut secrets = Vec::new();
    for device in &devices {
        let request = device.wait_for(1, Fate::Accepted);
        let credential = request.credential().to_owned();
        device.script([
            Reply::new(400, format!("cannot POST {} for {} as {credential}", request.path, device.name)),
            Reply::Reset,
        ]);
        secrets.extend([credential, device.name.clone()]);
    }
    notify_times(&world.db, "1", 2);
    world.db.until("SELECT count(error) FROM bp_delivery", "6");

    let written = sender.terminate().success().stderr
        + &world.db.run("SELECT d::text FROM bp_delivery d UNION ALL SELECT j::text FROM bp_job j");

    let url = world.unset("database_url");
    secrets.push(url.as_str().unwrap().split([':', '@']).nth(2).unwrap().to_owned());
    secrets.push(world.unset("providers.web-push.private_key").as_str().unwrap().to_owned());
    assert_has(&written, "cannot POST /3/device/[redacted]");
    assert_eq!(secrets.iter().find(|secret| written.contains(*secret)), None, "{written}");
}

#[test]
fn even_a_short_endpoint_is_kept_out_of_a_stored_reply() {
    let world = World::default();
    let mut browser = world.sandbox.web_push.browser();
    browser.token = browser.token.replace(&browser.name, "s3");
    world.register(1, browser);
    notify_times(&world.db, "1", 1);
    world.send_due();
    assert_eq!(
        world.db.run("SELECT response FROM bp_delivery WHERE channel = 'push'"),
        "404 no subscription at /[redacted]"
    );
}
