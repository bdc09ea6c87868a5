//! A circuit breaker: while a service is down, a few probes pay for finding that out, not every job.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::Health;

/// Failures in a row that open it. Fewer could be a handful of bad devices.
const THRESHOLD: u32 = 10;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Breaker {
    failures: u32,
    /// When the next probe may go, and how long it was made to wait.
    probe: Option<(Instant, Duration)>,
}

impl Breaker {
    /// Whether sends go one at a time, as probes.
    pub fn is_open(&self) -> bool {
        self.probe.is_some()
    }

    pub fn is_clear(&self) -> bool {
        self.failures == 0
    }

    /// How long until the next probe may go, if it may not now.
    pub fn wait(&self) -> Option<Duration> {
        self.probe.map(|(at, _)| at.saturating_duration_since(Instant::now())).filter(|wait| !wait.is_zero())
    }

    pub fn record(&mut self, health: Health, was_probe: bool) {
        match health {
            Health::Up => *self = Self::default(),
            Health::Unknown => {}
            Health::Down => {
                self.failures = self.failures.saturating_add(1);
                let wait = match self.probe {
                    None if self.failures >= THRESHOLD => FIRST_WAIT,
                    Some((_, wait)) if was_probe => (wait * 2).min(LONGEST_WAIT),
                    // Sends that were already in flight when it opened do not lengthen the wait.
                    _ => return,
                };
                self.probe = Some((Instant::now() + wait, wait));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_opens_on_the_tenth_failure_backs_off_by_probe_and_closes_on_a_success() {
        let mut breaker = Breaker::default();
        (0..9).for_each(|_| breaker.record(Health::Down, false));
        breaker.record(Health::Unknown, false);
        assert!(!breaker.is_open());

        (0..50).for_each(|_| breaker.record(Health::Down, false));
        let mut waits = Vec::new();
        for _ in 0..7 {
            let wait = breaker.wait().unwrap();
            waits.push(wait.as_secs());
            tokio::time::advance(wait).await;
            assert_eq!(breaker.wait(), None);
            breaker.record(Health::Down, true);
        }
        assert_eq!(waits, [1, 2, 4, 8, 16, 30, 30]);

        breaker.record(Health::Up, true);
        assert!(!breaker.is_open() && breaker.is_clear());
    }
}
