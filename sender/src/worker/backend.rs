//! What tells a lane, or the tick, that there is work: Postgres's doorbell, or BullMQ. Either way the work itself comes from SQL.

use std::time::Duration;

pub trait Backend {
    /// Waits for a reason to look for work, for at most `longest`, or until `otherwise`.
    /// It may be cancelled only to stop for good.
    async fn wait(&mut self, longest: Duration, otherwise: impl Future<Output = ()>) -> Cue;

    /// A look for work is over. It would have taken so long had each job had one of its own, and with `more` another follows at once.
    async fn looked(&mut self, took: Duration, more: bool);

    /// Its user is busy, and will look again without being told.
    async fn busy(&mut self);
}

#[derive(PartialEq)]
pub enum Cue {
    /// Work has been coming all the while.
    Again,
    /// Nothing was heard.
    Poll,
    /// A commit has made some.
    Rung,
    /// These jobs are due.
    #[cfg(feature = "bullmq")]
    Jobs(Vec<String>),
}

impl Cue {
    pub fn job_ids(&self) -> &[String] {
        match self {
            #[cfg(feature = "bullmq")]
            Self::Jobs(ids) => ids,
            _ => &[],
        }
    }
}
