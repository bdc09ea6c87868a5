//! One `run`, `drain` or `send`: what its sends share, and how they end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::Connected;
use super::dispatch::{Dispatcher, Stop};
use super::lane::Lane;
use super::report::Reporter;
use crate::model::Delivery;

/// How long a sender with nothing else to do keeps trying to save results, if it gets nowhere.
const SAVE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Shift<'a> {
    pub connected: &'a Connected,
    pub reporter: Reporter,
    pub sends: TaskTracker,
    pub stop: Arc<Stop>,
    /// The providers for calls that are in use, as the last tick found.
    pub calls: watch::Sender<Vec<String>>,
    _reporting: AbortOnDropHandle<()>,
}

impl<'a> Shift<'a> {
    pub fn start(connected: &'a Connected, stop: &CancellationToken) -> Self {
        let (reporter, _reporting) = Reporter::start(&connected.db);
        let sends = TaskTracker::new();
        // A closed tracker still takes tasks, and can be waited on whenever it has none.
        sends.close();
        Self {
            connected,
            reporter,
            sends,
            _reporting,
            calls: watch::Sender::default(),
            stop: Arc::new(Stop { starting: stop.child_token(), waiting: CancellationToken::new() }),
        }
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        self.connected.sender.dispatchers.iter().map(|dispatcher| Lane::new(self, dispatcher))
    }

    /// Each lane's, and the tick's.
    pub fn keys(&self) -> Vec<&str> {
        self.lanes().map(|lane| lane.key()).chain([super::tick::KEY]).collect()
    }

    pub fn send(&self, dispatcher: &Arc<Dispatcher>, deliveries: Vec<Delivery>) {
        if deliveries.is_empty() {
            return;
        }
        let sending = |delivery| Box::pin(dispatcher.send(delivery, self.stop.clone()));
        let sendings: Vec<_> = deliveries.into_iter().map(sending).collect();
        let (sends, reporter) = (self.sends.clone(), self.reporter.clone());
        // From a task, so that the lane's next claim is on its way before these take the thread.
        self.sends.spawn(async move {
            for sending in sendings {
                let reporter = reporter.clone();
                sends.spawn(async move { reporter.submit(sending.await) });
            }
        });
    }

    /// Does `work`, then finishes or gives back whatever was claimed, and saves the results. Work that
    /// outlasts a stop by the shutdown timeout is abandoned, and gives `None`.
    pub async fn finish<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>> {
        let overdue = async {
            self.stop.starting.cancelled().await;
            sleep(self.connected.sender.queue.shutdown_timeout).await;
        };
        let mut result = None;
        let finishing = async {
            result = Some(work.await);
            self.stop.starting.cancel();
            self.sends.wait().await;
        };
        tokio::select! {
            () = finishing => {}
            () = overdue => {}
        }
        self.stop.waiting.cancel();
        self.settled().await.map(|()| result)
    }

    /// Waits until no send is under way and every result is saved.
    pub async fn settled(&self) -> Result<()> {
        loop {
            self.sends.wait().await;
            let unsaved = self.reporter.unsaved();
            let saved = timeout(SAVE_TIMEOUT, self.reporter.all_saved()).await.is_ok();
            if saved && self.sends.is_empty() {
                return Ok(());
            }
            ensure!(
                saved || !self.sends.is_empty() || self.reporter.unsaved() != unsaved,
                "{unsaved} results could not be saved: those deliveries will be claimed again after the visibility timeout"
            );
        }
    }
}
