//! How fast a backlog goes out.

use std::time::{Duration, Instant};

use bellpush_tests::process::Process;

use crate::figures::{Goal, Report, interleaved, median, spread};
use crate::limits;
use crate::rig::{Contender, Rig, Store};
use crate::usage::{Cpu, peak_megabytes};
use crate::workload::Service;

const BACKLOG: usize = 100_000;
/// The plain recipe would take minutes over the whole backlog.
const PLAIN_BACKLOG: usize = 4_000;

pub struct Run {
    rate: f64,
    /// For the pushes that were timed.
    cpu: Cpu,
    timed: f64,
    /// The first worker's peak, as the timing starts and as it ends.
    megabytes: [f64; 2],
}

/// Drains a copy of `template`. The first fifth is not timed, so that Node's compiler has warmed up. The
/// clock stops when every outcome is recorded.
fn run(rig: &Rig, contender: Contender, template: &Store, pushes: usize, distant: bool) -> Run {
    run_with(rig, template, pushes, distant, |store| rig.start(contender, store))
}

pub fn run_with(
    rig: &Rig,
    template: &Store,
    pushes: usize,
    distant: bool,
    start: impl FnOnce(&Store) -> Vec<Process>,
) -> Run {
    let store = template.copy();
    rig.sink.reset();
    rig.sink.ledger().delay = Duration::from_millis(if distant { 100 } else { 0 });
    let workers = start(&store);

    rig.wait_for_arrivals(pushes / 5, || {});
    let (before, early_megabytes) = (Cpu::so_far(rig, &workers), peak_megabytes(&workers[0]));
    let (timed, started_at) = ((pushes - rig.sink.ledger().arrived) as f64, Instant::now());
    rig.wait_for_arrivals(pushes, || {});
    let cpu = Cpu::so_far(rig, &workers).since(before);
    let rate = timed / (rig.finish(&store, pushes) - started_at).as_secs_f64();
    assert_eq!(rig.sink.ledger().devices, pushes, "some devices got nothing");
    Run { rate, cpu, timed, megabytes: [early_megabytes, peak_megabytes(&workers[0])] }
}

pub fn backlog(rig: &Rig, contender: Contender, service: Service, pushes: usize) -> Store<'_> {
    let store = rig.store(contender, &[service], 1..=pushes);
    store.enqueue(contender, service, pushes);
    store
}

pub fn rate(runs: &[Run]) -> f64 {
    median(runs.iter().map(|run| run.rate))
}

pub fn describe(name: &str, runs: &[Run]) -> String {
    let each = |part: fn(&Cpu) -> f64| median(runs.iter().map(|run| part(&run.cpu) / run.timed * 1e6));
    format!(
        "{name}: {}/s; CPU a push: Postgres {:.0} µs, workers {:.0} µs, sink {:.0} µs; a worker's peak {:.0} MB",
        spread(runs.iter().map(|run| run.rate)),
        each(|cpu| cpu.postgres),
        each(|cpu| cpu.workers),
        each(|cpu| cpu.sink),
        median(runs.iter().map(|run| run.megabytes[1])),
    )
}

pub fn beside_the_peer(rig: &Rig, report: &mut Report, service: Service) {
    let (pushes, few) =
        (rig.size(if service == Service::WebPush { BACKLOG / 2 } else { BACKLOG }), rig.size(PLAIN_BACKLOG));
    let [ours, theirs, plain] = [(Contender::Bellpush, pushes), (Contender::Tuned(1), pushes), (Contender::Plain, few)]
        .map(|(contender, pushes)| backlog(rig, contender, service, pushes).into_template());
    let entries = [
        (Contender::Bellpush, &ours, pushes),
        (Contender::Tuned(1), &theirs, pushes),
        (Contender::Tuned(2), &theirs, pushes),
        (Contender::Plain, &plain, few),
    ];
    let (mut sql_alone, mut exchange_alone) = (Vec::new(), Vec::new());
    let runs = interleaved(rig, &entries, |&(contender, template, pushes)| {
        if contender == Contender::Bellpush {
            sql_alone.push(limits::sql_alone(&template.copy(), service, pushes));
            exchange_alone.extend((service == Service::WebPush).then(limits::key_exchange_alone));
        }
        run(rig, contender, template, pushes, false)
    });

    entries.iter().zip(&runs).for_each(|((contender, ..), runs)| report.detail(&describe(&contender.name(), runs)));
    let (ours, tuned) = (rate(&runs[0]), rate(&runs[1]).max(rate(&runs[2])));
    for (limit, rates) in [("the SQL", sql_alone), ("the key exchange", exchange_alone)] {
        if !rates.is_empty() {
            let share = 100.0 * ours / median(rates.iter().copied());
            report.detail(&format!("{limit} alone: {}/s, of which Bellpush reaches {share:.0}%", spread(rates)));
        }
    }
    let goal = Goal::AtLeast(if service == Service::WebPush { 3.0 } else { 2.2 });
    report.row(&format!("{} drain, × the tuned peer", service.name()), ours / tuned, goal);
    let postgres = |runs: &[Run]| median(runs.iter().map(|run| run.cpu.postgres / run.timed));
    let faster_peer = &runs[if rate(&runs[1]) > rate(&runs[2]) { 1 } else { 2 }];
    let name = format!("{} drain, Postgres's CPU a push, × the tuned peer's", service.name());
    report.row(&name, postgres(&runs[0]) / postgres(faster_peer), Goal::AtMost(1.3));
    let megabytes = median(runs[0].iter().map(|run| run.megabytes[1]));
    report.row(&format!("{} drain, the sender's peak, MB", service.name()), megabytes, Goal::AtMost(64.0));
    report.drains.push((service.name(), [ours, tuned, rate(&runs[3])]));
}

