//! The webhooks of Slack and of Discord.

use serde_json::json;

use super::server::require;
use super::service::{Device, Reply, Request, Rules, Service};
use crate::random_bytes;

#[derive(Default)]
pub struct Slack;

#[derive(Default)]
pub struct Discord;

impl Service<Slack> {
    pub fn channel(&self) -> Device {
        let path = format!("/services/T0001/B0001/{}", hex::encode(random_bytes(12)));
        self.device("slack", path.clone(), self.url() + &path)
    }
}

impl Service<Discord> {
    pub fn channel(&self) -> Device {
        let path = format!("/api/webhooks/1001/{}", hex::encode(random_bytes(34)));
        self.device("discord", path.clone(), self.url() + &path)
    }
}

impl Rules for Slack {
    fn check(&self, request: &mut Request) -> Result<Reply, Reply> {
        request.device = request.path.clone();
        request.payload = request.json().map_err(|_| Reply::new(400, "invalid_payload"))?;
        require(request.payload["text"].as_str().is_some_and(|text| !text.is_empty()), Reply::new(400, "no_text"))?;
        Ok(Reply::new(200, "ok"))
    }
}

impl Rules for Discord {
    fn check(&self, request: &mut Request) -> Result<Reply, Reply> {
        request.payload = request.json()?;
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        request.device = path.to_owned();
        let length = request.payload["content"].as_str().unwrap_or_default().chars().count();
        require(
            (1..=2000).contains(&length),
            Reply::new(400, json!({ "code": 50035, "message": "Invalid Form Body" })),
        )?;
        Ok(match query.split('&').any(|pair| pair == "wait=true") {
            true => Reply::new(200, json!({ "id": fastrand::u64(..).to_string() })),
            false => Reply::new(204, ""),
        })
    }
}
