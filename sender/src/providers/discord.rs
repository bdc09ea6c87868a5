//! Discord's webhooks.

use anyhow::Result;
use serde_json::json;

use super::chat::{self, Chat};
use super::{Provider, Sending, payload};
use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome, Verdict};
use crate::net::reply::Reply;

const MAX_CONTENT: usize = 2000;
const UNKNOWN_CHANNEL: u64 = 10003;
const UNKNOWN_WEBHOOK: u64 = 10015;
const INVALID_WEBHOOK_TOKEN: u64 = 50027;

pub struct Discord(Chat);

impl Discord {
    pub fn new(config: &ProviderConfig) -> Result<Self> {
        Chat::new(config, &["discord.com", "canary.discord.com", "ptb.discord.com", "discordapp.com"]).map(Self)
    }
}

impl Provider for Discord {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> Sending<'a> {
        Box::pin(async {
            let content = payload::lines(&delivery.notification, MAX_CONTENT, escape);
            let mut url = self.0.url(delivery)?;
            // Without it Discord answers before it has saved the message, and never says if it could not.
            url.query_pairs_mut().append_pair("wait", "true");
            let message = json!({ "content": content, "allowed_mentions": { "parse": [] } });
            Ok(outcome(&self.0.post(&url, &message).await?))
        })
    }
}

/// Markdown stays text. A bare link is left alone, because a backslash in it would be part of it.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for word in text.split_inclusive(char::is_whitespace) {
        let is_link = (word.starts_with("https://") || word.starts_with("http://")) && !word.contains(['[', '<']);
        for (at, letter) in word.char_indices() {
            if !is_link && (r"\*_~`|[]<".contains(letter) || at == 0 && "#>-".contains(letter)) {
                escaped.push('\\');
            }
            escaped.push(letter);
        }
    }
    escaped
}

fn outcome(reply: &Reply) -> Outcome {
    let json = reply.json();
    match (reply.status, json["code"].as_u64()) {
        (200..=299, _) => reply.sent_as(json["id"].as_str()),
        (400..=499, Some(UNKNOWN_CHANNEL | UNKNOWN_WEBHOOK | INVALID_WEBHOOK_TOKEN)) => {
            reply.failure(Verdict::DeadToken, "unregistered")
        }
        _ => chat::failure(reply),
    }
}
