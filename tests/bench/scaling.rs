//! More senders, the two backends, and what a delivery costs Postgres.

use std::time::{Duration, Instant};

use bellpush_tests::PATIENCE;
use bellpush_tests::redis::Redis;

use crate::drain::{self, backlog, rate, run_with};
use crate::figures::{Goal, Report, interleaved};
use crate::latency;
use crate::rig::{Contender, Rig, Store};
use crate::usage::Cpu;
use crate::workload::{Service, message};

const BACKENDS: [(&str, bool); 2] = [("Postgres", false), ("BullMQ", true)];
/// To a service that takes 100 ms, these allow a sender 1,000 a second.
const SLOTS: i64 = 100;

pub fn fleet(rig: &Rig, report: &mut Report) {
    let entries = [1, 2, 4, 8].map(|senders| {
        let pushes = rig.size(5000) * senders;
        (senders, pushes, backlog(rig, Contender::Bellpush, Service::Apns, pushes).into_template())
    });
    let runs = interleaved(rig, &entries, |(senders, pushes, template)| {
        run_with(rig, template, *pushes, true, |store| rig.start_senders(*senders, store, Some(SLOTS), None))
    });
    for ((senders, ..), runs) in entries.iter().zip(&runs) {
        report.detail(&drain::describe(&format!("{senders} with {SLOTS} slots"), runs));
    }
    report.row("eight senders, × one", rate(&runs[3]) / rate(&runs[0]), Goal::AtLeast(6.0));
}

pub fn backends(rig: &Rig, report: &mut Report) {
    let (redis, pushes) = (Redis::default(), rig.size(100_000));
    let template = backlog(rig, Contender::Bellpush, Service::Apns, pushes).into_template();
    let runs = interleaved(rig, &BACKENDS, |(_, is_bullmq)| {
        redis.run("FLUSHALL");
        run_with(rig, &template, pushes, false, |store| rig.start_senders(1, store, None, is_bullmq.then_some(&redis)))
    });
    BACKENDS
        .iter()
        .zip(&runs)
        .for_each(|((name, _), runs)| report.detail(&drain::describe(&format!("a drain on {name}"), runs)));

    redis.run("FLUSHALL");
    let entries = BACKENDS.map(|(name, is_bullmq)| {
        let store = rig.store(Contender::Bellpush, &[Service::Apns], 1..=1);
        let sender = rig.start_senders(1, &store, None, is_bullmq.then_some(&redis));
        sender[0].wait_for_log("listening for commits");
        (name, sender, store)
    });
    rig.sink.reset();
    let (arrivals, call) = (rig.sink.watch(1), format!("bp_notify(1, {})", message()));
    let at_once = |store: &Store| -> Vec<f64> {
        (0..rig.size(100)).map(|_| latency::time(store, &call, &arrivals, Duration::from_millis(50))).collect()
    };
    let scheduled = |store: &Store| -> Vec<f64> {
        let one = |_| {
            let wait = Duration::from_millis(fastrand::u64(200..1200));
            let due_at = Instant::now() + wait;
            store.run(&format!("SELECT bp_notify(1, {}, send_at => now() + '{} ms')", message(), wait.as_millis()));
            (arrivals.recv_timeout(PATIENCE).unwrap() - due_at).as_secs_f64() * 1000.0
        };
        (0..rig.size(20)).map(one).collect()
    };
    entries.iter().for_each(|(.., store)| drop(at_once(store)));
    for (what, sample) in
        [("commit to arrival", &at_once as &dyn Fn(&Store) -> Vec<f64>), ("send_at to arrival", &scheduled)]
    {
        let times = interleaved(rig, &entries, |(.., store)| sample(store));
        for ((name, ..), times) in entries.iter().zip(times) {
            report.detail(&latency::describe(&format!("{what} on {name}"), &times.concat()));
        }
    }
    redis.run("CONFIG SET hz 100");
    let times = interleaved(rig, &entries[1..], |(.., store)| scheduled(store));
    report.detail(&latency::describe("the same with Redis at hz 100", &times[0].concat()));
}

/// From the call to the recorded outcome, for a notification with an inbox item and one push.
pub fn cost(rig: &Rig, report: &mut Report) {
    let (redis, users) = (Redis::default(), rig.size(100_000));
    let template = rig.store(Contender::Bellpush, &[Service::Apns], 1..=users).into_template();
    for (name, pushes, is_bullmq) in
        [("bp_notify_many", users, false), ("bp_notify", users / 10, false), ("bp_notify on BullMQ", users / 10, true)]
    {
        let store = template.copy();
        let sender = rig.start_senders(1, &store, None, is_bullmq.then_some(&redis));
        sender[0].wait_for_log("listening for commits");
        rig.sink.reset();
        let memory = || {
            redis
                .run("INFO memory")
                .lines()
                .find_map(|line| line.strip_prefix("used_memory:")?.trim().parse::<f64>().ok())
                .unwrap()
        };
        let (before, position, bytes) = (Cpu::so_far(rig, &sender), store.run("SELECT pg_current_wal_lsn()"), memory());
        match pushes == users {
            true => store.enqueue(Contender::Bellpush, Service::Apns, pushes),
            false => (1..=pushes).for_each(|user| drop(store.run(&format!("SELECT bp_notify({user}, {})", message())))),
        }
        rig.finish(&store, pushes);
        store.run("VACUUM");
        let (cpu, million) = (Cpu::so_far(rig, &sender).since(before), 1e6 / pushes as f64);
        let wal = store.number(&format!("SELECT pg_current_wal_lsn() - '{position}'"));
        report.detail(&format!(
            "a million by {name}: Postgres {:.0} s of CPU, the sender {:.0} s; {:.1} GB of WAL; {:.0} MB in Redis",
            cpu.postgres * million,
            cpu.workers * million,
            wal * million / 1e9,
            if is_bullmq { (memory() - bytes) * million / 1e6 } else { 0.0 },
        ));
    }
}
