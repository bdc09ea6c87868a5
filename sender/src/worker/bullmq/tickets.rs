//! One of BullMQ's workers, as a lane's backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bullmq::types::{KeepJobs, RemoveOnFinish};
use bullmq::worker::CancellationToken as Canceled;
use bullmq::{Job, Worker, WorkerOptions};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{UNTOLD_POLL, connection_options, queue_name};
use crate::config::BullMq;
use crate::worker::backend::{Backend, Cue};

const CONNECT_AGAIN_AFTER: Duration = Duration::from_secs(1);
const CLOSE_WITHIN: Duration = Duration::from_millis(200);

/// A job's id, and the way to complete its ticket. One that is dropped goes back to Redis, for another sender.
type Ticket = (String, oneshot::Sender<()>);

pub struct Tickets {
    arriving: mpsc::UnboundedReceiver<Ticket>,
    in_hand: Vec<Ticket>,
    /// While the lane claims all that is due, in the queue's own order, a ticket tells it nothing and is completed at once.
    is_behind: Arc<AtomicBool>,
    /// Whether that has been so since the last wait.
    was_behind: bool,
    polled_at: Instant,
    is_relaying: watch::Receiver<Option<bool>>,
    /// From when the relay fails until the next ticket: the worker can be many seconds slower to reconnect than the relay.
    is_cut_off: bool,
    closing: CancellationToken,
    worker: AbortOnDropHandle<()>,
}

impl Tickets {
    pub fn start(config: &BullMq, key: &str, is_relaying: watch::Receiver<Option<bool>>) -> Self {
        let ((hand_over, arriving), is_behind) = (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
        let closing = CancellationToken::new();
        let worker = tokio::spawn(work(config.clone(), key.to_owned(), hand_over, is_behind.clone(), closing.clone()));
        let (worker, polled_at) = (AbortOnDropHandle::new(worker), Instant::now());
        Self {
            arriving,
            in_hand: Vec::new(),
            is_behind,
            was_behind: false,
            polled_at,
            is_relaying,
            is_cut_off: false,
            closing,
            worker,
        }
    }

    pub async fn close(self) {
        self.closing.cancel();
        drop((self.arriving, self.in_hand));
        let _ = timeout(2 * CLOSE_WITHIN, self.worker).await;
    }
}

impl Backend for Tickets {
    async fn wait(&mut self, longest: Duration, otherwise: impl Future<Output = ()>) -> Cue {
        self.is_cut_off |= *self.is_relaying.borrow_and_update() == Some(false);
        let longest = if self.is_cut_off { longest.min(UNTOLD_POLL) } else { longest };
        // A ticket may have been completed unseen during the last look.
        if !std::mem::take(&mut self.was_behind) {
            tokio::select! {
                biased;
                () = sleep_until(self.polled_at + longest) => {}
                () = otherwise => {}
                Ok(()) = self.is_relaying.changed() => {}
                1.. = self.arriving.recv_many(&mut self.in_hand, usize::MAX) => {
                    self.is_cut_off = false;
                    return Cue::Jobs(self.in_hand.iter().map(|(id, _)| id.clone()).collect());
                }
            }
        }
        self.polled_at = Instant::now();
        Cue::Poll
    }

    async fn looked(&mut self, _: Duration, more: bool) {
        self.is_behind.store(more, Relaxed);
        self.was_behind |= more;
        while more && let Ok(ticket) = self.arriving.try_recv() {
            self.in_hand.push(ticket);
        }
        self.in_hand.drain(..).for_each(|(_, complete)| _ = complete.send(()));
    }

    async fn busy(&mut self) {}
}

async fn work(
    config: BullMq,
    key: String,
    hand_over: mpsc::UnboundedSender<Ticket>,
    is_behind: Arc<AtomicBool>,
    closing: CancellationToken,
) {
    let process = move |job: Job, _: Canceled| {
        let (complete, completed) = oneshot::channel();
        // Anybody who has Redis can add a job.
        match job.data()["jobId"].as_str().filter(|id| id.parse::<i64>().is_ok() && !is_behind.load(Relaxed)) {
            Some(id) => drop(hand_over.send((id.to_owned(), complete))),
            None => _ = complete.send(()),
        }
        // That error puts a job back, and counts nothing against it.
        async move { completed.await.map(|()| Value::Null).map_err(|_| bullmq::Error::RateLimited { delay_ms: 0 }) }
    };
    // In seconds, whatever the crate's documentation says.
    let age = Some(config.completed_ttl.as_secs().max(1));
    let keep = RemoveOnFinish::Options(KeepJobs { age, count: None, limit: None });
    let options = WorkerOptions::new()
        .connection(connection_options(&config))
        .prefix(&config.prefix)
        .concurrency(config.concurrency)
        .run_retry_delay(CONNECT_AGAIN_AFTER)
        .remove_on_complete(keep.clone())
        .remove_on_fail(keep);
    let connecting = async {
        loop {
            // The relay tells of a Redis that is away. Once it has connected, a worker reconnects by itself.
            match Worker::with_options(&queue_name(&config, &key), process.clone(), options.clone()).await {
                Ok(worker) => return worker,
                Err(_) => sleep(CONNECT_AGAIN_AFTER).await,
            }
        }
    };
    let Some(worker) = closing.run_until_cancelled(connecting).await else { return };
    // Its events pile up unless they are read.
    closing.run_until_cancelled(async { while worker.next_event().await.is_some() {} }).await;
    let _ = worker.close(CLOSE_WITHIN.as_millis() as u64).await;
}
