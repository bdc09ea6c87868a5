//! What Slack and Discord share. A user's token is a webhook's URL, and we have no credential of our own.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::fit;
use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome, Verdict};
use crate::net::allowed_hosts::AllowedHosts;
use crate::net::client::Client;
use crate::net::reply::Reply;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    allowed_hosts: Vec<String>,
}

pub struct Chat {
    client: Client,
    allowed: AllowedHosts,
}

impl Chat {
    pub fn new(config: &ProviderConfig, client: Client, own_hosts: &[&str]) -> Result<Self> {
        let settings: Settings = config.settings()?;
        let hosts = settings.allowed_hosts.iter().map(String::as_str).chain(own_hosts.iter().copied());
        Ok(Self { client, allowed: AllowedHosts::parse(hosts).context("allowed_hosts")? })
    }

    pub fn url(&self, delivery: &Delivery) -> Result<Url, Outcome> {
        let detail = "this host is not the service's own: if you trust it, add it to allowed_hosts";
        self.allowed
            .admit(&delivery.token)
            .ok_or_else(|| Outcome::failure(Verdict::Rejected, "host_not_allowed", detail))
    }

    pub async fn post(&self, url: &Url, message: &Value) -> Result<Reply, Outcome> {
        self.client.post(url, |request| request.json(message.to_string())).await
    }
}

/// Makes a message's text, shortened so that after `escape` it has at most `max_units` UTF-16 code units.
pub fn text(delivery: &Delivery, max_units: usize, escape: impl Fn(&str) -> String) -> String {
    fit::lines(&delivery.notification, "…", escape, |text| text.encode_utf16().count() <= max_units)
}

/// Classifies a failure. A rate limit applies to one webhook, and must not hold up the others. A 401 or 403 is
/// ambiguous: it may be about one webhook, or our IP address may be blocked.
pub fn failure(reply: &Reply) -> Outcome {
    match reply.status {
        401 | 403 => reply.failure(Verdict::Ambiguous, "forbidden"),
        429 => reply.throttled_for_one_recipient(),
        _ => reply.failure_by_status(),
    }
}
