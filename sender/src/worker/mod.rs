//! The sender's moving parts. For each provider a lane claims and a dispatcher sends; one reporter
//! saves the outcomes of all, and the bell wakes the lanes.

mod bell;
mod breaker;
mod dispatch;
mod hosts;
mod inline;
mod lane;
mod report;
mod tick;
mod trouble;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::config::{Config, Queue};
use crate::db::{Db, Refusal, Target};
use crate::model::{Delivery, Totals};
use bell::Bell;
use dispatch::{Dispatcher, Stop};
use lane::Lane;
use report::Reporter;
use trouble::Trouble;

/// How long a sender with nothing else to do keeps trying to save results, if it gets nowhere.
const SAVE_TIMEOUT: Duration = Duration::from_secs(4);

/// A config whose keys and URLs have all been parsed. Nothing has been contacted yet.
#[derive(Clone)]
pub struct Sender {
    target: Arc<Target>,
    listen_target: Arc<Target>,
    schema: Option<String>,
    queue: Queue,
    dispatchers: Vec<Arc<Dispatcher>>,
}

/// A [`Sender`] that has reached the database, and recorded its providers there.
pub struct Connected {
    sender: Sender,
    db: Arc<Db>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Worker,
    Inline,
}

impl Sender {
    pub fn new(config: &Config) -> Result<Self> {
        let target = Arc::new(Target::parse(&config.database_url).context("database_url")?);
        let listen_target = config.listen_url.as_deref().map(Target::parse).transpose().context("listen_url")?;
        let dispatchers = config.providers.iter().map(|provider| {
            Dispatcher::new(provider, config.queue.visibility_timeout)
                .map(Arc::new)
                .with_context(|| format!("providers.{}", provider.key))
        });
        Ok(Self {
            listen_target: listen_target.map_or_else(|| target.clone(), Arc::new),
            target,
            schema: config.schema.clone(),
            queue: config.queue,
            dispatchers: dispatchers.collect::<Result<_>>()?,
        })
    }

    /// Connects for [`Connected::send`]. A provider keeps the retry policy that the workers gave it.
    pub async fn connect(&self) -> Result<Connected> {
        self.connect_as(Role::Inline).await
    }

    /// Sends all that is due, and returns when nothing more is, or when `stop` is cancelled.
    pub async fn drain(&self, stop: &CancellationToken) -> Result<Totals> {
        match stop.run_until_cancelled(self.connect_as(Role::Worker)).await {
            Some(connected) => connected?.drain(stop).await,
            None => Ok(Totals::default()),
        }
    }

    async fn connect_as(&self, role: Role) -> Result<Connected> {
        let db = Db::open(&self.target, self.schema.as_deref()).await?;
        for dispatcher in &self.dispatchers {
            let added =
                db.add_provider(&dispatcher.key, (role == Role::Worker).then_some(&dispatcher.retry_policy)).await;
            added.with_context(|| format!("providers.{}", dispatcher.key))?;
        }
        Ok(Connected { sender: self.clone(), db: Arc::new(db) })
    }

    /// Sends until `stop` is cancelled. It waits for a database that is away, at the start as later.
    pub async fn run(&self, stop: &CancellationToken) -> Result<()> {
        let mut trouble = Trouble::new("waiting for the database");
        let connecting = async {
            loop {
                match self.connect_as(Role::Worker).await {
                    Err(error) if !error.is::<Refusal>() => trouble.pause(&error).await,
                    done => return done,
                }
            }
        };
        match stop.run_until_cancelled(connecting).await {
            Some(connected) => connected?.run(stop).await,
            None => Ok(()),
        }
    }
}

impl Connected {
    async fn run(&self, stop: &CancellationToken) -> Result<()> {
        let shift = Shift::start(self, stop);
        let keys: Vec<&str> = self.sender.dispatchers.iter().map(|dispatcher| &*dispatcher.key).collect();
        let (bell, _listening) =
            Bell::listen(&self.db, &self.sender.listen_target, &[&keys[..], &[tick::BELL]].concat());
        tracing::info!("sending for {}", keys.join(", "));

        let lanes = join_all(shift.lanes().map(|lane| lane.run(&bell)));
        let ticks = tick::keep_ticking(&self.db, &bell, self.sender.queue.poll_interval);
        let work = async { tokio::join!(lanes, stop.run_until_cancelled(ticks)) };
        shift.finish(work).await.map(drop)
    }

    async fn drain(&self, stop: &CancellationToken) -> Result<Totals> {
        let shift = Shift::start(self, stop);
        let work = async {
            let tick = async || stop.run_until_cancelled(tick::catch_up(&self.db)).await.unwrap_or(Ok(false));
            tick().await?;
            loop {
                join_all(shift.lanes().map(Lane::drain)).await.into_iter().collect::<Result<()>>()?;
                if !tick().await? {
                    return anyhow::Ok(());
                }
            }
        };
        shift.finish(work).await?.transpose()?;
        Ok(shift.reporter.totals())
    }
}

/// One `run`, `drain` or `send`: what its sends share, and how they end.
struct Shift<'a> {
    connected: &'a Connected,
    reporter: Reporter,
    sends: TaskTracker,
    stop: Stop,
    _reporting: AbortOnDropHandle<()>,
}

impl<'a> Shift<'a> {
    fn start(connected: &'a Connected, stop: &CancellationToken) -> Self {
        let (reporter, _reporting) = Reporter::start(&connected.db);
        let sends = TaskTracker::new();
        // A closed tracker still takes tasks, and can be waited on whenever it has none.
        sends.close();
        Self {
            connected,
            reporter,
            sends,
            _reporting,
            stop: Stop { starting: stop.child_token(), waiting: CancellationToken::new() },
        }
    }

    fn lanes(&self) -> impl Iterator<Item = Lane<'_>> {
        self.connected.sender.dispatchers.iter().map(|dispatcher| Lane::new(self, dispatcher))
    }

    fn send(&self, dispatcher: &Arc<Dispatcher>, delivery: Delivery) {
        let (sending, reporter) = (dispatcher.send(delivery, self.stop.clone()), self.reporter.clone());
        self.sends.spawn(async move { reporter.submit(sending.await) });
    }

    /// Does `work`, then finishes or gives back whatever was claimed, and saves the results. Work that
    /// outlasts a stop by the shutdown timeout is abandoned, and gives `None`.
    async fn finish<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>> {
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
    async fn settled(&self) -> Result<()> {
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
