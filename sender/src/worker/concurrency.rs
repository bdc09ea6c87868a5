//! Decides how many requests may be in flight to one host.
//!
//! To keep up a rate, that must be the rate times the service's delay. So the limit follows the product of the two,
//! with some to spare, which lets the rate rise until something else holds it back. Refusals and failures halve it.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::Concurrency;
use crate::model::{Outcome, ServiceHealth, Verdict};

/// The limit is this many times what the present rate needs.
const SPARE: f64 = 1.5;
/// The limit is halved when more than one in so many requests fail. Fewer are taken for the recipients' own trouble.
const TOLERATED_ONE_IN: usize = 20;
/// It is never halved below this fraction of the usual limit. A service that is down is the circuit breaker's matter.
const LEAST_FRACTION: usize = 8;
/// For this long after it was halved, the limit grows by at most one part in `CAUTIOUS_STEP` a round.
const CAUTIOUS_FOR: Duration = Duration::from_secs(60);
const CAUTIOUS_STEP: usize = 16;
/// After this long with nothing to send, what was learned of the service is too old to justify more than the usual
/// limit.
const STALE_AFTER: Duration = Duration::from_secs(5);

pub struct AdaptiveLimit {
    bounds: Concurrency,
    limit: usize,
    /// The service's own delay. Requests that wait behind each other, here or there, take longer than that, and must
    /// not raise the limit. So it is measured afresh only while the limit is no more than usual, and above that only
    /// falls.
    delay: Duration,
    round: Round,
    halved_at: Option<Instant>,
    answered_at: Instant,
}

/// The answers since the limit was last set. A round ends when there have been as many as the limit.
struct Round {
    started_at: Instant,
    answers: usize,
    failures: usize,
    accepted: u32,
    /// The time that those accepted took, together.
    took: Duration,
}

impl Round {
    fn starting(now: Instant) -> Self {
        Self { started_at: now, answers: 0, failures: 0, accepted: 0, took: Duration::ZERO }
    }
}

impl AdaptiveLimit {
    pub fn new(bounds: Concurrency, now: Instant) -> Self {
        Self {
            bounds,
            limit: bounds.usual,
            delay: Duration::ZERO,
            round: Round::starting(now),
            halved_at: None,
            answered_at: now,
        }
    }

    pub fn get(&self) -> usize {
        self.limit
    }

    /// Tells it that the host has nothing in flight or waiting.
    pub fn note_idle(&mut self, now: Instant) {
        if now - self.answered_at > STALE_AFTER {
            self.limit = self.limit.min(self.bounds.usual);
            self.round = Round::starting(now);
        }
    }

    /// Learns from a request that began at `started_at`, and has just ended.
    pub fn record(&mut self, outcome: &Outcome, started_at: Instant, now: Instant) {
        self.answered_at = now;
        // A request from before the last halving says nothing about the limit since.
        if self.halved_at.is_some_and(|halved_at| started_at < halved_at) {
            return;
        }
        let has_failed = outcome.health == ServiceHealth::Down;
        self.round.answers += 1;
        self.round.failures += usize::from(has_failed);
        if outcome.verdict == Verdict::Sent {
            self.round.accepted += 1;
            self.round.took += now - started_at;
        }

        if has_failed && outcome.error == Some("rate_limited") || self.round.failures * TOLERATED_ONE_IN > self.limit {
            self.limit = (self.limit / 2).max(self.bounds.usual.div_ceil(LEAST_FRACTION));
            self.halved_at = Some(now);
        } else if self.round.answers >= self.limit {
            self.follow_the_rate(now);
        } else {
            return;
        }
        self.round = Round::starting(now);
    }

