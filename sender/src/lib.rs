//! The Bellpush sender: takes the notifications that Postgres has queued, hands them to the push
//! services, and tells Postgres what came of each. What to send, when to retry and when to give up
//! are all decided in SQL.
//!
//! The `bellpush` command is a thin shell over [`Sender`], which a Rust program can use itself:
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let config = bellpush::Config::load("bellpush.toml".as_ref())?;
//! let sender = bellpush::Sender::new(&config)?.connect().await?;
//! let receipt = sender.send(&bellpush::Message::new("42", "Your order shipped")).await?;
//! println!("{:?}", receipt.status);
//! # Ok(())
//! # }
//! ```

mod api;
mod config;
mod db;
#[cfg(feature = "gateway")]
mod gateway;
mod model;
mod net;
mod providers;
#[cfg(feature = "studio")]
mod studio;
mod trouble;
#[cfg(feature = "web")]
mod web;
mod worker;

pub use api::{DeliveryReceipt, Finding, Message, Receipt, SendStatus, Severity, Totals};
pub use config::{Config, Location};
pub use db::{install, install_script};
#[cfg(feature = "gateway")]
pub use gateway::gateway;
pub use net::keys::VapidKeyPair;
pub use providers::vapid_subject;
#[cfg(feature = "studio")]
pub use studio::studio;
pub use tokio_util::sync::CancellationToken;
pub use worker::{Connected, Sender, doctor};
