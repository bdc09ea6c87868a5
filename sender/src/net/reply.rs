//! A service's reply, and the outcomes that follow from its status alone.

use std::sync::Weak;
use std::time::SystemTime;

use bellpush_postgres::json;
use hyper::header::HeaderMap;
use serde_json::Value;

use super::connections::Connection;
use crate::model::{Outcome, ServiceHealth, Verdict};

/// Google's advice for a 429 that does not say how long to wait.
const DEFAULT_RETRY_AFTER_SECONDS: f64 = 60.0;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub body_status: BodyStatus,
    pub(super) connection: Weak<Connection>,
}

/// How much of the body was read.
pub enum BodyStatus {
    Complete,
    TooLarge,
    /// The body broke off. A provider that needs the whole body returns this outcome.
    Interrupted(Box<Outcome>),
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as JSON, or null if it is anything else.
    pub fn json(&self) -> Value {
        if self.body.is_empty() { Value::Null } else { json::parse(&self.body).unwrap_or_default() }
    }

    /// Makes later requests use another connection than this reply came on.
    pub fn retire_connection(&self) {
        if let Some(connection) = self.connection.upgrade() {
            connection.retire();
        }
    }

    pub fn sent(&self, message_id: Option<&str>) -> Outcome {
        Outcome { message_id: message_id.map(str::to_owned), error: None, ..self.failure(Verdict::Sent, "") }
    }

    /// Like [`Self::sent`], for a service that must answer with a message id. Without the id no receipt could find the
    /// message, so the delivery fails. It is not retried, since the message may have gone out.
    pub fn sent_with_required_id(&self, message_id: Option<&str>) -> Outcome {
        match message_id.filter(|id| !id.is_empty()) {
            Some(id) => Outcome { response: Some(self.status.to_string()), ..self.sent(Some(id)) },
            None => self.failure(Verdict::Rejected, "no_message_id"),
        }
    }

    /// Whether it has a whole body that is not JSON, such as a web page.
    pub fn is_other_than_json(&self) -> bool {
        matches!(self.body_status, BodyStatus::Complete) && !self.body.trim().is_empty() && self.json().is_null()
    }

    /// The outcome for a reply that looks like a success or a dead token, but is not in the service's form. Either
    /// `endpoint` leads somewhere else or the reply was damaged on its way, so it counts as no answer, and is retried.
    pub fn malformed(&self) -> Outcome {
        Outcome { health: ServiceHealth::Down, ..self.failure(Verdict::Retry, "malformed_reply") }
    }

    /// An outcome that is retried by the provider's retry policy, or later if the reply has a Retry-After.
    pub fn retry(&self) -> Outcome {
        let (error, health) = match self.status {
            429 => ("rate_limited", ServiceHealth::Down),
            300..=399 => ("redirected", ServiceHealth::Up),
            400..=499 if self.status != 408 => ("refused", ServiceHealth::Up),
            _ => ("unavailable", ServiceHealth::Down),
        };
        Outcome { retry_after: self.retry_after(), health, ..self.failure(Verdict::Retry, error) }
    }

    pub fn failure(&self, verdict: Verdict, error: &'static str) -> Outcome {
        Outcome {
            health: ServiceHealth::Up,
            ..Outcome::new(verdict, Some(error), Some(format!("{} {}", self.status, self.body)))
        }
    }

    /// The outcome when the service limits the rate of our whole account.
    pub fn throttled(&self) -> Outcome {
        let retry_after = self.retry_after().or(Some(DEFAULT_RETRY_AFTER_SECONDS));
        Outcome { retry_after, health: ServiceHealth::Down, ..self.failure(Verdict::Retry, "rate_limited") }
    }

    /// The outcome when only one device or URL is rate limited. It does not count against the circuit breaker.
    pub fn throttled_for_one_recipient(&self) -> Outcome {
        Outcome { health: ServiceHealth::Up, ..self.throttled() }
    }

    /// The outcome for a failure whose body the provider does not recognise. It never disables a device.
    pub fn failure_by_status(&self) -> Outcome {
        match self.status {
            300..=399 => self.failure(Verdict::Rejected, "redirected"),
            401 | 403 => self.failure(Verdict::CredentialFault, "bad_credentials"),
            413 => self.failure(Verdict::Rejected, "payload_too_large"),
            429 => self.throttled(),
            400..=499 if self.status != 408 => self.failure(Verdict::Rejected, "bad_request"),
            _ => self.retry(),
        }
    }

    /// The Retry-After header in seconds, whether it was given as seconds or as a date.
    fn retry_after(&self) -> Option<f64> {
        let value = self.header("retry-after")?.trim();
        let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default().as_secs_f64();
        value
            .parse()
            .ok()
            .filter(|seconds: &f64| seconds.is_finite())
            .or_else(|| httpdate::parse_http_date(value).ok().map(until))
    }
}
