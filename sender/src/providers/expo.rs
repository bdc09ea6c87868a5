//! Expo's push service. It answers a push with a ticket, and SQL later has us fetch the ticket's receipt.

use anyhow::Result;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Value, json};

use super::payload::{self, members, object, text};
use super::{Provider, Sending};
use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome, Priority, Verdict};
use crate::net::client::Client;
use crate::net::reply::Reply;
use crate::net::{guard, keys};

/// Of 4,096, less room for what Expo wraps it in for Apple and Google.
const MAX_MESSAGE_BYTES: usize = 3500;
/// Room for 300 receipts that all tell of an error.
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    access_token: Option<String>,
    endpoint: Option<String>,
}

pub struct Expo {
    client: Client,
    base: Url,
    access_token: Option<String>,
}

impl Expo {
    pub fn new(config: &ProviderConfig) -> Result<Self> {
        let settings: Settings = config.settings()?;
        Ok(Self {
            client: Client::new(config)?.reading_up_to(MAX_REPLY_BYTES),
            base: guard::base_url(settings.endpoint.as_deref(), "https://exp.host")?,
            access_token: settings.access_token.map(|token| keys::api_key("access_token", &token)).transpose()?,
        })
    }

    async fn attempt(&self, delivery: &Delivery) -> Result<Outcome, Outcome> {
        if let Some(ids) = &delivery.notification.options.receipt_ids {
            return Ok(receipts(&self.post("getReceipts", &json!({ "ids": ids })).await?, ids));
        }
        let fitted =
            payload::fit(&delivery.notification, MAX_MESSAGE_BYTES, |title, body| message(delivery, title, body))?;
        let mut message: Value = fitted.parse().expect("it was made as JSON");
        message["to"] = delivery.token.as_str().into();
        Ok(ticket(&self.post("send", &json!([message])).await?))
    }

    async fn post(&self, action: &str, body: &Value) -> Result<Reply, Outcome> {
        let fill = |request| {
            let request = payload::set_json(request, body);
            self.access_token.iter().fold(request, |request, token| request.bearer_auth(token))
        };
        self.client.post(&guard::join(&self.base, &["--", "api", "v2", "push", action]), fill).await
    }
}

impl Provider for Expo {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> Sending<'a> {
        Box::pin(self.attempt(delivery))
    }

    fn credential(&self) -> String {
        keys::fingerprint(&[self.access_token.as_deref().unwrap_or_default()])
    }
}

fn message(delivery: &Delivery, title: &str, body: Option<&str>) -> Value {
    let notification = &delivery.notification;
    let options = &notification.options;
    let shown = |field: Option<Value>| field.filter(|_| !options.silent);
    let priority = match notification.priority {
        Priority::High => Some("high"),
        Priority::Normal => None,
        Priority::Low => Some("normal"),
    };
    let data = payload::app_data(notification, [("actions", options.actions.clone().map(Value::from))], |_| false);
    let collapse_id = notification.collapse_key.as_deref().map(|key| Value::from(payload::hashed(key)));
    let message = members([
        ("title", shown(Some(title.into()))),
        ("body", shown(body.map(Value::from))),
        ("sound", shown(text(&options.sound))),
        ("badge", shown(options.badge.map(Value::from))),
        ("richContent", shown(object([("image", text(&options.image))]))),
        ("tag", shown(collapse_id.clone())),
        ("threadId", shown(text(&options.thread_id))),
        ("collapseId", collapse_id),
        ("_contentAvailable", options.silent.then_some(true.into())),
        ("priority", priority.map(Value::from)),
        ("ttl", Some(delivery.ttl_seconds().into())),
        ("data", Some(data.into())),
    ]);
    payload::with_raw_fields(message.into(), &options.expo)
}

fn ticket(reply: &Reply) -> Outcome {
    let json = reply.json();
    let ticket = json["data"].get(0).unwrap_or(&json["data"]);
    match (reply.status, ticket["status"].as_str(), ticket["details"]["error"].as_str()) {
        (200..=299, Some("error"), Some("DeviceNotRegistered")) => reply.failure(Verdict::DeadToken, "unregistered"),
        (200..=299, Some("error"), Some("MessageTooBig")) => reply.failure(Verdict::Rejected, "payload_too_large"),
        (200..=299, Some("error"), Some("MessageRateExceeded")) => reply.failure(Verdict::Retry, "rate_limited"),
        (200..=299, Some("error"), Some("ExpoError" | "ProviderError")) => reply.failure(Verdict::Retry, "unavailable"),
        // The key that Expo holds for Apple or for Google is bad. The other may still work, so nothing is held.
        (200..=299, Some("error"), Some("InvalidCredentials" | "MismatchSenderId")) => {
            reply.failure(Verdict::Rejected, "third_party_auth")
        }
        (200..=299, Some("error"), _) => reply.failure(Verdict::Rejected, "bad_request"),
        (200..=299, _, _) if json["errors"].is_null() => reply.sent_as(ticket["id"].as_str()),
        _ => refusal(reply, &json),
    }
}

/// Of a whole request.
fn refusal(reply: &Reply, json: &Value) -> Outcome {
    match json["errors"][0]["code"].as_str() {
        Some("UNAUTHORIZED") => reply.failure(Verdict::CredentialFault, "bad_credentials"),
        Some("TOO_MANY_REQUESTS") => reply.throttled(),
        _ => reply.failure_by_status(),
    }
}

/// Those of `ids` that the reply has a receipt for, as SQL takes them.
fn receipts(reply: &Reply, ids: &[String]) -> Outcome {
    let json = reply.json();
    if reply.status != 200 || !json["data"].is_object() {
        return refusal(reply, &json);
    }
    let read = |id: &String| {
        let receipt = &json["data"][id];
        let status = if receipt["status"].as_str()? == "ok" { "delivered" } else { "undelivered" };
        let is_dead = receipt["details"]["error"] == "DeviceNotRegistered";
        Some(json!({ "messageId": id, "status": status, "isDead": is_dead, "response": receipt.to_string() }))
    };
    let found: Vec<Value> = ids.iter().filter_map(read).collect();
    let response = Some(format!("{} of {} receipts", found.len(), ids.len()));
    Outcome { response, reply: Some(Box::new(found.into())), ..reply.sent(None) }
}
