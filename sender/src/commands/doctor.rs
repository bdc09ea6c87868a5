//! `bellpush doctor`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use bellpush::{Finding, Severity};

pub async fn doctor(config: &Path) -> Result<ExitCode> {
    let findings = bellpush::doctor(config).await;
    let mut out = std::io::stdout();
    for Finding { subject, status, finding, fix, .. } in &findings {
        let mark = match status {
            Severity::Ok => "ok",
            Severity::Warn => "warn",
            Severity::Fail => "FAIL",
        };
        writeln!(out, "{mark:<5} {subject:<11} {finding}")?;
        if let Some(fix) = fix {
            writeln!(out, "{:<17} {fix}", "")?;
        }
    }
    Ok(if findings.iter().any(|found| found.status == Severity::Fail) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
