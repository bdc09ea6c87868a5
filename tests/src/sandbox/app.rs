//! The app's own server, to which webhooks, bridges and `email-webhook` lead.

use super::server::require;
use super::service::{Device, Reply, Request, Rules, Service};

#[derive(Default)]
pub struct App;

impl Service<App> {
    /// A path that answers `{}` unless it is scripted. Its token is its URL.
    pub fn endpoint(&self, path: &str) -> Device {
        self.device("", path.to_owned(), format!("{}{path}", self.url()))
    }
}

impl Rules for App {
    fn check(&self, request: &mut Request) -> Result<Reply, Reply> {
        request.device = request.path.clone();
        request.payload = request.json()?;
        require(request.header("webhook-signature").starts_with("v1,"), Reply::new(401, "unsigned"))?;
        Ok(Reply::new(200, "{}"))
    }
}
