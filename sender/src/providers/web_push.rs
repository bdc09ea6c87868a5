//! Web Push: RFC 8030, encrypted by RFC 8291 and signed by RFC 8292 (VAPID).

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use hyper::header::AUTHORIZATION;
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use web_push::{PartialVapidSignatureBuilder, SubscriptionInfo, VapidSignatureBuilder};

use super::fit::{self, Content};
use super::payload::{self, Headers, members, text};
use super::{Kind, Limits, Provider, SendFuture};
use crate::config::ProviderConfig;
use crate::model::{Delivery, Notification, Outcome, Priority, Verdict};
use crate::net::allowed_hosts::AllowedHosts;
use crate::net::client::{Client, MAX_ORIGINS};
use crate::net::encrypt::encrypt;
use crate::net::jwt::cannot_sign;
use crate::net::keys::{VapidKeyPair, fingerprint};
use crate::net::reply::Reply;
use crate::net::request::Request;
use crate::net::shared_token::SharedToken;
use crate::net::urls::https_url;

pub const KIND: Kind =
    Kind { defaults: Limits::PUSH, ..Kind::new("web-push", |config, _| Ok(Box::new(WebPush::new(config)?))) };

/// Chrome, Chrome's other channels, Firefox, Safari and Edge.
const BROWSER_HOSTS: [&str; 5] = [
    "fcm.googleapis.com",
    "jmt17.google.com",
    "*.push.services.mozilla.com",
    "*.push.apple.com",
    "*.notify.windows.com",
];
/// The RFC allows 3,993, but Firefox on Android gets the message as base64 inside another of 4,096.
const MAX_PLAINTEXT_BYTES: usize = 2800;
/// This is half of the twelve hours that a signature is valid. Apple wants a new one at most once an hour.
const RENEW_SIGNATURE_AFTER: Duration = Duration::from_secs(6 * 3600);
/// How Apple, Mozilla and Google say that the browser subscribed with another key than ours.
const ANOTHER_KEY: [&str; 3] = ["VapidPkHashMismatch", "VAPID public key mismatch", "not correspond"];
/// How Apple, and then Mozilla, say that our own signature is at fault. Mozilla's errno is 109 for these and the above.
const BAD_SIGNATURE: [&str; 9] = [
    "BadJwtToken",
    "BadAuthorizationHeader",
    "BadVapidPublicKey",
    "Missing VAPID",
    "Invalid VAPID",
    "VAPID token expiration",
    "Unknown auth scheme",
    "InvalidSignature",
    "ExpiredSignature",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    private_key: String,
    subject: String,
    #[serde(default)]
    allowed_hosts: Vec<String>,
}

struct WebPush {
    client: Client,
    allowed: AllowedHosts,
    signer: PartialVapidSignatureBuilder,
    public_key: String,
    subject: String,
    signatures: Mutex<HashMap<String, Arc<SharedToken>>>,
}

impl WebPush {
    fn new(config: &ProviderConfig) -> Result<Self> {
        let settings: Settings = config.settings()?;
        let key = VapidKeyPair::parse(&settings.private_key).context("private_key")?;
        let hosts = settings.allowed_hosts.iter().map(String::as_str).chain(BROWSER_HOSTS);
        let provider = Self {
            client: Client::new(config)?,
            allowed: AllowedHosts::parse(hosts).context("allowed_hosts")?,
            signer: VapidSignatureBuilder::from_base64_no_sub(&key.private_key).context("private_key")?,
            public_key: key.public_key,
            subject: vapid_subject(&settings.subject)?,
            signatures: Mutex::default(),
        };
        tracing::info!(provider = config.key, "the VAPID public key is {}", provider.public_key);
        Ok(provider)
    }

