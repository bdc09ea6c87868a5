//! From a commit to its push's arrival.

use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bellpush_tests::PATIENCE;
use bellpush_tests::database::{Session, lit};

use crate::figures::{Goal, Report, interleaved, median, percentile, spread};
use crate::rig::{Contender, Rig, Store};
use crate::workload::{Service, message, payload};

/// The user whose pushes are timed.
const USER: usize = 1;

/// Milliseconds from just before COMMIT is sent. Then it waits out a gap, so that calls start `mean_gap` apart on average.
pub fn time(caller: &Session, call: &str, arrivals: &Receiver<Instant>, mean_gap: Duration) -> f64 {
    // Uneven, or the calls could fall into step with a worker's polling.
    let next_at = Instant::now() + mean_gap.mul_f64(0.5 + fastrand::f64());
    caller.run(&format!("BEGIN; SELECT {call}"));
    let committed_at = Instant::now();
    caller.run("COMMIT");
    let took = arrivals.recv_timeout(PATIENCE).expect("a push did not arrive") - committed_at;
    sleep(next_at.saturating_duration_since(Instant::now()));
    took.as_secs_f64() * 1000.0
}

pub fn describe(name: &str, times: &[f64]) -> String {
    let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| percentile(times.iter().copied(), share));
    format!("{name}: p50 {p50:.2} ms, p99 {p99:.2} ms, at most {most:.2} ms, of {}", times.len())
}

pub fn beside_the_peer(rig: &Rig, report: &mut Report) {
    // A second process only adds a second claim for each job.
    let entries = [Contender::Bellpush, Contender::Tuned(1)].map(|contender| {
        let store = rig.store(contender, &[Service::Apns], USER..=USER);
        let call = match contender {
            Contender::Bellpush => format!("bp_notify({USER}, {})", message()),
            _ => {
                let job = store.run(&format!("SELECT {}", payload(&rig.sink, &[Service::Apns], &USER.to_string())));
                format!("graphile_worker.add_job('push', {})", lit(job))
            }
        };
        (rig.start_idle(contender, &store), store, call)
    });
    rig.sink.reset();
    let arrivals = rig.sink.watch(USER);
    let sample = |(_, store, call): &(_, Store, String), count: usize, gap: u64| -> Vec<f64> {
        (0..rig.size(count)).map(|_| time(store, call, &arrivals, Duration::from_millis(gap))).collect()
    };
    // Until connections are open, plans cached and Node's compiler warm.
    entries.iter().for_each(|entry| drop(sample(entry, 1000, 2)));

    for (load, count, gap) in [("idle", 70, 300), ("at 100/s", 500, 10)] {
        let times: Vec<Vec<f64>> =
            interleaved(rig, &entries, |entry| sample(entry, count, gap)).iter().map(|runs| runs.concat()).collect();
        report.detail(&describe(&format!("{load}, Bellpush"), &times[0]));
        report.detail(&describe(&format!("{load}, tuned peer"), &times[1]));
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let [ours, theirs] = [0, 1].map(|index| percentile(times[index].iter().copied(), share));
            report.row(&format!("commit to arrival, {load}, {name}, × the peer's"), ours / theirs, Goal::AtMost(1.0));
        }
    }
}

/// Returns the seconds until a broadcast's last push is recorded, and the milliseconds that each high push took
/// meanwhile.
fn broadcast(rig: &Rig, contender: Contender, template: &Store, audience: usize) -> (f64, Vec<f64>) {
    let store = template.copy();
    rig.sink.reset();
    let (arrivals, _sender) = (rig.sink.watch(USER), rig.start_idle(contender, &store));

    let (call, started_at) = (format!("bp_notify({USER}, {}, priority => 'high')", message()), Instant::now());
    store.run(&format!("SELECT bp_broadcast('news', {})", message()));
    let mut times = Vec::new();
    while times.is_empty() || rig.sink.ledger().devices <= audience {
        assert!(started_at.elapsed() < Duration::from_secs(1800), "the broadcast did not end");
        times.push(time(&store, &call, &arrivals, Duration::from_millis(100)));
    }
    ((rig.finish(&store, audience + times.len()) - started_at).as_secs_f64(), times)
}

pub fn during_a_broadcast(rig: &Rig, report: &mut Report) {
    let audience = rig.size(1_000_000);
    let entries = [Contender::Bellpush, Contender::LastRelease].map(|contender| {
        let store = rig.store(contender, &[Service::Apns], USER..=USER + audience);
        store.run(&format!(
            "INSERT INTO bp_subscription SELECT 'news', user_id FROM bp_device WHERE user_id <> '{USER}'"
        ));
        (contender, store.into_template())
    });
    let runs = interleaved(rig, &entries, |(contender, template)| broadcast(rig, *contender, template, audience));

    let seconds = |index: usize| runs[index].iter().map(|(seconds, _)| *seconds);
    let times = |index: usize| runs[index].iter().flat_map(|(_, times)| times.clone()).collect::<Vec<_>>();
    for (index, (contender, _)) in entries.iter().enumerate() {
        let name = contender.name();
        report.detail(&format!("{name}: {audience} users in {} s, fan-out included", spread(seconds(index))));
        report.detail(&describe("high pushes meanwhile", &times(index)));
    }
    report.row("a broadcast, × the last release's time", median(seconds(0)) / median(seconds(1)), Goal::AtMost(0.75));
    report.row("a high push during a broadcast, p99, ms", percentile(times(0), 0.99), Goal::AtMost(250.0));
}
