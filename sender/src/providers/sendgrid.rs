//! Email by SendGrid's v3 Mail Send.

use anyhow::Result;
use bellpush_config::api_key;
use lettre::message::Mailbox;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::email::{self, Email};
use super::payload::{self, members, object};
use super::{Kind, Provider, SendFuture};
use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome, Verdict};
use crate::net::client::Client;
use crate::net::reply::Reply;
use crate::net::request::Request;
use crate::net::{keys, urls};

pub const KIND: Kind =
    Kind { is_ranked: true, ..Kind::new("sendgrid", |config, _| Ok(Box::new(SendGrid::new(config)?))) };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    api_key: String,
    from: String,
    endpoint: Option<String>,
}

struct SendGrid {
    client: Client,
    url: Url,
    api_key: String,
    from: Mailbox,
}

impl SendGrid {
    fn new(config: &ProviderConfig) -> Result<Self> {
        let settings: Settings = config.settings()?;
        let base = urls::base_url(settings.endpoint.as_deref(), "https://api.sendgrid.com")?;
        Ok(Self {
            client: Client::new(config)?,
            url: urls::join(&base, &["v3", "mail", "send"]),
            api_key: api_key("api_key", &settings.api_key)?,
            from: email::parse_from(&settings.from)?,
        })
    }

    fn message(&self, email: Email, reference: &str) -> Value {
        let content = [("text/plain", Some(&*email.text)), ("text/html", email.html.filter(|html| !html.is_empty()))];
        let content = content.into_iter().filter_map(|(kind, value)| Some(json!({ "type": kind, "value": value? })));
        let headers = email.headers.into_iter().chain([("Message-ID", format!("<{}>", email.id))]);
        Value::from(members([
            ("personalizations", Some(json!([{ "to": [{ "email": email.to.to_string() }] }]))),
            (
                "from",
                object([("email", Some(self.from.email.to_string().into())), ("name", payload::text(&self.from.name))]),
            ),
            ("reply_to", email.reply_to.map(|address| json!({ "email": address.to_string() }))),
            ("subject", Some(email.subject.into())),
            ("content", Some(content.collect())),
            ("headers", Some(headers.collect())),
            // SendGrid repeats this in each event, which is how a receipt finds its delivery.
            ("custom_args", Some(json!({ "bellpush_id": reference }))),
        ]))
    }
}

impl Provider for SendGrid {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> SendFuture<'a> {
        Box::pin(async {
            let email = Email::of(delivery, &self.from)?;
            let to = email.to.clone();
            let message = self.message(email, &delivery.notification.options.reference);
            let fill = |request: Request| request.bearer_auth(&self.api_key).json(message.to_string());
            Ok(outcome(&self.client.post(&self.url, fill).await?).redacting(to.as_ref()))
        })
    }

    fn settings_fingerprint(&self) -> String {
        keys::fingerprint(&[self.url.as_str(), &self.api_key, self.from.email.as_ref()])
    }
}

fn outcome(reply: &Reply) -> Outcome {
    let (json, id) = (reply.json(), reply.header("x-message-id"));
    match (reply.status, json["errors"][0]["field"].as_str()) {
        (200..=299, _) if reply.status == 202 || id.is_some() => reply.sent_with_required_id(id),
        (200..=299, _) => reply.malformed(),
        // A 401 can also mean that the account is out of credits, and a 403 that `from` is not verified. Both are about
        // the account.
        (401 | 403 | 404 | 451, _) | (400, Some("from" | "from.email" | "from.name")) => {
            reply.failure(Verdict::CredentialFault, "bad_credentials")
        }
        (400, Some(_)) | (408 | 413 | 429, _) => reply.failure_by_status(),
        (400..=499, _) => reply.failure(Verdict::Ambiguous, "refused"),
        _ => reply.failure_by_status(),
    }
}
