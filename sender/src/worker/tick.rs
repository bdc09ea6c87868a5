//! Calling `bp_tick`, whose work the sender knows nothing about.

use anyhow::Result;
use tokio::time::sleep;

use super::Shift;
use super::bell::Bell;
use crate::db::Ticked;
use crate::trouble::Trouble;

/// The name of its doorbell.
pub const BELL: &str = "tick";

async fn tick(shift: &Shift<'_>) -> Result<Ticked> {
    let ticked = shift.connected.db.tick().await?;
    shift.calls.send_if_modified(|calls| std::mem::replace(calls, ticked.calls.clone()) != ticked.calls);
    Ok(ticked)
}

/// Ticks until there is no more to do, and returns whether there was any.
pub async fn catch_up(shift: &Shift<'_>) -> Result<bool> {
    let mut any = false;
    loop {
        let ticked = tick(shift).await?;
        any |= ticked.done > 0;
        if !ticked.more {
            return Ok(any);
        }
    }
}

pub async fn keep_ticking(shift: &Shift<'_>, bell: &Bell) {
    let poll_interval = shift.connected.sender.queue.poll_interval;
    let mut sleeper = bell.sleeper(BELL);
    let mut trouble = Trouble::new("cannot run bp_tick");
    loop {
        let ticked = match tick(shift).await {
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
