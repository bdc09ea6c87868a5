//! The BullMQ backend. The relay gives Redis a ticket for each job, delayed until it is due, and BullMQ's
//! workers hand the tickets to the lanes. Redis holds nothing that matters: a lane still polls, though rarely.

mod relay;
mod tickets;

use std::time::Duration;

use anyhow::{Context, Result};
use bullmq::options::{RedisConnectionOptions, TlsCerts};
use futures_util::future::join_all;
use redis::Client;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Shift, tick};
use crate::config::BullMq;
use tickets::Tickets;

/// How often to poll while nothing will tell of new work.
const UNTOLD_POLL: Duration = Duration::from_secs(1);
/// The client would go on trying for half a minute, without a word.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// Runs the lanes and the tick until the shift is stopped.
pub async fn work(shift: &Shift<'_>, config: &BullMq) {
    // Unknown until the relay's first try.
    let is_relaying = watch::Sender::new(None);
    shift.connected.sender.metrics.is_relaying.get_or_init(|| is_relaying.subscribe());
    let lanes = shift.lanes().map(async |lane| {
        lane.needed().await;
        let mut tickets = Tickets::start(config, lane.key(), is_relaying.subscribe());
        lane.run(&mut tickets).await;
        tickets.close().await;
    });
    let ticks = async {
        let mut tickets = Tickets::start(config, tick::KEY, is_relaying.subscribe());
        tick::run(shift, &mut tickets).await;
        tickets.close().await;
    };
    tokio::join!(
        join_all(lanes),
        ticks,
        shift.stop.starting.run_until_cancelled(relay::run(shift, config, &is_relaying))
    );
}

/// One plain try, which fails with its cause at once.
pub async fn ping(config: &BullMq) -> Result<()> {
    let options = connection_options(config);
    let ping = async {
        let client = match options.tls_certs.as_ref().map(|certs| certs.root_cert.clone()) {
            Some(root_cert) => {
                Client::build_with_tls(options.effective_url(), redis::TlsCertificates { client_tls: None, root_cert })?
            }
            None => Client::open(options.effective_url())?,
        };
        let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        redis::cmd("PING").exec_async(&mut client.get_multiplexed_async_connection_with_config(&patient).await?).await
    };
    ask(config, ping).await
}

async fn ask<T, E: std::fmt::Display>(config: &BullMq, question: impl Future<Output = Result<T, E>>) -> Result<T> {
    let answer = timeout(ANSWER_WITHIN, question).await.ok().context("no answer within 5 s");
    // These errors repeat their causes.
    let answer = answer.and_then(|answer| answer.map_err(|error| anyhow::anyhow!("{error}")));
    answer.with_context(|| format!("Redis at {}", config.address))
}

fn connection_options(config: &BullMq) -> RedisConnectionOptions {
    let trust = |text: &String| TlsCerts { root_cert: Some(text.clone().into_bytes()), ..TlsCerts::default() };
    RedisConnectionOptions {
        url: config.connection.clone(),
        tls_certs: config.certificates.as_ref().map(trust),
        ..RedisConnectionOptions::default()
    }
}

/// A worker cannot choose among a queue's jobs, so each provider has its own. Its name may have no colon.
fn queue_name(config: &BullMq, key: &str) -> String {
    format!("{}.{}", config.queue_name, key.replace(':', "@"))
}
