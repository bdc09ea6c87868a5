//! Limits the requests that are in flight to one host, to a number that may change.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

pub struct HostLimiter {
    /// One for each request in flight.
    slots: Permits,
    /// A send that is not urgent takes one of these before it asks for a slot. There are only as many as slots, so the
    /// backlog waits here, and an urgent send, which skips this, gets the next free slot.
    non_urgent_permits: Permits,
    /// Held by the one send that goes while the breaker is open.
    pub probe: Mutex<()>,
}

/// Permission for one request, until it is dropped: one from each of [`HostLimiter`]'s two sets of permits, of which an
/// urgent request needs only one.
pub type Slot<'a> = [Option<Permit<'a>>; 2];

impl HostLimiter {
    pub fn new(limit: usize) -> Self {
        Self { slots: Permits::new(limit), non_urgent_permits: Permits::new(limit), probe: Mutex::new(()) }
    }

    pub async fn slot(&self, is_urgent: bool) -> Slot<'_> {
        let non_urgent_permit = if is_urgent { None } else { Some(self.non_urgent_permits.acquire().await) };
        [Some(self.slots.acquire().await), non_urgent_permit]
    }

    pub fn change_limit(&self, old: usize, new: usize) {
        self.slots.change_number(old, new);
        self.non_urgent_permits.change_number(old, new);
    }
}

/// A semaphore whose number of permits can also fall.
struct Permits {
    semaphore: Semaphore,
    /// How many of those in use are over the number, and so must not be given out again.
    excess: AtomicUsize,
}

pub struct Permit<'a> {
    permit: Option<SemaphorePermit<'a>>,
    excess: &'a AtomicUsize,
}

impl Permits {
    fn new(number: usize) -> Self {
        Self { semaphore: Semaphore::new(number), excess: AtomicUsize::new(0) }
    }

    async fn acquire(&self) -> Permit<'_> {
        Permit { permit: self.semaphore.acquire().await.ok(), excess: &self.excess }
    }

    fn change_number(&self, old: usize, new: usize) {
        let existing = old + self.excess.swap(0, Relaxed);
        match existing.checked_sub(new) {
            Some(excess) => self.excess.store(excess - self.semaphore.forget_permits(excess), Relaxed),
            None => self.semaphore.add_permits(new - existing),
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.excess.fetch_update(Relaxed, Relaxed, |excess| excess.checked_sub(1)).is_ok()
            && let Some(permit) = self.permit.take()
        {
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_urgent_send_takes_the_next_slot_ahead_of_those_that_wait() {
        let (limiter, order) = (HostLimiter::new(1), std::cell::RefCell::new(Vec::new()));
        let send = async |name, is_urgent| {
            let _slot = limiter.slot(is_urgent).await;
            order.borrow_mut().push(name);
            tokio::task::yield_now().await;
        };
        tokio::join!(biased; send("first", false), send("second", false), send("third", false), send("urgent", true));
        assert_eq!(order.take(), ["first", "urgent", "second", "third"]);
    }

    #[test]
    fn a_slot_is_given_out_exactly_when_fewer_than_the_limit_are_in_use() {
        let mut random = fastrand::Rng::with_seed(1);
        let (limiter, mut limit, mut in_use) = (HostLimiter::new(5), 5, Vec::new());
        for _ in 0..5000 {
            match random.u8(..10) {
                0 => {
                    let new = random.usize(1..12);
                    limiter.change_limit(std::mem::replace(&mut limit, new), new);
                }
                1..5 => drop(in_use.pop()),
                _ => {
                    let slot = limiter.slot(random.bool()).now_or_never();
                    assert_eq!(slot.is_some(), in_use.len() < limit);
                    in_use.extend(slot);
                }
            }
        }
    }
}
