//! The services. Each builds a request from a [`Delivery`], and maps the reply to an [`Outcome`].

mod apns;
mod fcm;
mod payload;
mod web_push;

use anyhow::{Result, bail};
use futures_util::future::BoxFuture;

use crate::config::ProviderConfig;
use crate::model::{Delivery, Outcome};
pub use web_push::vapid_subject;

pub trait Provider: Send + Sync {
    /// One attempt. Both sides are outcomes: `Err` is only a way to return one early.
    fn send<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<Outcome, Outcome>>;

    /// Names the key and the app that it sends as, so that SQL can tell whose successes count as evidence.
    fn credential(&self) -> String;
}

pub fn build(config: &ProviderConfig) -> Result<Box<dyn Provider>> {
    Ok(match config.kind() {
        "web-push" => Box::new(web_push::WebPush::new(config)?),
        "apns" => Box::new(apns::Apns::new(config)?),
        "fcm" => Box::new(fcm::Fcm::new(config)?),
        _ => bail!(
            r#"unknown provider: use web-push, apns or fcm, alone or with a name, as in [providers."apns:sandbox"]"#
        ),
    })
}
