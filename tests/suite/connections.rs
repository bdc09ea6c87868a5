//! TLS and HTTP/2 towards the services.

use std::collections::HashSet;

use bellpush_tests::sandbox::Request;

use crate::prelude::*;

const FIRST_TRY: &str = "SELECT status, attempts, count(*) FROM bp_delivery WHERE channel = 'push' GROUP BY 1, 2";

fn distinct<T: Eq + std::hash::Hash>(requests: &[Request], key: impl Fn(&Request) -> T) -> usize {
    requests.iter().map(key).collect::<HashSet<_>>().len()
}

#[test]
fn more_sends_than_a_connection_has_streams_open_more_connections() {
    let world = World::default();
    world.set("providers.fcm.concurrency", 250);
    world.register(1, world.sandbox.fcm.android()).always(Reply::Stall);
    notify_times(&world.db, "1", 300);
    let _sender = world.sender();

    world.sandbox.fcm.wait_for(250, Fate::Stalled);
    assert_eq!(distinct(&world.sandbox.fcm.requests(), |request| request.connection), 3);
    world.sandbox.fcm.recover();
    world.db.until(FIRST_TRY, "sent|1|300");
}

#[test]
fn a_low_stream_limit_is_obeyed_and_a_refused_stream_is_sent_again_at_once() {
    let world = World::default();
    world.sandbox.apns.limit_streams(1);
    world.register(1, world.sandbox.apns.iphone()).script([Reply::RefuseStream]);
    notify_times(&world.db, "1", 100);
    world.drain();
    assert_eq!(world.db.run(FIRST_TRY), "sent|1|100");
}

#[test]
fn the_first_request_on_a_connection_goes_alone() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    notify_times(&world.db, "1", 10);
    let start = std::time::Instant::now();
    let _sender = world.sender();

    // The others wait out its head start, and no longer.
    phone.wait_for(9, Fate::Accepted);
    assert!((phone.requests()[1].at - start).as_secs() >= 1);
}

#[test]
fn all_sends_share_one_jwt_or_access_token() {
    let world = World::default();
    let sandbox = &world.sandbox;
    let devices =
        [sandbox.web_push.browser(), sandbox.other_web_push.browser(), sandbox.apns.iphone(), sandbox.fcm.android()]
            .map(|device| world.register(1, device));
    notify_times(&world.db, "1", 150);
    world.drain();

    assert_eq!(world.db.run(FIRST_TRY), "sent|1|600");
    for device in &devices {
        assert_eq!(distinct(&device.requests(), |request| request.header("authorization").to_owned()), 1);
    }
    assert_eq!(sandbox.fcm.oauth().requests().len(), 1);
    assert_eq!(
        distinct(&devices[0].requests(), |request| request.body[21..86].to_vec()),
        150,
        "each message has its own key"
    );
}

#[test]
fn goaway_costs_no_attempt() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    let _sender = world.sender();
    notify_times(&world.db, "1", 1);
    phone.wait_for(1, Fate::Stalled);

    world.sandbox.apns.go_away();
    world.sandbox.apns.recover();
    world.sandbox.apns.ledger.wait_until("the connection to close", |ledger| ledger.closed_connections == 1);
    notify_times(&world.db, "1", 20);

    world.db.until(FIRST_TRY, "sent|1|21");
}

#[test]
fn sends_that_outlive_their_connection_share_the_next_one() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    let _sender = world.sender();
    for closed in 1..=3 {
        notify_times(&world.db, "1", 60);
        world.db.until(FIRST_TRY, &format!("sent|1|{}", 60 * closed));
        world.sandbox.apns.go_away();
        world.sandbox.apns.ledger.wait_until("the connection to close", |ledger| ledger.closed_connections >= closed);
    }

    // Connections are numbered as they are accepted, used or not.
    assert_eq!(phone.requests().iter().map(|request| request.connection).max(), Some(2));
}

#[test]
fn a_ping_finds_an_idle_connection_dead_before_a_push_does() {
    let world = World::default();
    world.set("providers.apns.timeout", "700ms");
    world.set("queue.poll_interval", "100ms");
    let phone = world.register(1, world.sandbox.apns.iphone());
    world.db.run("SELECT bp_define_retry_policy('default', 9, '{0}')");
    let _sender = world.sender();
    notify_times(&world.db, "1", 1);
    world.db.until(PUSHES, "sent|");
    let connection = phone.requests().last().unwrap().connection;

    world.sandbox.apns.freeze_connections();
    world.sandbox.apns.ledger.wait_until("the sender to hang up", |ledger| ledger.closed_connections > connection);

    notify_times(&world.db, "1", 1);
    world.db.until(PUSH_COUNTS, "sent|2");
    assert!(phone.requests().last().unwrap().connection > connection);
}

#[test]
fn a_web_push_host_may_speak_only_http1() {
    let world = World::default();
    world.sandbox.web_push.speak_only_http1();
    let browser = world.register(1, world.sandbox.web_push.browser());
    notify_times(&world.db, "1", 20);
    world.drain();
    assert_eq!((world.db.run(FIRST_TRY), browser.requests()[0].is_http2), ("sent|1|20".into(), false));
}

#[test]
fn an_untrusted_certificate_gets_no_request_and_is_retried() {
    let world = World::default();
    world.unset("providers.apns.ca_file");
    world.register(1, world.sandbox.apns.iphone());
    notify_times(&world.db, "1", 1);
    world.drain();

    assert_eq!((world.db.run(PUSHES), world.sandbox.apns.requests().len()), ("queued|network_error".into(), 0));
    assert_has(&world.db.run("SELECT last_error FROM bp_job"), "certificate");
}
