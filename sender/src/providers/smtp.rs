//! Email by SMTP.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lettre::Message;
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::{Error, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::email::{self, Email};
use super::{Provider, Sending};
use crate::config::{ProviderConfig, read_certificates};
use crate::model::{Delivery, Health, Outcome, Verdict, redact};
use crate::net::keys::fingerprint;

/// Servers hang up on an idle client, some of them silently.
const REUSE_WITHIN: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    host: String,
    port: Option<u16>,
    tls: Option<Tls>,
    username: Option<String>,
    password: Option<String>,
    from: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Tls {
    Starttls,
    Implicit,
    None,
}

pub struct Smtp {
    host: String,
    port: u16,
    tls: Tls,
    trust: TlsParameters,
    login: Option<(String, String)>,
    from: Mailbox,
    timeout: Duration,
    /// Lettre's own pool would take back a connection whose send was given up halfway.
    idle: Mutex<Vec<(AsyncSmtpConnection, Instant)>>,
}

impl Smtp {
    pub fn new(config: &ProviderConfig) -> Result<Self> {
        let Settings { host, port, tls, username, password, from } = config.settings()?;
        let is_a_host = url::Host::parse(&host).is_ok() || host.parse::<std::net::IpAddr>().is_ok();
        ensure!(
            is_a_host,
            "host must be a name or an address alone: port, username and password have keys of their own"
        );
        let tls = tls.unwrap_or(if port == Some(SUBMISSIONS_PORT) { Tls::Implicit } else { Tls::Starttls });
        ensure!(username.is_some() == password.is_some(), "give both username and password, or neither");
        ensure!(
            tls != Tls::None || password.is_none() || matches!(&*host, "localhost" | "127.0.0.1" | "::1"),
            r#"with tls = "none" the password would cross the network as it is: use "starttls" or "implicit""#
        );
        let mut trust = TlsParameters::builder(host.clone());
        for certificate in
            config.ca_file.as_deref().map(read_certificates).transpose().context("ca_file")?.unwrap_or_default()
        {
            trust = trust.add_root_certificate(Certificate::from_der(certificate.to_der()?)?);
        }
        Ok(Self {
            port: port.unwrap_or(match tls {
                Tls::Starttls => SUBMISSION_PORT,
                Tls::Implicit => SUBMISSIONS_PORT,
                Tls::None => SMTP_PORT,
            }),
            host,
            tls,
            trust: trust.build()?,
            login: username.zip(password),
            from: email::sender(&from)?,
            timeout: config.timeout,
            idle: Mutex::default(),
        })
    }

    async fn attempt(&self, delivery: &Delivery) -> Result<Outcome, Outcome> {
        let email = Email::of(delivery, &self.from)?;
        let id = email.id.clone();
        let message = message(email, &self.from)
            .map_err(|error| Outcome::failure(Verdict::Rejected, "bad_request", error.to_string()))?;

        let mut connection = self.connection().await.map_err(|error| not_let_in(&error))?;
        let sent = connection.send(message.envelope(), &message.formatted()).await.map_err(|error| not_sent(&error))?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((connection, Instant::now()));
        let response = format!("{} {}", sent.code(), sent.message().collect::<Vec<_>>().join(" "));
        Ok(Outcome { message_id: Some(id), health: Health::Up, ..Outcome::new(Verdict::Sent, None, Some(response)) })
    }

    async fn connection(&self) -> Result<AsyncSmtpConnection, Error> {
        let reused = {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(|(_, since)| since.elapsed() < REUSE_WITHIN);
            idle.pop()
        };
        if let Some((mut connection, _)) = reused
            && connection.test_connected().await
        {
            return Ok(connection);
        }

        let (name, at_once) = (ClientId::default(), (self.tls == Tls::Implicit).then(|| self.trust.clone()));
        let mut connection =
            AsyncSmtpConnection::connect_tokio1((&*self.host, self.port), None, &name, at_once, None).await?;
        if self.tls == Tls::Starttls {
            connection.starttls(self.trust.clone(), &name).await?;
        }
        if let Some(login) = &self.login {
            connection.auth(DEFAULT_MECHANISMS, &Credentials::from(login.clone())).await?;
        }
        Ok(connection)
    }
}

impl Provider for Smtp {
    fn send<'a>(&'a self, delivery: &'a Delivery) -> Sending<'a> {
        Box::pin(async {
            let (Ok(mut outcome) | Err(mut outcome)) = timeout(self.timeout, self.attempt(delivery))
                .await
                .unwrap_or_else(|_| Err(Outcome::down("timeout", "the mail server did not answer in time")));
            if let (Some(response), Some((_, password))) = (&mut outcome.response, &self.login) {
                *response = redact(response, password);
            }
            Ok(outcome)
        })
    }

    fn credential(&self) -> String {
        fingerprint(&[&self.host, self.login.as_ref().map_or("", |(name, _)| name), self.from.email.as_ref()])
    }
}

fn message(email: Email, from: &Mailbox) -> Result<Message, lettre::error::Error> {
    let mut builder = Message::builder()
        .from(from.clone())
        .to(email.to.into())
        .subject(email.subject)
        .message_id(Some(format!("<{}>", email.id)));
    if let Some(address) = email.reply_to {
        builder = builder.reply_to(address.into());
    }
    for (name, value) in email.headers {
        builder = builder.raw_header(HeaderValue::new(HeaderName::new_from_ascii_str(name), value));
    }
    match email.html {
        Some(html) => builder.multipart(MultiPart::alternative_plain_html(email.text, html.to_owned())),
        None => builder.singlepart(SinglePart::plain(email.text)),
    }
}

/// The server's code, and its reply as it gave it.
fn reply_in(error: &Error) -> Option<(u16, String)> {
    let text = std::error::Error::source(error).map(ToString::to_string).unwrap_or_default();
    error.status().map(|code| (code.into(), format!("{code} {text}")))
}

/// Before a message is named, a refusal is about us.
fn not_let_in(error: &Error) -> Outcome {
    match reply_in(error) {
        Some((500.., reply)) => Outcome::failure(Verdict::CredentialFault, "bad_credentials", reply),
        Some((_, reply)) => Outcome::down("unavailable", reply),
        None if error.is_client() => {
            let lack = std::error::Error::source(error).map(ToString::to_string).unwrap_or_default();
            Outcome::failure(
                Verdict::CredentialFault,
                "bad_credentials",
                format!("{lack}: check port, tls and username"),
            )
        }
        None => Outcome::down("network_error", error.to_string()),
    }
}

fn not_sent(error: &Error) -> Outcome {
    let Some((code, reply)) = reply_in(error) else {
        return match error.is_client() {
            true => Outcome::failure(Verdict::Rejected, "bad_request", error.to_string()),
            false => Outcome::down("network_error", error.to_string()),
        };
    };
    let answered = |verdict, error| Outcome { health: Health::Up, ..Outcome::failure(verdict, error, reply.clone()) };
    // The enhanced status of RFC 3463, if there is one.
    match (code, reply.split(' ').nth(1).unwrap_or_default()) {
        (530 | 534 | 535, _) | (500.., "5.1.7" | "5.1.8" | "5.7.8") => {
            answered(Verdict::CredentialFault, "bad_credentials")
        }
        (500.., "5.1.1" | "5.1.2" | "5.1.3" | "5.1.10") => answered(Verdict::Rejected, "invalid_address"),
        (500.., _) => answered(Verdict::Rejected, "refused"),
        // About one mailbox: it is full, or greylists us.
        (450 | 452, _) | (451, "4.2.0" | "4.2.1" | "4.2.2" | "4.7.1") => answered(Verdict::Retry, "deferred"),
        _ => Outcome::down("unavailable", reply.clone()),
    }
}
