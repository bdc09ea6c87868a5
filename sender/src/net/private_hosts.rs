//! Keeps calls to webhooks and bridges out of the sender's own network. Their URLs come from the
//! database, whose admins need not be trusted with all that the sender can reach.

use std::net::SocketAddr;
use std::{error, fmt, vec};

use anyhow::{Context, Result};
use bellpush_config::{is_public, web_url};
use hyper_util::client::legacy::connect::dns::Name;
use tower::BoxError;
use url::Url;

#[derive(Debug)]
pub struct PrivateAddressError;

impl fmt::Display for PrivateAddressError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("its host has a private address: if you trust it, add it to allowed_private_hosts")
    }
}

impl error::Error for PrivateAddressError {}

/// The config's `allowed_private_hosts`. An entry without a port is for every port.
pub struct PrivateHosts(Vec<(String, Option<u16>)>);

impl PrivateHosts {
    pub fn parse(entries: &[String]) -> Result<Self> {
        let parse_entry = |entry: &str| {
            let name = entry.split_once("://").map_or(entry, |(_, name)| name).trim_end_matches('/');
            let url = web_url(&format!("http://{name}")).filter(|_| !name.contains(['/', '*', '?', '#']))?;
            Some((url.host_str()?.to_owned(), url.port().or(name.ends_with(":80").then_some(80))))
        };
        let entries = entries.iter().zip(1..).map(|(entry, position)| {
            parse_entry(entry).with_context(|| format!("entry {position} must be a host or host:port, with no path"))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    /// Whether the addresses of a URL's host name must be checked as it is resolved. An IP address in the URL is never
    /// resolved, so it is checked here.
    pub fn must_be_public(&self, url: &Url) -> Result<bool, PrivateAddressError> {
        let host = url.host_str().unwrap_or_default();
        let on_its_port = |port: &Option<u16>| port.is_none() || *port == url.port_or_known_default();
        if self.0.iter().any(|(allowed, port)| allowed == host && on_its_port(port)) {
            return Ok(false);
        }
        match host.trim_matches(['[', ']']).parse() {
            Ok(address) => is_public(address).then_some(false).ok_or(PrivateAddressError),
            Err(_) => Ok(true),
        }
    }
}

/// Resolves a name, and refuses private addresses if it is `guarded_host`. Those checked are the very ones that are
/// then connected to, so the name cannot change in between. Any other name is a proxy's, and passes.
pub async fn resolve(name: Name, guarded_host: Option<String>) -> Result<vec::IntoIter<SocketAddr>, BoxError> {
    let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
    if guarded_host.as_deref() == Some(name.as_str()) && !found.iter().all(|address| is_public(address.ip())) {
        return Err(PrivateAddressError.into());
    }
    Ok(found.into_iter())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_a_url_is_judged_in_any_spelling_and_an_entry_allows_only_its_host_and_port() {
        let allowed = PrivateHosts::parse(&["10.0.0.7".into(), "http://10.0.0.8:80/".into()]).unwrap();
        let admits = |host: &str| allowed.must_be_public(&web_url(&format!("http://{host}/")).unwrap()).is_ok();
        for host in
            "127.1 2130706433 0x7f.0.0.1 0.0.0.0 10.0.0.9 10.0.0.8:81 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 \
                     [::1] [::] [::ffff:10.0.0.1] [fd00::1] [fe80::1] [64:ff9b::10.0.0.1] [2002:a00:1::]"
                .split(' ')
        {
            assert!(!admits(host), "{host}");
        }
        for host in
            "10.0.0.7:3000 10.0.0.8 172.32.0.1 203.0.113.1 [2001:db8::1] [::ffff:203.0.113.1] [64:ff9b::203.0.113.1]"
                .split(' ')
        {
            assert!(admits(host), "{host}");
        }
    }
}
