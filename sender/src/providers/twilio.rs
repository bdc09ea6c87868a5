//! SMS by Twilio's Messages resource.

use anyhow::{Context, Result, bail, ensure};
use bellpush_config::{api_key, web_url};
use serde::Deserialize;
use url::Url;

use super::{Kind, Provider, SendFuture, fit};
use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome, Verdict};
use crate::net::client::Client;
use crate::net::reply::Reply;
use crate::net::request::Request;
use crate::net::{keys, urls};

pub const KIND: Kind = Kind { is_ranked: true, ..Kind::new("twilio", |config, _| Ok(Box::new(Twilio::new(config)?))) };

const MAX_GSM_CHARACTERS: usize = 1600;
const MAX_UCS2_UNITS: usize = 700;
/// GSM-7 has these, and all printable ASCII but the backtick.
const GSM_BEYOND_ASCII: &str = "\n\r\u{c}¡£¤¥§¿ÄÅÆÇÉÑÖØÜßàäåæèéìñòöøùüΓΔΘΛΞΠΣΦΨΩ€";
const GSM_COUNTED_TWICE: &str = "\u{c}^{}[]~|\\€";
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

struct Twilio {
    client: Client,
    url: Url,
    user: String,
    password: String,
    /// The name and value of the form field that says who the message is from.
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
    fn new(config: &ProviderConfig) -> Result<Self> {
        let settings: Settings = config.settings()?;
        let account = sid("account_sid", "AC", settings.account_sid)?;
        let base = urls::base_url(settings.endpoint.as_deref(), "https://api.twilio.com")?;
        let callback = |url: String| web_url(&url).context("status_callback must be an http or https URL");
        Ok(Self {
            client: Client::new(config)?,
            url: urls::join(&base, &["2010-04-01", "Accounts", &account, "Messages.json"]),
            user: settings.api_key_sid.map_or(Ok(account), |key| sid("api_key_sid", "SK", key))?,
            password: api_key("auth_token", &settings.auth_token)?,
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
            // "…" is not in GSM-7, and would more than double the price of a text that is.
            ("Body", fit::lines(&delivery.notification, "...", str::to_owned, fits_its_encoding)),
            ("ValidityPeriod", delivery.ttl_seconds().min(LONGEST_VALIDITY_SECONDS).to_string()),
        ];
        fields.into_iter().chain(callback).collect()
    }
}

impl Provider for Twilio {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> SendFuture<'a> {
        Box::pin(async {
            let form = self.form(delivery);
            let fill = |request: Request| request.basic_auth(&self.user, &self.password).form(&form);
            Ok(outcome(&self.client.post(&self.url, fill).await?))
        })
    }

    fn settings_fingerprint(&self) -> String {
        keys::fingerprint(&[self.url.as_str(), &self.user, &self.sender.1])
    }
}

/// Whether the text is within Twilio's limit. One character that GSM-7 lacks makes it all UCS-2, whose limit is lower.
fn fits_its_encoding(text: &str) -> bool {
    let is_gsm = |letter: char| matches!(letter, ' '..='~') && letter != '`' || GSM_BEYOND_ASCII.contains(letter);
    if text.chars().all(is_gsm) {
        text.chars().count() + text.matches(|letter| GSM_COUNTED_TWICE.contains(letter)).count() <= MAX_GSM_CHARACTERS
    } else {
        text.encode_utf16().count() <= MAX_UCS2_UNITS
    }
}

fn outcome(reply: &Reply) -> Outcome {
    let json = reply.json();
    let (sid, code) = (json["sid"].as_str(), json["code"].as_u64().unwrap_or_default());
    match (reply.status, code) {
        (200..=299, _) if reply.status == 201 || sid.is_some() => reply.sent_with_required_id(sid),
        (200..=299, _) => reply.malformed(),
        (400, 21211 | 21614) => reply.failure(Verdict::Rejected, "invalid_address"),
        (400, 21610) => reply.failure(Verdict::Rejected, "unsubscribed"),
        // In order: a trial account may not text this number, it cannot be reached from ours, and the text is too long.
        (400, 21608 | 21612 | 21617) => reply.failure(Verdict::Rejected, "bad_request"),
        // These are about the account, or the number that it sends from.
        (401 | 404, _) | (403, 20003) | (400, 21212 | 21601 | 21603 | 21660 | 21661) => {
            reply.failure(Verdict::CredentialFault, "bad_credentials")
        }
        (408 | 413 | 429, _) => reply.failure_by_status(),
        // Such as 21606 and 21659: `from` is wrong, or is a short code of another country than this recipient's.
        // Twilio's code follows the status, so that SQL takes only refusals with the same code to be alike.
        (400..=499, _) => Outcome {
            response: Some(format!("{} {code} {}", reply.status, reply.body)),
            ..reply.failure(Verdict::Ambiguous, "refused")
        },
        _ => reply.failure_by_status(),
    }
}
