//! Starting, stopping, crashing, and losing the database.

use nix::sys::signal::Signal;

use crate::prelude::*;

fn cut_off(world: &World) {
    world.db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'bellpush'");
}

#[test]
fn sigterm_finishes_what_is_in_flight_and_gives_back_what_has_not_started() {
    let world = World::default();
    world.set("queue.shutdown_timeout", "1m");
    world.set("providers.apns.concurrency", 4);
    world.register(1, world.sandbox.apns.iphone()).always(Reply::Stall);
    notify_times(&world.db, "1", 20);
    let sender = world.sender();
    world.sandbox.apns.wait_for(4, Fate::Stalled);

    sender.signal(Signal::SIGTERM);
    world.db.until("SELECT due, in_flight FROM bp_status() WHERE provider = 'apns'", "16|4");
    world.sandbox.apns.recover();
    sender.wait().success();

    assert_eq!(world.db.run(PUSH_COUNTS), "queued|16\nsent|4");
    assert_eq!(world.db.run("SELECT count(*), sum(attempts) FROM bp_job WHERE run_at <= now()"), "16|0");
}

#[test]
fn sigterm_gives_back_a_send_that_outlasts_the_shutdown_timeout() {
    let world = World::default();
    world.set("queue.shutdown_timeout", "50ms");
    world.register(1, world.sandbox.apns.iphone()).always(Reply::Stall);
    notify_times(&world.db, "1", 1);
    let sender = world.sender();
    world.sandbox.apns.wait_for(1, Fate::Stalled);

    sender.terminate().success();

    assert_eq!(world.db.run("SELECT attempts, run_at <= now() FROM bp_job"), "0|t");
}

#[test]
fn a_claim_whose_sender_died_is_taken_after_the_visibility_timeout() {
    let world = World::default();
    world.set("queue.visibility_timeout", "4s");
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    notify_times(&world.db, "1", 1);
    let doomed = world.start(&["run"]);
    let first = phone.wait_for(1, Fate::Stalled);
    drop(doomed);
    let claim_ends = world.db.run("SELECT run_at FROM bp_job");

    let _sender = world.sender();

    world.db.until(&format!("SELECT sent_at >= '{claim_ends}' FROM bp_delivery WHERE channel = 'push'"), "t");
    assert_eq!(notification_id(&phone.wait_for(1, Fate::Accepted).payload), notification_id(&first.payload));
}

#[test]
fn a_frozen_senders_late_report_harms_nothing() {
    let world = World::default();
    world.set("queue.poll_interval", "1m");
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    notify_times(&world.db, "1", 1);
    let frozen = world.sender();
    phone.wait_for(1, Fate::Stalled);
    // Asleep, so that no claim of its own is on its way.
    crate::doorbell::until_asleep(&world);
    frozen.freeze();
    world.db.run(TIME_PASSES);
    world.send_due();
    let recorded = world.db.run("SELECT d::text FROM bp_delivery d WHERE status = 'sent'");

    world.sandbox.apns.recover();
    frozen.signal(Signal::SIGCONT);
    frozen.terminate().success();

    assert_eq!(world.db.run("SELECT d::text FROM bp_delivery d WHERE channel = 'push'"), recorded);
    assert_eq!((world.db.run(JOB_COUNT), phone.requests().len()), ("0".into(), 2));
}

#[test]
fn a_save_that_fails_is_repeated_without_the_send_and_nothing_is_claimed_meanwhile() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    world.db.run("REVOKE EXECUTE ON FUNCTION bellpush_private.record_results FROM bellpush_sender");
    let sender = world.sender();
    notify_times(&world.db, "1", 1);
    sender.wait_for_log("cannot save results, so not claiming");
    // A tick marks each poll interval that goes by.
    let ticks = "SELECT count(DISTINCT query_start) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%bp_tick()%' AND pid <> pg_backend_pid()";
    let next_tick = || world.db.until(&format!("{ticks} AND query_start > '{}'", world.db.run("SELECT now()")), "1");
    next_tick();

    world.db.run(TIME_PASSES);
    notify_times(&world.db, "1", 1);
    (0..2).for_each(|_| next_tick());
    assert_eq!(phone.requests().len(), 1);

    world.db.run("GRANT EXECUTE ON FUNCTION bellpush_private.record_results TO bellpush_sender");
    world.db.until(PUSH_COUNTS, "sent|2");
    assert_eq!(phone.requests().len(), 2);
}

