//! How busy each of a provider's hosts is, and so how much its lane may claim. A provider with one
//! fixed host has one entry, named "".

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::breaker::Breaker;
use crate::net::client::MAX_ORIGINS;

/// How long a full host may keep the lane waiting before the lane goes on without it. Going on
/// costs a write for each of that host's jobs, so a host that is merely busy is waited for.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Hosts {
    concurrency: usize,
    /// The most that may wait to start, under a rate limit: about a second's worth.
    max_waiting: usize,
    by_name: HashMap<String, Host>,
}

pub struct Host {
    pub gate: Arc<Gate>,
    pub breaker: Breaker,
    /// Claimed, and not yet finished.
    pub claimed: usize,
    /// Of those, the ones whose request has started.
    pub started: usize,
    full_since: Option<Instant>,
}

pub struct Gate {
    pub slots: Semaphore,
    /// Held by the one send that goes while the breaker is open.
    pub probe: Mutex<()>,
}

/// What may be claimed now.
pub struct Room {
    pub deliveries: usize,
    pub skip_hosts: Vec<String>,
}

impl Hosts {
    pub fn new(concurrency: usize, rate_limit: Option<f64>) -> Self {
        Self {
            concurrency,
            max_waiting: rate_limit.map_or(usize::MAX, |rate| rate.ceil() as usize),
            by_name: HashMap::new(),
        }
    }

    /// Changes a host's entry, which exists only while it has something to remember.
    pub fn update<T>(&mut self, name: &str, change: impl FnOnce(&mut Host) -> T) -> T {
        let concurrency = self.concurrency;
        let host = self.by_name.entry(name.to_owned()).or_insert_with(|| Host {
            gate: Arc::new(Gate { slots: Semaphore::new(concurrency), probe: Mutex::new(()) }),
            breaker: Breaker::default(),
            claimed: 0,
            started: 0,
            full_since: None,
        });
        let result = change(host);

        // Its slots, and as many again waiting, so that slots do not idle during a claim. It counts as
        // full from half of that on, so that claims stay large.
        let is_full = host.claimed > concurrency + concurrency / 2;
        host.full_since = is_full.then(|| host.full_since.unwrap_or_else(Instant::now));
        if host.claimed == 0 && host.breaker.is_clear() {
            self.by_name.remove(name);
        } else if self.by_name.len() > MAX_ORIGINS {
            // A host that failed and was never tried again would otherwise stay for ever.
            self.by_name.retain(|_, host| host.claimed > 0 || host.breaker.wait().is_some());
        }
        result
    }

    /// `None` if the lane should wait.
    pub fn room(&self) -> Option<Room> {
        let mut room = Room { deliveries: 2 * self.concurrency, skip_hosts: Vec::new() };
        let mut waiting = 0;
        for (name, host) in &self.by_name {
            let is_down = host.breaker.wait().is_some() || (host.breaker.is_open() && host.claimed > 0);
            let is_stuck = host.full_since.is_some_and(|since| since.elapsed() > PATIENCE);
            if !name.is_empty() && (is_down || is_stuck) {
                room.skip_hosts.push(name.clone());
                continue;
            }
            if is_down || host.full_since.is_some() {
                return None;
            }
            let only_a_probe = name.is_empty() && host.breaker.is_open();
            room.deliveries = room.deliveries.min(if only_a_probe { 1 } else { 2 * self.concurrency - host.claimed });
            waiting += host.claimed - host.started;
        }
        room.deliveries = room.deliveries.min(self.max_waiting.saturating_sub(waiting));
        (room.deliveries > 0 && waiting <= self.max_waiting / 2).then_some(room)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Health;

    #[test]
    fn hosts_that_failed_once_do_not_pile_up_and_busy_ones_are_kept() {
        let mut hosts = Hosts::new(10, None);
        hosts.update("busy", |host| host.claimed = 3);
        for number in 0..3 * MAX_ORIGINS {
            hosts.update(&number.to_string(), |host| host.breaker.record(Health::Down, false));
        }
        assert!(hosts.by_name.len() <= MAX_ORIGINS);
        assert_eq!(hosts.update("busy", |host| host.claimed), 3);
    }
}
