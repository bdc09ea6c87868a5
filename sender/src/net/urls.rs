//! Parsing and building the URLs of the services.

use anyhow::{Context, Result};
use bellpush_config::web_url;
use url::Url;

pub fn https_url(text: &str) -> Option<Url> {
    web_url(text).filter(|url| url.scheme() == "https")
}

/// Parses a provider's `endpoint` setting, or its default.
pub fn base_url(endpoint: Option<&str>, default: &str) -> Result<Url> {
    https_url(endpoint.unwrap_or(default)).with_context(|| format!("endpoint must be an https URL, such as {default}"))
}

/// `base` with more path segments, each escaped so that it stays one segment.
pub fn join(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
