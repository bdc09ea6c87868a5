//! Every call that the sender makes to Postgres. Each is one statement, so no transaction is ever
//! open across a network call.

mod connect;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::{Json, Type};

use crate::model::{Delivery, DeliveryReceipt, Message, Notification, Report};
use connect::Link;
pub use connect::{Refusal, Session, Target};

pub const BELL_CHANNEL: &str = "bellpush";

pub struct Db {
    /// Quoted, ready to stand before a name.
    schema: String,
    // Apart, so that a slow report or tick never delays a claim.
    claims: Link,
    reports: Link,
    ticks: Link,
}

/// What `bp_claim` handed out.
pub struct Claim {
    pub deliveries: Vec<Delivery>,
    pub jobs: usize,
    pub more: bool,
    pub held: bool,
    pub cursor: Value,
}

#[derive(Deserialize)]
struct ClaimJson {
    claim: Arc<str>,
    jobs: Vec<JobJson>,
    more: bool,
    held: bool,
    cursor: Value,
}

#[derive(Deserialize)]
struct JobJson {
    notification: Arc<Notification>,
    deliveries: Vec<DeliveryJson>,
}

#[derive(Deserialize)]
struct DeliveryJson {
    id: String,
    host: String,
    token: String,
}

impl ClaimJson {
    fn at(self, claimed_at: Instant) -> Claim {
        let jobs = self.jobs.len();
        let mut deliveries = Vec::with_capacity(jobs);
        for job in self.jobs {
            deliveries.extend(job.deliveries.into_iter().map(|DeliveryJson { id, host, token }| Delivery {
                id,
                host,
                token,
                claimed_at,
                claim: self.claim.clone(),
                notification: job.notification.clone(),
            }));
        }
        Claim { deliveries, jobs, more: self.more, held: self.held, cursor: self.cursor }
    }
}

#[derive(Deserialize)]
pub struct Reported {
    pub again: Vec<String>,
    pub invalid: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notified {
    pub outcome: String,
    pub notification_id: Option<String>,
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct Ticked {
    pub done: u64,
    pub more: bool,
}

/// The answers of `_bp_arm`, which describes them.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arming {
    Armed,
    Callers,
    Peer,
    Held,
    Off,
}

impl Db {
    /// Connects, and finds the schema that Bellpush is installed in.
    pub async fn open(target: &Arc<Target>, schema: Option<&str>) -> Result<Self> {
        let claims = Link::new(target);
        let sql = "SELECT pg_catalog.quote_ident(n.nspname) FROM pg_catalog.pg_proc p
                   JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
                   WHERE p.proname = 'bp_claim' AND ($1 IS NULL OR n.nspname = $1)";
        let found: Vec<String> =
            claims.query(sql, &[(&schema, Type::TEXT)]).await?.iter().map(|row| row.get(0)).collect();
        let problem = match (found.as_slice(), schema) {
            ([schema], _) => {
                return Ok(Self {
                    schema: schema.clone(),
                    claims,
                    reports: Link::new(target),
                    ticks: Link::new(target),
                });
            }
            ([], None) => "Bellpush is not installed in this database: run CREATE EXTENSION bellpush there".to_owned(),
            ([], Some(schema)) => format!(
                "Bellpush is not installed in the schema {schema}: mend `schema` in the config, or leave it out"
            ),
            (several, _) => format!(
                "Bellpush is in several schemas ({}): choose one with `schema` in the config",
                several.join(", ")
            ),
        };
        Err(Refusal(problem).into())
    }

    pub async fn add_provider(&self, key: &str, retry_policy: Option<&str>) -> Result<()> {
        let sql = format!("SELECT {}.bp_add_provider($1, $2)", self.schema);
        let options = json!({ "retryPolicy": retry_policy });
        self.claims.query(&sql, &[(&key, Type::TEXT), (&options, Type::JSONB)]).await.map(drop)
    }

    pub async fn claim(
        &self,
        provider: &str,
        max_jobs: usize,
        lease: Duration,
        skip_hosts: &[String],
        cursor: Option<&Value>,
    ) -> Result<Claim> {
        let sql = format!("SELECT {}.bp_claim($1, $2, $3 * interval '1 s', $4)", self.schema);
        let options = json!({ "skipHosts": skip_hosts, "cursor": cursor });
        let claimed_at = Instant::now();
        let params: &connect::Params = &[
            (&provider, Type::TEXT),
            (&i32::try_from(max_jobs)?, Type::INT4),
            (&lease.as_secs_f64(), Type::FLOAT8),
            (&options, Type::JSONB),
        ];
        Ok(answer::<ClaimJson>(self.claims.query(&sql, params).await?)?.at(claimed_at))
    }

