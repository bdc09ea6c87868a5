//! Connections to Postgres: the URL, TLS, and connecting again after a loss.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use native_tls::{Certificate, TlsConnector};
use percent_encoding::percent_decode_str;
use postgres_native_tls::MakeTlsConnector;
use tokio::sync::Mutex;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Notification, Row};
use tokio_util::sync::CancellationToken;

use crate::config::read_text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// No call of ours is meant to take long, so after this the connection is taken for lost.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub type Params<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// A database URL, parsed.
pub struct Target {
    config: tokio_postgres::Config,
    tls: MakeTlsConnector,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        const EXAMPLE: &str = "use postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded";
        let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(is_url || !url.contains("://"), "this is not a Postgres URL: {EXAMPLE}");

        let (rest, ssl) = Ssl::split_from(url, is_url);
        // The driver's own message may quote a part of a password, so only an option's name is passed on.
        let mut config: tokio_postgres::Config = rest.parse().map_err(|error| {
            let cause = format!("{:#}", anyhow::Error::new(error));
            match cause
                .split('`')
                .nth(1)
                .filter(|name| rest.contains(&format!("{name}=")) && !name.contains(['@', ':']))
            {
                Some(name) => anyhow!("the option {name} is unknown or has a wrong value: mend it or leave it out"),
                None => anyhow!("this is not a Postgres URL: {EXAMPLE}"),
            }
        })?;
        let hosts = config.get_hosts();
        let cut_short = hosts.iter().any(|host| matches!(host, Host::Tcp(name) if name.contains('@')));
        ensure!(!hosts.is_empty() && !cut_short, "the host is missing or malformed: {EXAMPLE}");

        if config.get_application_name().is_none() {
            config.application_name("bellpush");
        }
        // The system's default of two hours would leave a sender deaf for that long after a failover.
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
        config.keepalives_interval(Duration::from_secs(10)).keepalives_retries(3);
        let tls = ssl.apply_to(&mut config)?;
        Ok(Self { config, tls })
    }

    pub async fn connect(&self, mut on_notification: impl FnMut(Notification) + Send + 'static) -> Result<Session> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone()));
        let connected = async { connecting.await.context("no answer")?.map_err(explain) };
        let (client, mut connection) =
            connected.await.with_context(|| format!("cannot connect to Postgres at {}", self.address()))?;

        let closed = CancellationToken::new();
        let closing = closed.clone();
        tokio::spawn(async move {
            while let Some(Some(Ok(message))) =
                closing.run_until_cancelled(poll_fn(|cx| connection.poll_message(cx))).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    on_notification(notification);
                }
            }
            closing.cancel();
        });
        Ok(Session { client, closed })
    }

    fn address(&self) -> String {
        let port = self.config.get_ports().first().unwrap_or(&5432);
        match &self.config.get_hosts()[0] {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(directory) => directory.display().to_string(),
        }
    }
}

/// The options that libpq has and the driver lacks.
#[derive(Default)]
struct Ssl {
    mode: Option<String>,
    root_cert: Option<String>,
}

impl Ssl {
    fn split_from(url: &str, is_url: bool) -> (String, Self) {
        let (base, options, separator) = match url.rsplit_once('?') {
            Some((base, query)) if is_url => (format!("{base}?"), query, "&"),
            _ => (String::new(), url, " "),
        };
        let mut ssl = Self::default();
        let others = options.split(separator).filter(|option| {
            let (slot, value) = match option.split_once('=') {
                Some(("sslmode", value)) => (&mut ssl.mode, value),
                Some(("sslrootcert", value)) => (&mut ssl.root_cert, value),
                _ => return true,
            };
            *slot = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            false
        });
        (base + &others.collect::<Vec<_>>().join(separator), ssl)
    }

    fn apply_to(&self, config: &mut tokio_postgres::Config) -> Result<MakeTlsConnector> {
        let system_roots = self.root_cert.as_deref() == Some("system");
        let mode = self.mode.as_deref().unwrap_or(if system_roots { "verify-full" } else { "prefer" });
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        });

        let mut tls = TlsConnector::builder();
        tls.danger_accept_invalid_certs(!mode.starts_with("verify") && self.root_cert.is_none());
        tls.danger_accept_invalid_hostnames(mode != "verify-full");
        if let Some(path) = self.root_cert.as_ref().filter(|_| !system_roots) {
            tls.disable_built_in_roots(true);
            for certificate in Certificate::stack_from_pem(read_text(path.as_ref()).context("sslrootcert")?.as_bytes())?
            {
                tls.add_root_certificate(certificate);
            }
        }
        Ok(MakeTlsConnector::new(tls.build()?))
    }
}

/// One live connection.
pub struct Session {
    client: Client,
    closed: CancellationToken,
}

impl Session {
    /// Runs one statement as its own transaction. It is never prepared, so that a transaction pooler can carry it.
    pub async fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        let answer = tokio::time::timeout(CALL_TIMEOUT, self.client.query_typed(sql, params)).await;
        answer.inspect_err(|_| self.close()).context("Postgres did not answer")?.map_err(explain)
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }
}

/// A connection that is made when it is first needed, and again whenever it has been lost.
pub struct Link {
    target: Arc<Target>,
    session: Mutex<Option<Arc<Session>>>,
}

impl Link {
    pub fn new(target: &Arc<Target>) -> Self {
        Self { target: target.clone(), session: Mutex::default() }
    }

    pub async fn query(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        let session = {
            let mut slot = self.session.lock().await;
            match slot.as_ref().filter(|session| session.is_open()) {
                Some(session) => session.clone(),
                None => slot.insert(Arc::new(self.target.connect(drop).await?)).clone(),
            }
        };
        session.query(sql, params).await
    }
}

/// Postgres has refused us, in a way that trying again will not mend.
#[derive(Debug)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// The server's message and hint. Its detail is left out, because that can quote a row.
fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    let Some(refusal) = error.as_db_error() else {
        let is_tls_or_login =
            ["TLS", "authentication", "configuration"].iter().any(|word| error.to_string().contains(word));
        let error = anyhow::Error::new(error);
        return if is_tls_or_login { Refusal(format!("{error:#}")).into() } else { error };
    };
    let code = refusal.code().code();
    let hint = match code {
        "42501" => Some("Grant this user the role bellpush_sender, and for `bellpush send` also bellpush_app."),
        _ => refusal.hint(),
    };
    let message = hint.map_or_else(|| refusal.message().to_owned(), |hint| format!("{}. {hint}", refusal.message()));
    // Connection trouble, a conflict, no resources, a lock, a restart, and a standby not yet promoted.
    let passes = ["08", "40", "53", "55", "57", "25"].contains(&&code[..2]);
    if passes { anyhow!(message) } else { Refusal(message).into() }
}
