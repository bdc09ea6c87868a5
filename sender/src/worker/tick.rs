//! Calling `bp_tick`, whose work the sender knows nothing about.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::bell::Bell;
use super::trouble::Trouble;
use crate::db::Db;

/// The name of its doorbell.
pub const BELL: &str = "tick";

/// Ticks until there is no more to do, and returns whether there was any.
pub async fn catch_up(db: &Db) -> Result<bool> {
    let mut any = false;
    loop {
        let ticked = db.tick().await?;
        any |= ticked.done > 0;
        if !ticked.more {
            return Ok(any);
        }
    }
}

pub async fn keep_ticking(db: &Db, bell: &Bell, poll_interval: Duration) {
    let mut sleeper = bell.sleeper(BELL);
    let mut trouble = Trouble::new("cannot run bp_tick");
    loop {
        let ticked = match db.tick().await {
            Ok(ticked) => ticked,
            Err(error) => {
                trouble.pause(&error).await;
                continue;
            }
        };
        trouble.over();
        if ticked.done > 0 {
            sleeper.wake().await;
        }
        if !ticked.more {
            let nap = sleeper.next_nap(poll_interval).await;
            tokio::select! {
                () = sleeper.rung() => sleeper.wake().await,
                () = sleep(nap) => {}
            }
        }
    }
}
