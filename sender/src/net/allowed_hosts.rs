//! Which URLs may be contacted. A Web Push endpoint or a chat webhook comes from an end user, who could
//! otherwise point the sender at any server that it can reach.

use anyhow::{Context, Result};
use url::Url;

use super::urls::https_url;

/// A list of `host`, `host:port` and `*.suffix`. Without a port, an entry means 443.
pub struct AllowedHosts(Vec<(String, u16)>);

impl AllowedHosts {
    pub fn parse<'a>(entries: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let parse_entry = |entry: &str| {
            let name = entry.strip_prefix("https://").unwrap_or(entry);
            let (dot, name) = name.strip_prefix("*.").map_or(("", name), |suffix| (".", suffix));
            let url = https_url(&format!("https://{name}"))
                .filter(|url| url.path() == "/" && !name.contains(['*', '?', '#']))?;
            Some((format!("{dot}{}", url.host_str()?), url.port_or_known_default()?))
        };
        let entries = entries.into_iter().zip(1..).map(|(entry, position)| {
            parse_entry(entry)
                .with_context(|| format!("entry {position} must be a host, host:port or *.suffix, with no path"))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    /// Returns the parsed URL if it is https, and its host and port are on the list.
    pub fn admit(&self, endpoint: &str) -> Option<Url> {
        let url = https_url(endpoint)?;
        let (host, port) = (url.host_str()?, url.port_or_known_default()?);
        let matches = |allowed: &str| if allowed.starts_with('.') { host.ends_with(allowed) } else { host == allowed };
        self.0.iter().any(|(allowed, allowed_port)| port == *allowed_port && matches(allowed)).then_some(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_admitted_only_on_a_dot_boundary_over_https_and_on_its_port() {
        let allowed = AllowedHosts::parse(["*.push.example", "exact.example", "https://Other.example:8443/"]).unwrap();
        for endpoint in [
            "https://a.push.example/x",
            "https://a.b.push.example:443/x",
            "https://EXACT.example/x",
            "https://other.example:8443/x",
        ] {
            assert!(allowed.admit(endpoint).is_some(), "{endpoint}");
        }
        for endpoint in [
            "https://push.example/x",
            "https://evilpush.example/x",
            "https://a.push.example.evil.example/x",
            "https://sub.exact.example/x",
            "https://exact.example:8443/x",
            "https://other.example/x",
            "http://exact.example/x",
            "https://exact.example@evil.example/x",
            "https://user@exact.example/x",
            "https://evil.example\\.push.example/x",
            "https://evil.example/#.push.example",
            "exact.example/x",
        ] {
            assert!(allowed.admit(endpoint).is_none(), "{endpoint}");
        }
    }
}
