//! `bellpush run` and `bellpush drain`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use bellpush::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};

pub async fn run(config: &Path) -> Result<ExitCode> {
    let stop = stop_on_signal()?;
    super::load(config)?.run(&stop).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn drain(config: &Path) -> Result<ExitCode> {
    let stop = stop_on_signal()?;
    super::print_json(&super::load(config)?.drain(&stop).await?)?;
    Ok(ExitCode::SUCCESS)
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
