//! What the tests and the demo stand on: stand-ins for the push services, a database, and the real binary.

pub mod catalog;
pub mod cluster;
pub mod database;
pub mod noise;
pub mod process;
pub mod redis;
pub mod sandbox;
pub mod shop;
pub mod web;
pub mod world;

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long anything is waited for. It only bounds a failure: no test passes by being quick.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// A value whose changes can be waited for.
#[derive(Default)]
pub struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub fn get(&self) -> MutexGuard<'_, T> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.get());
        self.changed.notify_all();
        result
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut(&T) -> bool) {
        let waited = self.changed.wait_timeout_while(self.get(), PATIENCE, |value| !holds(value));
        let timed_out = waited.unwrap_or_else(PoisonError::into_inner).1.timed_out();
        assert!(!timed_out, "gave up waiting for {what}");
    }
}

pub fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    openssl::rand::rand_bytes(&mut bytes).unwrap();
    bytes
}

/// A port on loopback that nothing has. It is below those that the system hands out, so none takes it meanwhile.
pub fn free_port() -> u16 {
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..20_000)).take(100);
    candidates.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
