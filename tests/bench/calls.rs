//! What a call costs its caller, with the workers running.

use std::process::Command;

use bellpush_tests::cluster::postgres_program;
use bellpush_tests::database::lit;
use bellpush_tests::process::Process;

use crate::figures::{Goal, Report, interleaved, median, spread};
use crate::rig::{Contender, Rig, Store};
use crate::usage::Cpu;
use crate::workload::{Service, message, payload};

const USERS: usize = 100_000;
const SERVICES: [Service; 2] = [Service::Apns, Service::Fcm];
const CONTENDERS: [Contender; 4] = [Contender::Bellpush, Contender::Tuned(1), Contender::Tuned(2), Contender::Delaying];

struct Run {
    rate: f64,
    /// The share of their pushes that had arrived when the callers stopped.
    kept_up: f64,
    /// For each call, until its pushes were recorded.
    cpu_micros: f64,
}

fn run(rig: &Rig, contender: Contender, template: &Store, clients: usize) -> Run {
    let store = template.copy();
    let call = match contender {
        Contender::Bellpush => format!("bp_notify(:user::integer, {})", message()),
        // The app already has the user's tokens, and the JSON: the peer is not charged for either.
        _ => format!(
            "graphile_worker.add_job('push', {})",
            lit(store.run(&format!("SELECT {}", payload(&rig.sink, &SERVICES, "1"))))
        ),
    };
    let script = rig.directory.path().join("call.sql");
    std::fs::write(&script, format!("\\set user random(1, {})\nSELECT {call};\n", rig.size(USERS))).unwrap();

    rig.sink.reset();
    let workers = rig.start_idle(contender, &store);
    let before = Cpu::so_far(rig, &workers);
    let mut pgbench = Command::new(postgres_program("pgbench"));
    pgbench.args(["--no-vacuum", "--protocol=prepared", "--random-seed=1", "--file"]).arg(script);
    pgbench.args([format!("--client={clients}"), format!("--time={}", rig.seconds(8).as_secs()), store.url()]);
    let output = Process::start(&mut pgbench).wait().success().stdout;
    let arrived = rig.sink.ledger().arrived;

    let figure = |after: &str| -> f64 {
        output.split_once(after).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let calls = figure("actually processed: ");
    let pushes = calls as usize * SERVICES.len();
    rig.finish(&store, pushes);
    let cpu = Cpu::so_far(rig, &workers).since(before);
    Run {
        rate: figure("tps = "),
        kept_up: arrived as f64 / pushes as f64,
        cpu_micros: (cpu.postgres + cpu.workers) / calls * 1e6,
    }
}

pub fn beside_add_job(rig: &Rig, report: &mut Report) {
    let [ours, theirs] = [Contender::Bellpush, Contender::Tuned(1)]
        .map(|it| rig.store(it, &SERVICES, 1..=rig.size(USERS)).into_template());
    for clients in [32, 1] {
        let runs = interleaved(rig, &CONTENDERS, |&contender| {
            run(rig, contender, if contender == Contender::Bellpush { &ours } else { &theirs }, clients)
        });
        for (contender, runs) in CONTENDERS.iter().zip(&runs) {
            report.detail(&format!(
                "{clients} calling, {}: {} calls/s, {:.2} ms each; {:.0}% of the pushes arrived meanwhile; CPU a call, with its pushes: {:.0} µs",
                contender.name(),
                spread(runs.iter().map(|run| run.rate)),
                median(runs.iter().map(|run| 1000.0 * clients as f64 / run.rate)),
                median(runs.iter().map(|run| 100.0 * run.kept_up)),
                median(runs.iter().map(|run| run.cpu_micros)),
            ));
        }
        let rate = |index: usize| median(runs[index].iter().map(|run| run.rate));
        let ratio = rate(0) / rate(1).max(rate(2));
        match clients {
            1 => report.row("bp_notify, one client, × add_job's latency", 1.0 / ratio, Goal::AtMost(0.9)),
            _ => report.row("bp_notify, 32 clients, × add_job's rate", ratio, Goal::AtLeast(1.6)),
        }
    }
}