    pub async fn report(&self, reports: &[Report]) -> Result<Reported> {
        let sql = format!("SELECT {}.bp_report($1::jsonb)", self.schema);
        answer(self.reports.query(&sql, &[(&serde_json::to_string(reports)?, Type::TEXT)]).await?)
    }

    pub async fn tick(&self) -> Result<Ticked> {
        answer(self.ticks.query(&format!("SELECT {}.bp_tick()", self.schema), &[]).await?)
    }

    /// `bp_notify`, and in the same transaction a claim for each provider, so that no other sender gets there first.
    pub async fn notify_and_claim(
        &self,
        message: &Message,
        providers: &[&str],
        lease: Duration,
    ) -> Result<(Notified, Vec<Claim>)> {
        let sql = format!(
            "SELECT jsonb_build_array(notified, ARRAY(
                 SELECT {schema}.bp_claim(provider, 1, $15 * interval '1 s', jsonb_build_object('notificationId', notified -> 'notificationId'))
                 FROM unnest($14) provider WHERE notified ->> 'outcome' = 'delivered'))
             FROM {schema}.bp_notify($1, $2, $3, $4, $5, $6, $7, $8, NULL::timestamptz, $9 * interval '1 s', $10, $11, $12, $13) notified",
            schema = self.schema
        );
        let claimed_at = Instant::now();
        let params: &connect::Params = &[
            (&message.user_id, Type::TEXT),
            (&message.title, Type::TEXT),
            (&message.body, Type::TEXT),
            (&message.url, Type::TEXT),
            (&message.data, Type::JSONB),
            (&message.r#type, Type::TEXT),
            (&message.channels, Type::TEXT_ARRAY),
            (&message.priority, Type::TEXT),
            (&message.ttl.map(|ttl| ttl.as_secs_f64()), Type::FLOAT8),
            (&message.collapse_key, Type::TEXT),
            (&message.idempotency_key, Type::TEXT),
            (&message.cancel_key, Type::TEXT),
            (&message.options, Type::JSONB),
            (&providers, Type::TEXT_ARRAY),
            (&lease.as_secs_f64(), Type::FLOAT8),
        ];
        let (notified, claims): (Notified, Vec<ClaimJson>) = answer(self.claims.query(&sql, params).await?)?;
        Ok((notified, claims.into_iter().map(|claim| claim.at(claimed_at)).collect()))
    }

    pub async fn deliveries_of(&self, notification_id: &str) -> Result<Vec<DeliveryReceipt>> {
        let sql = format!(
            "SELECT coalesce(jsonb_agg(jsonb_build_object(
                 'id', d.id::text, 'channel', d.channel, 'provider', d.provider, 'deviceId', d.device_id::text,
                 'status', d.status, 'error', d.error, 'response', d.response, 'retryAt', j.run_at) ORDER BY d.id), '[]')
             FROM {schema}.bp_delivery d LEFT JOIN {schema}.bp_job j ON j.id = d.job_id AND j.status = 'pending'
             WHERE d.notification_id = $1::bigint",
            schema = self.schema
        );
        answer(self.claims.query(&sql, &[(&notification_id, Type::TEXT)]).await?)
    }

    /// Rings from a connection other than the one that listens.
    pub async fn ring(&self, payload: &str) -> Result<()> {
        self.ticks
            .query("SELECT pg_catalog.pg_notify($1, $2)", &[(&BELL_CHANNEL, Type::TEXT), (&payload, Type::TEXT)])
            .await
            .map(drop)
    }

    pub async fn arm(&self, listener: &Session, provider: &str) -> Result<Arming> {
        answer(
            listener
                .query(&format!("SELECT to_jsonb({}._bp_arm($1))", self.schema), &[(&provider, Type::TEXT)])
                .await?,
        )
    }

    pub async fn disarm(&self, listener: &Session, provider: &str) -> Result<()> {
        listener.query(&format!("SELECT {}._bp_disarm($1)", self.schema), &[(&provider, Type::TEXT)]).await.map(drop)
    }
}

/// The one JSON value that a call returned.
fn answer<T: DeserializeOwned>(rows: Vec<Row>) -> Result<T> {
    Ok(rows.first().context("Postgres returned no row")?.try_get::<_, Json<T>>(0)?.0)
}
