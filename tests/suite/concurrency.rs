//! How many requests a real sender has in flight. The stand-in holds its answers back, and the test lets them go in
//! rounds.

use crate::prelude::*;

/// Waits until the sender has claimed more than it may send at once.
fn until_more_are_claimed_than(world: &World, limit: usize) {
    world.db.until(&format!("SELECT count(*) > {limit} FROM bp_job WHERE claimed_at IS NOT NULL"), "t");
}

fn stalled(world: &World) -> usize {
    world.sandbox.apns.count(Fate::Stalled)
}

/// A backlog for one iPhone, to which APNs gives no answer until it is told to.
fn stalling_world(pushes: usize) -> World {
    let world = World::default();
    world.register(1, world.sandbox.apns.iphone());
    world.sandbox.apns.always(Reply::Stall);
    notify_times(&world.db, "1", pushes);
    world
}

#[test]
fn with_no_setting_more_go_at_once_to_a_service_that_is_slow_to_answer() {
    let world = stalling_world(1500);
    let _sender = world.sender();
    world.sandbox.apns.wait_for(200, Fate::Stalled);
    until_more_are_claimed_than(&world, 200);
    assert_eq!(stalled(&world), 200);

    // How far each round raises the limit depends on how much of the round's time the service took.
    world.sandbox.apns.answer_those_stalled();
    world.sandbox.apns.wait_for(201, Fate::Stalled);

    world.sandbox.apns.recover();
    world.db.until(PUSH_COUNTS, "sent|1500");
}

#[test]
fn a_limit_that_the_user_set_is_never_passed() {
    let world = stalling_world(300);
    world.set("providers.apns.concurrency", 20);
    let _sender = world.sender();
    for round in 1..=8 {
        world.sandbox.apns.wait_for(20, Fate::Stalled);
        world.db.until("SELECT count(*) FROM bp_delivery WHERE status = 'sent'", &(20 * (round - 1)).to_string());
        assert_eq!(stalled(&world), 20);
        world.sandbox.apns.answer_those_stalled();
        world.sandbox.apns.wait_for(20 * round, Fate::Accepted);
    }
}

#[test]
fn one_429_for_the_account_halves_the_requests_in_flight() {
    let world = World::default();
    world.set("providers.fcm.concurrency", 16);
    let (fcm, phone) = (&world.sandbox.fcm, world.register(1, world.sandbox.fcm.android()));
    phone.script([Reply::new(429, "").header("retry-after", 3600)]);
    phone.always(Reply::Stall);
    let _sender = world.sender();
    notify_times(&world.db, "1", 1);
    world.db.until(PUSHES, "queued|rate_limited");

    notify_times(&world.db, "1", 100);

    fcm.wait_for(8, Fate::Stalled);
    until_more_are_claimed_than(&world, 8);
    assert_eq!(fcm.count(Fate::Stalled), 8);
}

#[test]
fn a_server_that_speaks_http1_gets_as_many_connections_as_requests_even_if_it_closes_each() {
    let world = World::default();
    world.set("providers.web-push.concurrency", 10);
    let service = &world.sandbox.web_push;
    service.speak_only_http1();
    let browser = world.register(1, service.browser());
    browser.script(vec![Reply::new(201, "").header("connection", "close"); 30]);
    browser.always(Reply::Stall);
    notify_times(&world.db, "1", 60);
    let _sender = world.sender();

    service.wait_for(10, Fate::Stalled);
    service.recover();
    world
        .db
        .until("SELECT status, attempts, count(*) FROM bp_delivery WHERE channel = 'push' GROUP BY 1, 2", "sent|1|60");
}
