//! The queries of [`Connected::send`](crate::Connected::send), which notifies and sends with no worker.

use anyhow::Result;
use bellpush_postgres::{Params, json_result};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::Db;
use super::claim::{CLAIM_COLUMNS, Claim, ClaimSettings, is_summary, read_claim};
use crate::api::{DeliveryReceipt, Message};

/// The result of `bp_notify`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NotifyResult {
    pub outcome: String,
    pub notification_id: Option<String>,
    pub error: Option<String>,
}

impl Db {
    /// Calls `bp_notify`, and claims its jobs in the same transaction, so that no running sender takes them first.
    /// There is one claim for each of `providers`, in their order.
    pub async fn notify_and_claim(
        &self,
        message: &Message,
        providers: &[&str],
        claim_settings: &ClaimSettings,
    ) -> Result<(NotifyResult, Vec<Claim>)> {
        let sql = format!(
            "SELECT {CLAIM_COLUMNS} FROM {}.notify_and_claim($1, $2, $3, $4, $5, $6, $7, $8, pg_catalog.make_interval(secs => $9),
                 $10, $11, $12, $13, $14, pg_catalog.make_interval(secs => $15), $16)",
            self.private_schema
        );
        let claimed_at = Instant::now();
        let params: &Params = &[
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
            (&claim_settings.visibility_timeout.as_secs_f64(), Type::FLOAT8),
            (&json!({ "onlyUsers": claim_settings.only_users }), Type::JSONB),
        ];
        let rows = self.claims.query(&sql, params).await?;
        let claims = rows.split_inclusive(is_summary).skip(1).map(|rows| read_claim(rows, claimed_at));
        Ok((json_result(&rows)?, claims.collect::<Result<_>>()?))
    }

    pub async fn deliveries_of(&self, notification_id: &str) -> Result<Vec<DeliveryReceipt>> {
        let sql = format!("SELECT {}.deliveries_of($1)", self.private_schema);
        json_result(self.claims.query(&sql, &[(&notification_id, Type::TEXT)]).await?)
    }
}