    async fn attempt(&self, delivery: &Delivery) -> Result<Outcome, Outcome> {
        let unusable =
            || Outcome::failure(Verdict::Rejected, "invalid_token", "the subscription cannot be encrypted to");
        let subscription: SubscriptionInfo = serde_json::from_str(&delivery.token).map_err(|_| unusable())?;
        let url = self.allowed.admit(&subscription.endpoint).ok_or_else(|| {
            let detail = "no browser is known to use this host: if you trust it, add it to allowed_hosts";
            Outcome::failure(Verdict::Rejected, "host_not_allowed", detail)
        })?;

        let notification = &delivery.notification;
        let (plaintext, omitted) =
            fit::push(notification, MAX_PLAINTEXT_BYTES, true, |content| message(notification, content))?;
        let decoded = |key: &str| URL_SAFE_NO_PAD.decode(key).map_err(|_| unusable());
        let body = encrypt(plaintext, decoded(&subscription.keys.p256dh)?, decoded(&subscription.keys.auth)?).await;
        let body = Bytes::from(body.map_err(|_| unusable())?);

        let authorization = self.authorization(&url, &subscription).await?;
        let mut headers = headers(delivery);
        let post = async |headers: &Headers| {
            let fill = |request: Request| {
                payload::set_headers(request, headers).header(AUTHORIZATION, &*authorization).body(body.clone())
            };
            self.client.post(&url, fill).await
        };
        let mut reply = post(&headers).await?;
        // Apple has been seen to refuse every Topic header. It is better that the push arrives without collapsing.
        if reply.status == 400 && reply.json()["reason"] == "BadWebPushTopic" && notification.collapse_key.is_some() {
            headers.retain(|(name, _)| name != "topic");
            reply = post(&headers).await?;
        }
        // The path is the subscription's secret. The general redaction passes over short strings, so it is removed
        // here.
        if url.path() != "/" && !reply.body.is_empty() {
            reply.body = reply.body.replace(url.path(), "/[redacted]");
        }
        Ok(omitted.note_in(outcome(reply)))
    }

    async fn authorization(&self, url: &Url, subscription: &SubscriptionInfo) -> Result<Arc<str>, Outcome> {
        let origin = url.origin().ascii_serialization();
        let shared = {
            let mut signatures = self.signatures.lock().unwrap_or_else(PoisonError::into_inner);
            if signatures.len() > MAX_ORIGINS {
                signatures.clear();
            }
            signatures.entry(origin.clone()).or_default().clone()
        };
        let sign = async {
            let mut signer = self.signer.clone().add_sub_info(subscription);
            // The crate's own audience leaves out the port.
            signer.add_claim("aud", origin);
            signer.add_claim("sub", self.subject.as_str());
            let token = signer.build().map_err(cannot_sign)?.auth_t;
            Ok((format!("vapid t={token}, k={}", self.public_key), RENEW_SIGNATURE_AFTER))
        };
        shared.get(sign).await
    }
}

impl Provider for WebPush {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> SendFuture<'a> {
        Box::pin(self.attempt(delivery))
    }

    fn public_key(&self) -> Option<&str> {
        Some(&self.public_key)
    }

    fn settings_fingerprint(&self) -> String {
        fingerprint(&[&self.public_key, &self.subject])
    }
}

/// A VAPID subject in the form that every push service takes.
pub fn vapid_subject(given: &str) -> Result<String> {
    public_contact(given).context(
        "subject must be a mailto: address or an https: URL at a public domain, such as mailto:ops@example.com: \
         Safari refuses any other, localhost included",
    )
}

fn public_contact(given: &str) -> Option<String> {
    let (subject, domain) = match https_url(given) {
        Some(url) => (given.to_owned(), url.domain()?.to_owned()),
        None => {
            let address = given.strip_prefix("mailto:").unwrap_or(given).trim().trim_matches(['<', '>']);
            let (name, domain) = address.split_once('@')?;
            let is_plain = !name.is_empty() && !address.contains([' ', ':', '/', '<']);
            is_plain.then(|| (format!("mailto:{address}"), domain.to_ascii_lowercase()))?
        }
    };
    let (_, top_level) = domain.rsplit_once('.')?;
    (!matches!(top_level, "" | "localhost" | "local" | "invalid")).then_some(subject)
}

fn headers(delivery: &Delivery) -> Headers {
    let notification = &delivery.notification;
    let ours = [
        ("content-encoding", Some("aes128gcm".into())),
        ("content-type", Some("application/octet-stream".into())),
        ("ttl", Some(delivery.ttl_seconds().to_string().into())),
        ("urgency", Some(urgency(notification.priority).into())),
        ("topic", notification.collapse_key.as_deref().map(|key| payload::hash_collapse_key(key).into())),
    ];
    payload::with_raw_headers(ours, &notification.options.web_push)
}

fn urgency(priority: Priority) -> &'static str {
    match priority {
        Priority::High => "high",
        Priority::Normal => "normal",
        Priority::Low => "low",
    }
}

