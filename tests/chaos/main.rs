//! `./dev chaos`: real senders and a real Postgres under faults, and then an audit of every notification.

mod audit;
mod callers;
mod outage;
mod relay;
mod storm;

use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use clap::Parser;

/// Sends notifications through faults, against local stand-ins for the push services, and checks each one.
#[derive(Parser)]
#[command(name = "./dev chaos", bin_name = "./dev chaos")]
struct Options {
    /// Chooses the faults, their order and their victims
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Each fault once over 15,000 notifications, and an outage with a backlog of 40,000
    #[arg(long)]
    short: bool,
    /// Only the outage, with the default retry schedule at its real length. It takes an hour
    #[arg(long, conflicts_with = "short")]
    long_outage: bool,
}

fn main() -> ExitCode {
    let Options { seed, short, long_outage } = Options::parse();
    let mut verdict = Verdict::default();
    if !long_outage {
        let (notifications, decks) = if short { (15_000, 1) } else { (200_000, 4) };
        storm::run(seed, notifications, decks, &mut verdict);
    }
    outage::run(if short { 40_000 } else { 100_000 }, if long_outage { 1 } else { 256 }, &mut verdict);
    if verdict.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

#[derive(Default)]
struct Verdict {
    failed: bool,
}

impl Verdict {
    fn check(&mut self, holds: bool, what: &str) {
        println!("{}  {what}", if holds { "ok  " } else { "FAIL" });
        self.failed |= !holds;
    }

    fn none(&mut self, what: &str, found: Vec<String>) {
        self.check(found.is_empty(), &format!("{what}: {}", found.len()));
        found.iter().take(5).for_each(|example| println!("        {example}"));
    }
}

/// Seconds since 1970, as Postgres counts them too.
fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// Waits until `left` is 0, or has not fallen for two minutes.
fn run_down(mut left: impl FnMut() -> usize) {
    let (mut least, mut fell_at) = (usize::MAX, Instant::now());
    while least > 0 && fell_at.elapsed() < Duration::from_secs(120) {
        std::thread::sleep(Duration::from_millis(200));
        let now_left = left();
        if now_left < least {
            (least, fell_at) = (now_left, Instant::now());
        }
    }
}
