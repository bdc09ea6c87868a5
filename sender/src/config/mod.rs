//! The sender's part of `bellpush.toml`. No error here quotes a line of the file or a secret value.

#[cfg(feature = "bullmq")]
mod bullmq;
mod provider;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bellpush_config::{deserialize, directory_of, duration, listen_address, parse_toml, read_text, resolve_table};
use serde::Deserialize;
use toml::{Table, Value};

use crate::providers::KINDS;
#[cfg(feature = "bullmq")]
pub use bullmq::BullMq;
pub use provider::{Concurrency, ProviderConfig};

/// A config file, read and checked.
pub struct Config {
    pub(crate) database_url: String,
    pub(crate) listen_url: Option<String>,
    pub(crate) schema: Option<String>,
    pub(crate) metrics: Option<SocketAddr>,
    /// It is `Some` in a dry run, and then lists the users who are still sent to.
    pub(crate) only_users: Option<Vec<String>>,
    pub(crate) allowed_private_hosts: Vec<String>,
    pub(crate) queue: Queue,
    #[cfg(feature = "bullmq")]
    pub(crate) bullmq: Option<BullMq>,
    /// The providers in the file, and the built-in ones that call webhooks and bridges.
    pub(crate) providers: Vec<ProviderConfig>,
}

/// The top level of the file, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    database_url: String,
    listen_url: Option<String>,
    schema: Option<String>,
    metrics: Option<String>,
    #[serde(default)]
    dry_run: bool,
    only_users: Option<Vec<Value>>,
    #[serde(default)]
    allowed_private_hosts: Vec<String>,
    #[serde(default)]
    queue: Queue,
    #[serde(default)]
    providers: BTreeMap<String, Table>,
}

/// The `[queue]` table.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    pub batch_size: usize,
    pub max_batch_size: usize,
    #[serde(deserialize_with = "duration")]
    pub poll_interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub visibility_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub shutdown_timeout: Duration,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            batch_size: 10,
            max_batch_size: 500,
            poll_interval: Duration::from_secs(1),
            visibility_timeout: Duration::from_secs(300),
            // This and the time to save results fit in the ten seconds that Docker gives a container to stop.
            shutdown_timeout: Duration::from_secs(5),
        }
    }
}

impl Config {
    /// Reads the file, and the environment variables and files that it names.
    pub fn load(path: &Path) -> Result<Self> {
        ensure!(
            path.exists(),
            "there is no {}: give the path of your config (--config), \
             or if you have none create it with `bellpush init`",
            path.display()
        );
        Self::parse(&read_text(path)?, directory_of(path)).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, directory: &Path) -> Result<Self> {
        let mut table = parse_toml(text)?;
        // These tables are for other processes. They may name variables that are not set for this one.
        table.retain(|key, _| !["studio", "gateway"].contains(&key));
        let mut table = resolve_table(table, directory)?;
        let bullmq = take_bullmq(&mut table)?;
        ensure!(
            cfg!(feature = "bullmq") || bullmq.is_none(),
            "this sender was built without the feature bullmq: use one that has it, or remove [queue.bullmq]"
        );
        let file: File = deserialize(table)?;
        file.queue.check()?;
        let built_in = KINDS.iter().filter(|kind| kind.is_for_calls).map(|kind| kind.name);
        let implied = built_in.filter(|key| !file.providers.contains_key(*key));
        let tables = file.providers.iter().map(|(key, table)| (key.as_str(), Some(table.clone())));
        let providers = tables.chain(implied.map(|key| (key, None))).map(|(key, table)| {
            ProviderConfig::new(key, table, &file.queue, directory).with_context(|| format!("providers.{key}"))
        });
        ensure!(
            file.dry_run || file.only_users.is_none(),
            "only_users is for a dry run, and without one everybody is sent to: set dry_run = true, or remove it"
        );
        let only_users = file.only_users.unwrap_or_default().into_iter().map(|user| match user {
            Value::String(id) => Ok(id),
            Value::Integer(id) => Ok(id.to_string()),
            _ => bail!("only_users must be a list of user ids"),
        });
        Ok(Self {
            only_users: file.dry_run.then(|| only_users.collect()).transpose()?,
            metrics: file.metrics.as_deref().map(|text| listen_address(text, 9464)).transpose().context("metrics")?,
            providers: providers.collect::<Result<_>>()?,
            allowed_private_hosts: file.allowed_private_hosts,
            database_url: file.database_url,
            listen_url: file.listen_url,
            schema: file.schema,
            queue: file.queue,
            #[cfg(feature = "bullmq")]
            bullmq: bullmq.map(|table| BullMq::new(table, directory)).transpose().context("queue.bullmq")?,
        })
    }
}

/// Removes `[queue.bullmq]` from the config, and returns it. It also lengthens the default `poll_interval`, since with
/// BullMQ a poll only has to find the jobs that Redis has lost.
fn take_bullmq(config: &mut Table) -> Result<Option<Table>> {
    let Some(Value::Table(queue)) = config.get_mut("queue") else { return Ok(None) };
    let Some(bullmq) = queue.remove("bullmq") else { return Ok(None) };
    let Value::Table(bullmq) = bullmq else { bail!("queue.bullmq must be a table: [queue.bullmq], with a connection") };
    queue.entry("poll_interval").or_insert("10s".into());
    Ok(Some(bullmq))
}

impl Queue {
    fn check(&self) -> Result<()> {
        ensure!((1..=10_000).contains(&self.max_batch_size), "queue.max_batch_size must be from 1 to 10000");
        ensure!((1..=10_000).contains(&self.batch_size), "queue.batch_size must be from 1 to 10000");
        Ok(())
    }
}
