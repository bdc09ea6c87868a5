//! SMS by Twilio's Messages resource.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde::Deserialize;

use super::{Provider, Sending, payload};
use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome, Verdict};
use crate::net::client::Client;
use crate::net::reply::Reply;
use crate::net::{guard, keys};

const MAX_BODY: usize = 1600;
const LONGEST_VALIDITY_SECONDS: u64 = 36_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    account_sid: String,
    auth_token: String,
    api_key_sid: Option<String>,
    from: Option<String>,
    messaging_service_sid: Option<String>,
    status_callback: Option<String>,
    endpoint: Option<String>,
}

pub struct Twilio {
    client: Client,
    url: Url,
    user: String,
    password: String,
    /// The form's field that says who it is from.
    sender: (&'static str, String),
    status_callback: Option<Url>,
}

fn sid(name: &str, prefix: &str, text: String) -> Result<String> {
    let digits = text.strip_prefix(prefix).unwrap_or_default();
    ensure!(
        digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "{name} must be {prefix} and 32 hex digits, as Twilio's console shows it"
    );
    Ok(text)
}

impl Twilio {
    pub fn new(config: &ProviderConfig) -> Result<Self> {
        let settings: Settings = config.settings()?;
        let account = sid("account_sid", "AC", settings.account_sid)?;
        let base = guard::base_url(settings.endpoint.as_deref(), "https://api.twilio.com")?;
        let callback = |url: String| guard::web_url(&url).context("status_callback must be an http or https URL");
        Ok(Self {
            client: Client::new(config)?,
            url: guard::join(&base, &["2010-04-01", "Accounts", &account, "Messages.json"]),
            user: settings.api_key_sid.map_or(Ok(account), |key| sid("api_key_sid", "SK", key))?,
            password: keys::api_key("auth_token", &settings.auth_token)?,
            sender: match (settings.from, settings.messaging_service_sid) {
                (Some(number), None) if number.starts_with('+') => {
                    ("From", number.replace([' ', '-', '(', ')', '.'], ""))
                }
                (Some(name), None) => ("From", name),
                (None, Some(service)) => ("MessagingServiceSid", sid("messaging_service_sid", "MG", service)?),
                _ => bail!("give one of from and messaging_service_sid"),
            },
            status_callback: settings.status_callback.map(callback).transpose()?,
        })
    }

    fn form(&self, delivery: &Delivery) -> Vec<(&str, String)> {
        let callback = self.status_callback.clone().map(|mut url| {
            url.query_pairs_mut().append_pair("bellpush_id", &delivery.notification.options.reference);
            ("StatusCallback", url.into())
        });
        let fields = [
            self.sender.clone(),
            ("To", delivery.token.clone()),
            ("Body", payload::lines(&delivery.notification, MAX_BODY, str::to_owned)),
            ("ValidityPeriod", delivery.ttl_seconds().min(LONGEST_VALIDITY_SECONDS).to_string()),
        ];
        fields.into_iter().chain(callback).collect()
    }
}

impl Provider for Twilio {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> Sending<'a> {
        Box::pin(async {
            let form = self.form(delivery);
            let fill =
                |request: reqwest::RequestBuilder| request.basic_auth(&self.user, Some(&self.password)).form(&form);
            Ok(outcome(&self.client.post(&self.url, fill).await?))
        })
    }

    fn credential(&self) -> String {
        keys::fingerprint(&[&self.user, &self.sender.1])
    }
}

fn outcome(reply: &Reply) -> Outcome {
    let json = reply.json();
    match (reply.status, json["code"].as_u64()) {
        (200..=299, _) => reply.sent_as(json["sid"].as_str()),
        (400, Some(21211 | 21614)) => reply.failure(Verdict::Rejected, "invalid_address"),
        (400, Some(21610)) => reply.failure(Verdict::Rejected, "unsubscribed"),
        // The account, or the number that it sends from.
        (404, _) | (400, Some(21212 | 21606)) => reply.failure(Verdict::CredentialFault, "bad_credentials"),
        _ => reply.failure_by_status(),
    }
}
