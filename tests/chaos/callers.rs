//! The app: transactions that write an order, notify some users, and mostly commit.

use std::ops::Range;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use postgres::{Client, NoTls};

pub const CALLERS: usize = 3;
pub const USERS: usize = 3000;
pub const PER_ORDER: usize = 10;

/// What the callers were told of their orders.
#[derive(Default)]
pub struct Books {
    pub committed: Vec<usize>,
    pub rolled_back: Vec<usize>,
    /// The server went away before it answered.
    pub in_doubt: usize,
    /// Refused by a server that was up.
    pub failed: Vec<String>,
}

pub struct Caller {
    batches: Sender<Range<usize>>,
    thread: JoinHandle<Books>,
}

impl Caller {
    /// Each has users of its own, so only a sender could get in its way.
    pub fn start(number: usize, seed: u64, url: &str) -> Self {
        let (batches, work) = mpsc::channel::<Range<usize>>();
        let url = url.to_owned();
        let thread = thread::spawn(move || {
            let (mut random, mut books, mut client) = (fastrand::Rng::with_seed(seed), Books::default(), connect(&url));
            for slot in work.into_iter().flatten().filter(|slot| slot % CALLERS == number) {
                // It tries again under a new id, so that every id has one fate.
                for order in slot * 100..slot * 100 + 100 {
                    let users: Vec<usize> =
                        (0..PER_ORDER).map(|_| random.usize(..USERS / CALLERS) * CALLERS + number).collect();
                    let commits = random.u8(..20) > 0;
                    match client.batch_execute(&transaction(order, &users, commits)) {
                        Ok(()) if commits => {
                            books.committed.push(order);
                            break;
                        }
                        Ok(()) => books.rolled_back.push(order),
                        Err(error) => {
                            match error.as_db_error().filter(|refusal| !refusal.code().code().starts_with("57P")) {
                                Some(refusal) => books.failed.push(refusal.to_string()),
                                None => books.in_doubt += 1,
                            }
                            client = connect(&url);
                        }
                    }
                }
            }
            books
        });
        Self { batches, thread }
    }

    /// It commits one order for each of these that is its own.
    pub fn place(&self, slots: Range<usize>) {
        self.batches.send(slots).unwrap();
    }

    pub fn finish(self) -> Books {
        drop(self.batches);
        self.thread.join().unwrap()
    }
}

/// It also takes a device's row, as an app does that registers its token at each start.
fn transaction(order: usize, users: &[usize], commits: bool) -> String {
    format!(
        "BEGIN;
         INSERT INTO orders VALUES ({order});
         SELECT bp_notify(u, 'Shipped', data => jsonb_build_object('order', '{order}')) FROM unnest(ARRAY{users:?}) u;
         SELECT bp_register_device(user_id, provider, token) FROM bp_device WHERE user_id = '{}' AND label IS NULL ORDER BY id;
         {}",
        users[0],
        if commits { "COMMIT" } else { "ROLLBACK" }
    )
}

fn connect(url: &str) -> Client {
    let mut tries =
        (0..1200).map(|_| Client::connect(url, NoTls).inspect_err(|_| thread::sleep(Duration::from_millis(50))));
    tries.find_map(Result::ok).expect("no server takes writes")
}