pub fn to_distant_services(rig: &Rig, report: &mut Report) {
    let pushes = rig.size(2 * BACKLOG);
    let template = backlog(rig, Contender::Bellpush, Service::Apns, pushes).into_template();
    let runs = interleaved(rig, &[false, true], |&distant| run(rig, Contender::Bellpush, &template, pushes, distant));
    report.detail(&describe("no delay", &runs[0]));
    report.detail(&describe("100 ms", &runs[1]));
    report.row("services that take 100 ms, × the no-delay rate", rate(&runs[1]) / rate(&runs[0]), Goal::AtLeast(0.8));
}

/// Gives each user `each` notifications that went out long ago, with an inbox item and a sent push.
pub fn add_history(store: &Store, each: usize) {
    store.run(&format!(
        "WITH n AS (
            INSERT INTO bellpush_private.bp_notification (created_at, due_at, ttl, bytes, user_id, type, channels, priority, title, body, url, data, options)
            SELECT now(), now(), '28 days', 100, v.user_id, 'default', '{{inApp,push}}', 'normal', {}, '{{}}'
            FROM generate_series(1, {each}) round, LATERAL (SELECT user_id FROM bp_device WHERE round > 0) v
            RETURNING id, user_id
        ), item AS (
            INSERT INTO bellpush_private.inbox_item (notification_id, position, created_at, user_id, type) SELECT id, id, now(), user_id, 'default' FROM n
        )
        INSERT INTO bp_delivery (notification_id, created_at, finished_at, sent_at, channel, provider, status, message_id)
        SELECT n.id, now(), now(), now(), d.*
        FROM n, (VALUES ('inApp', NULL, 'delivered', NULL), ('push', 'apns', 'sent', gen_random_uuid()::text)) d",
        crate::workload::message()
    ));
}

pub fn at_ten_times_the_size(rig: &Rig, report: &mut Report) {
    let entries = [rig.size(BACKLOG), rig.size(10 * BACKLOG)].map(|pushes| {
        let store = rig.store(Contender::Bellpush, &[Service::Apns], 1..=pushes);
        add_history(&store, 5);
        store.enqueue(Contender::Bellpush, Service::Apns, pushes);
        (store.into_template(), pushes)
    });
    let runs = interleaved(rig, &entries, |(template, pushes)| run(rig, Contender::Bellpush, template, *pushes, false));
    for ((_, pushes), runs) in entries.iter().zip(&runs) {
        report.detail(&describe(&format!("{pushes} queued, {} in the history", 5 * pushes), runs));
    }
    let [early, late] = [0, 1].map(|moment| median(runs[1].iter().map(|run| run.megabytes[moment])));
    report.row("ten times the backlog and history, × the rate", rate(&runs[1]) / rate(&runs[0]), Goal::AtLeast(0.8));
    report.row("the sender's peak there, MB", late, Goal::AtMost(64.0));
    report.row("that peak, × its peak a fifth of the way in", late / early, Goal::AtMost(1.1));
}

/// Bellpush's rate at its best, for a measure that runs at a share of it.
pub fn peak_rate(rig: &Rig) -> f64 {
    let pushes = rig.size(BACKLOG);
    let template = backlog(rig, Contender::Bellpush, Service::Apns, pushes).into_template();
    rate(&interleaved(rig, &[()], |()| run(rig, Contender::Bellpush, &template, pushes, false))[0])
}