    fn follow_the_rate(&mut self, now: Instant) {
        let Some(delay) = self.round.took.checked_div(self.round.accepted) else { return };
        self.delay = if self.limit <= self.bounds.usual { delay } else { self.delay.min(delay) };
        // The answers of a round can all come at once, though it must have taken a whole delay to get them.
        let rate = self.round.answers as f64 / (now - self.round.started_at).max(delay).as_secs_f64();
        let wanted = ((rate * self.delay.as_secs_f64() * SPARE) as usize).clamp(self.bounds.usual, self.bounds.most);
        let is_cautious = self.halved_at.is_some_and(|halved_at| now - halved_at < CAUTIOUS_FOR);
        self.limit = if is_cautious { wanted.min(self.limit + self.limit.div_ceil(CAUTIOUS_STEP)) } else { wanted };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUSH: Concurrency = Concurrency { usual: 200, most: 4000 };
    const DISTANT: Duration = Duration::from_millis(100);

    fn sent() -> Outcome {
        Outcome { health: ServiceHealth::Up, ..Outcome::new(Verdict::Sent, None, None) }
    }

    struct Simulation {
        limit: AdaptiveLimit,
        now: Instant,
    }

    impl Simulation {
        fn new(bounds: Concurrency) -> Self {
            Self { limit: AdaptiveLimit::new(bounds, Instant::now()), now: Instant::now() }
        }

        /// Sends as many as the limit, so many times, to a service that takes `delay` and answers at most
        /// `most_a_second`. `answer` is given a request's number among those in flight. Returns the limit after each
        /// time.
        fn run(
            &mut self,
            times: usize,
            delay: Duration,
            most_a_second: f64,
            answer: impl Fn(usize) -> Outcome,
        ) -> Vec<usize> {
            let once = |_| {
                let (in_flight, started_at) = (self.limit.get(), self.now);
                self.now += delay.max(Duration::from_secs_f64(in_flight as f64 / most_a_second));
                (0..in_flight).for_each(|number| self.limit.record(&answer(number), started_at, self.now));
                self.limit.get()
            };
            (0..times).map(once).collect()
        }
    }

    #[test]
    fn it_settles_at_what_the_delay_needs_and_within_its_bounds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let (delay, rate) = (Duration::from_millis(random.u64(1..400)), f64::from(random.u32(100..30_000)));
            let limits = Simulation::new(PUSH).run(40, delay, rate, |_| sent());

            let needed = (rate * delay.as_secs_f64()).max(200.0);
            let (least, most) = (needed.min(4000.0) as usize, (needed * SPARE).min(4000.0) as usize + 1);
            assert!(limits[10..].iter().all(|limit| (least..=most).contains(limit)), "{delay:?}, {rate}: {limits:?}");
        }
    }

    #[test]
    fn it_never_passes_a_limit_that_was_set() {
        assert_eq!(Simulation::new(Concurrency::at_most(30)).run(20, DISTANT, 1e6, |_| sent()), [30; 20]);
    }

    #[test]
    fn it_rises_again_when_the_service_has_moved_further_away() {
        let mut simulation = Simulation::new(PUSH);
        simulation.run(20, DISTANT, 5000.0, |_| sent());
        let limits = simulation.run(30, 3 * DISTANT, 5000.0, |_| sent());
        assert!(limits[29] >= 1500, "{limits:?}");
    }

    #[test]
    fn it_stays_near_what_a_service_takes_before_it_answers_429() {
        let answer = |number| if number < 1000 { sent() } else { Outcome::down("rate_limited", "429") };
        let limits = Simulation::new(PUSH).run(200, DISTANT, 1e6, answer);

        let (sent, refused): (usize, usize) =
            (limits.iter().sum(), limits.iter().map(|limit| limit.saturating_sub(1000)).sum());
        assert!(refused * 100 < sent && sent > 200 * 600, "{refused} of {sent} were refused");
    }

    #[test]
    fn many_failures_halve_it_down_to_an_eighth_and_a_few_do_not() {
        let failing =
            |one_in| move |number| if number % one_in == 0 { Outcome::down("unavailable", "503") } else { sent() };
        let mut simulation = Simulation::new(PUSH);
        assert_eq!(simulation.run(5, DISTANT, 1e6, failing(2)), [100, 50, 25, 25, 25]);
        assert_eq!(simulation.run(100, DISTANT, 1e6, failing(50)).last(), Some(&4000));
    }

    #[test]
    fn after_a_pause_it_starts_again_from_the_usual_limit() {
        let mut simulation = Simulation::new(PUSH);
        simulation.run(20, DISTANT, 1e6, |_| sent());
        simulation.limit.note_idle(simulation.now + STALE_AFTER / 2);
        assert_eq!(simulation.limit.get(), 4000);
        simulation.limit.note_idle(simulation.now + STALE_AFTER * 2);
        assert_eq!(simulation.limit.get(), 200);
    }
}