#[test]
fn a_sender_outlasts_the_loss_of_its_database_and_listens_again() {
    let world = World::default();
    world.set("queue.poll_interval", "1m");
    let phone = world.register(1, world.sandbox.apns.iphone());
    phone.script([Reply::Stall]);
    let sender = world.sender();
    notify_times(&world.db, "1", 1);
    phone.wait_for(1, Fate::Stalled);

    world.db.run(&format!("ALTER DATABASE {} CONNECTION LIMIT 0", world.db.name));
    cut_off(&world);
    world.sandbox.apns.recover();
    sender.wait_for_log("cannot save results");
    world.db.run(&format!("ALTER DATABASE {} CONNECTION LIMIT -1", world.db.name));

    world.db.until(PUSH_COUNTS, "sent|1");
    sender.wait_for_log("recovered from: cannot LISTEN");
    notify_times(&world.db, "1", 1);
    world.db.until(PUSH_COUNTS, "sent|2");
    assert_eq!(phone.requests().len(), 2);
}

#[test]
fn run_waits_for_a_database_that_is_not_ready_and_stops_cleanly_meanwhile() {
    let world = World::default();
    world.db.run(&format!("ALTER DATABASE {} CONNECTION LIMIT 0", world.db.name));
    let [patient, stopped] = [(); 2].map(|()| world.start(&["run"]));
    patient.wait_for_log("waiting for the database");
    stopped.wait_for_log("waiting for the database");
    stopped.terminate().success();

    world.db.run(&format!("ALTER DATABASE {} CONNECTION LIMIT -1", world.db.name));
    patient.wait_for_log("listening for commits");
}

#[test]
fn a_sender_that_cannot_save_as_it_stops_says_so() {
    let world = World::default();
    world.register(1, world.sandbox.apns.iphone());
    world.db.run("REVOKE EXECUTE ON FUNCTION bellpush_private.record_results FROM bellpush_sender");
    notify_times(&world.db, "1", 1);
    let exit = world.bellpush(&["drain"]);
    assert_eq!(exit.code, Some(1));
    assert_has(&exit.stderr, "could not be saved");
}

#[test]
fn a_sender_starts_and_sends_beside_the_locks_of_pg_dump_and_a_callers_open_transaction() {
    let world = World::default();
    let phone = world.register(1, world.sandbox.apns.iphone());
    notify_times(&world.db, "1", 1);
    let tables = world.db.run(
        "SELECT string_agg(schemaname || '.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'bellpush_private'",
    );
    let other = world.db.session();
    other.run(&format!(
        "BEGIN; LOCK {tables} IN ACCESS SHARE MODE; SELECT bp_notify(1, 'Open'), bp_register_device(1, 'apns', '{}')",
        phone.token
    ));

    world.send_due();

    assert_eq!(world.db.run(PUSHES), "sent|");
}

#[test]
fn callers_who_register_cancel_and_replace_are_never_failed_by_senders() {
    let world = World::default();
    world.set("queue.poll_interval", "50ms");
    world.db.run("SELECT bp_define_retry_policy('default', 3, '{0}')");
    let phones: Vec<Device> = (0..12).map(|index| world.register(index / 2, world.sandbox.apns.iphone())).collect();
    phones.iter().step_by(3).for_each(|phone| phone.always(reason(410, "Unregistered")));
    phones[1].always(Reply::new(500, ""));
    let _senders = [world.sender(), world.sender()];

    std::thread::scope(|scope| {
        for (seed, caller) in (0..3).map(|seed| (seed, world.db.session())) {
            let phones = &phones;
            // Each caller has two users of its own, so only a sender could be in its way.
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed as u64);
                for _ in 0..60 {
                    caller.run("BEGIN");
                    for index in (0..4).map(|_| seed * 4 + random.usize(..4)).collect::<Vec<_>>() {
                        let (user, token) = (index / 2, &phones[index].token);
                        caller.run(&format!(
                            "SELECT bp_register_device({user}, 'apns', '{token}'),
                                    bp_notify({user}, 'Hi', cancel_key => 'k{index}', options => '{{\"replace\": {}}}')",
                            random.bool()
                        ));
                    }
                    caller.run("COMMIT");
                }
            });
        }
    });

    world.db.until("SELECT count(*) FROM bp_delivery WHERE status = 'queued'", "0");
    assert_eq!(world.db.run("SELECT count(*) FROM bp_notification"), "720");
}
