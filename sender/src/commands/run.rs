//! The commands that stop on a signal.

use std::io::{IsTerminal, Write, stderr};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use bellpush::{CancellationToken, Totals};
use tokio::signal::unix::{SignalKind, signal};

pub async fn serve(until_stopped: impl AsyncFnOnce(&CancellationToken) -> Result<()>) -> Result<ExitCode> {
    until_stopped(&stop_on_signal()?).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn drain(config: &Path) -> Result<ExitCode> {
    let stop = stop_on_signal()?;
    let (is_watched, started_at) = (stderr().is_terminal(), Instant::now());
    let progress = |Totals { sent, failed, retryable, held, skipped, .. }, jobs_left| {
        let (rate, not_sent) = (sent as f64 / started_at.elapsed().as_secs_f64(), failed + retryable + held + skipped);
        show(&format!("{sent} sent ({rate:.0}/s), {not_sent} not sent, {jobs_left} jobs left"));
    };
    let totals = super::load(config)?.drain_with(&stop, is_watched.then_some(progress)).await;
    if is_watched {
        show("");
    }
    super::print_json(&totals?)?;
    Ok(ExitCode::SUCCESS)
}

/// Replaces the terminal's last line, and leaves the cursor at its start for any line of the log.
fn show(line: &str) {
    let _ = write!(stderr(), "\x1b[2K{line}\r");
}

fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stopping.cancel();
        tracing::info!("stopping");
    });
    Ok(stop)
}