/// Builds the message in the Declarative Web Push format, which Safari shows by itself, and other browsers pass to the
/// service worker.
fn message(notification: &Notification, Content { title, body, data }: Content) -> Value {
    let (url, options) = (notification.url.as_deref(), &notification.options);
    let is_a_page = |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    let action = |action: &Value| {
        let field = |name: &str| action[name].as_str();
        let fields = [
            ("action", field("action")),
            ("title", field("title")),
            ("icon", field("icon")),
            ("navigate", field("url").or(url)),
        ];
        members(fields.map(|(name, value)| (name, value.map(Value::from))))
    };
    let badge = || options.badge.map(Value::from);
    let shown = members([
        ("title", Some(title.into())),
        ("body", body.map(Value::from)),
        ("navigate", url.map(Value::from)),
        ("icon", text(&options.icon)),
        ("image", text(&options.image)),
        ("app_badge", badge()),
        ("tag", text(&notification.collapse_key)),
        // Without this, a push that replaces another arrives with no sound, unlike on iOS and Android.
        ("renotify", notification.collapse_key.as_ref().map(|_| true.into())),
        ("actions", options.actions.as_ref().map(|actions| actions.iter().map(action).collect())),
        ("data", Some(data.clone().into())),
    ]);
    let message = members([
        ("web_push", url.is_some_and(is_a_page).then(|| 8030.into())),
        ("notificationId", Some(notification.id.as_str().into())),
        // WebKit has read the badge from each of these two places.
        ("app_badge", badge()),
        ("notification", Some(shown.into())),
    ]);
    let mut message = payload::with_raw_fields(message.into(), &options.web_push);
    // Safari drops a declarative push that has a relative URL. Without the `web_push` member it goes to the service
    // worker, which knows the site that the URL is relative to. We do not: the push's own url may lead to another site.
    if has_a_relative_url(&message["notification"])
        && let Some(members) = message.as_object_mut()
    {
        members.remove("web_push");
    }
    message
}

fn has_a_relative_url(notification: &Value) -> bool {
    let parts = notification["actions"].as_array().into_iter().flatten().chain([notification]);
    let mut urls =
        parts.flat_map(|part| ["navigate", "icon", "image", "badge"].map(|name| part[name].as_str())).flatten();
    urls.any(|url| Url::parse(url).is_err())
}

fn outcome(mut reply: Reply) -> Outcome {
    let reason = reply.json()["reason"].as_str().unwrap_or_default().to_owned();
    // Microsoft's service, WNS, says in headers what the others say in the body.
    let from_wns: Vec<&str> =
        ["x-wns-status", "x-wns-error-description"].iter().filter_map(|name| reply.header(name)).collect();
    if reply.body.trim().is_empty() {
        reply.body = from_wns.join(": ");
    }
    let says = |wordings: &[&str]| wordings.iter().any(|words| reply.body.contains(words));

    match reply.status {
        200..=299 => {
            reply.sent(reply.header("location").and_then(|url| url.rsplit('/').next()).or(reply.header("x-wns-msg-id")))
        }
        400 | 401 | 403 if says(&ANOTHER_KEY) => reply.failure(Verdict::SuspectToken, "wrong_vapid_key"),
        401 | 403 if says(&BAD_SIGNATURE) => reply.failure(Verdict::CredentialFault, "bad_credentials"),
        // WNS answers both another key and a bad signature with a bare 401.
        401 | 403 => reply.failure(Verdict::Ambiguous, "refused"),
        400 if reason == "IdleTimeout" => {
            reply.retire_connection();
            reply.failure(Verdict::Retry, "unavailable")
        }
        404 | 410 => reply.failure(Verdict::DeadToken, "unregistered"),
        406 => reply.throttled(),
        _ => reply.failure_by_status(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_browsers_endpoint_is_allowed_and_kept_byte_for_byte() {
        let allowed = AllowedHosts::parse(BROWSER_HOSTS).unwrap();
        for endpoint in [
            "https://fcm.googleapis.com/fcm/send/a:b-c_d",
            "https://fcm.googleapis.com/preprod/wp/abc",
            "https://jmt17.google.com/fcm/send/abc",
            "https://updates.push.services.mozilla.com/wpush/v2/abc",
            "https://web.push.apple.com/abc",
            "https://wns2-par02p.notify.windows.com/w/?token=BQYAAAB%2bx%2Fy%3d",
        ] {
            assert_eq!(allowed.admit(endpoint).map(String::from).as_deref(), Some(endpoint));
        }
        assert_eq!(allowed.admit("https://storage.googleapis.com/abc"), None);
    }
}
