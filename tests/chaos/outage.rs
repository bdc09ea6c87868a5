//! A service that is down for longer than the whole retry schedule, with a backlog waiting for it.

use std::collections::HashSet;
use std::time::Duration;

use bellpush_tests::cluster::Cluster;
use bellpush_tests::sandbox::{Fate, Reply};
use bellpush_tests::world::World;

use crate::{Verdict, run_down};

const USERS: usize = 1000;

/// The default schedule runs `speed` times as fast. The breaker's waits stay as they are.
pub fn run(backlog: usize, speed: u32, verdict: &mut Verdict) {
    let cluster = Cluster::started();
    let db = cluster.install();
    let url = db.url_for("bellpush_sender");
    let world = World::around(db, &url);
    let (db, apns) = (&world.db, &world.sandbox.apns);
    (0..USERS).for_each(|user| drop(world.register(user, apns.iphone())));
    for _ in 0..backlog / USERS {
        db.run(&format!(
            "SELECT bp_notify_many(ARRAY(SELECT generate_series(0, {USERS} - 1)), 'Sale', channels => '{{push}}')"
        ));
    }
    db.run(&format!(
        "SELECT bp_define_retry_policy(name, max_attempts, ARRAY(SELECT unnest(backoff) / {speed}), jitter) FROM bp_retry_policy WHERE name = 'default'"
    ));
    let schedule = db.number(
        "SELECT extract(epoch FROM sum(wait) * (1 + min(jitter))) FROM bp_retry_policy, unnest(backoff[:max_attempts - 1]) wait WHERE name = 'default'",
    );
    let outage = Duration::from_secs_f64(schedule + 20.0);
    println!(
        "A backlog of {backlog}, 3 senders, and 503 for {outage:.0?}, against a retry schedule of at most {schedule:.0}s"
    );

    apns.always(Reply::new(503, r#"{"reason": "ServiceUnavailable"}"#));
    let _senders = [(); 3].map(|()| world.sender());
    std::thread::sleep(outage);
    apns.resume();
    let count = |rows: &str| db.number(&format!("SELECT count(*) FROM {rows}")) as usize;
    run_down(|| count("bp_job WHERE provider = 'apns' AND status = 'pending'"));

    let ledger = apns.ledger.get();
    let accepted = ledger.requests.iter().filter(|request| request.fate == Fate::Accepted);
    let arrived = accepted.map(|request| request.payload["notificationId"].as_str()).collect::<HashSet<_>>().len();
    let (dead, sent) = (count("bp_job WHERE status = 'dead'"), count("bp_delivery WHERE status = 'sent'"));
    println!("      {} attempts were spent on the outage", ledger.count(Fate::Refused(503)));
    verdict.check(dead * 100 < backlog, &format!("dead-lettered, which must be under 1%: {dead}"));
    verdict.check(
        sent + dead == backlog && arrived == sent,
        &format!("recorded as sent after it: {sent}, of which {arrived} arrived"),
    );
}
