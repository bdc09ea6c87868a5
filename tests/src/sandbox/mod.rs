//! Strict stand-ins for Web Push, APNs and FCM, over real TLS and HTTP/2 on loopback.
//!
//! Each checks a request as its service documents, and shares no code with the sender. They show that
//! the sender agrees with that documentation, which is not the same as having reached a real device.

mod apns;
mod crypto;
mod fcm;
mod server;
mod service;
mod web_push;

use std::path::Path;

use tokio::runtime::Runtime;
use toml::{Table, toml};

pub use apns::Apns;
pub use crypto::{KEYS, base64url, decrypt, new_p256_key, public_point};
pub use fcm::Fcm;
pub use service::{Device, Fate, Reply, Request, Service};
pub use web_push::WebPush;

pub struct Sandbox {
    pub web_push: Service<WebPush>,
    /// A second push service, as when a user has both Chrome and Firefox.
    pub other_web_push: Service<WebPush>,
    pub apns: Service<Apns>,
    pub fcm: Service<Fcm>,
    _runtime: Runtime,
}

impl Default for Sandbox {
    fn default() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self {
            web_push: Service::start(&runtime),
            other_web_push: Service::start(&runtime),
            apns: Service::start(&runtime),
            fcm: Service::start(&runtime),
            _runtime: runtime,
        }
    }
}

impl Sandbox {
    /// Writes the keys that these services accept, and returns a config that uses them.
    pub fn write_keys(&self, directory: &Path) -> Table {
        for (name, contents) in [
            ("ca.pem", KEYS.certificate.to_pem().unwrap()),
            ("AuthKey.p8", KEYS.apns.private_key_to_pem_pkcs8().unwrap()),
            ("service-account.json", format!("{:#}", self.fcm.service_account(&KEYS.fcm)).into()),
        ] {
            std::fs::write(directory.join(name), contents).unwrap();
        }
        let vapid = base64url(KEYS.vapid.ec_key().unwrap().private_key().to_vec_padded(32).unwrap());
        let hosts = vec![self.web_push.host(), self.other_web_push.host()];
        let (apns_url, fcm_url) = (self.apns.url(), self.fcm.url());
        let (key_id, team_id, topic) = (apns::KEY_ID, apns::TEAM_ID, apns::TOPIC);
        toml! {
            [providers.web-push]
            private_key = vapid
            subject = "mailto:ops@example.com"
            allowed_hosts = hosts
            ca_file = "ca.pem"

            [providers.apns]
            key = { file = "AuthKey.p8" }
            key_id = key_id
            team_id = team_id
            topic = topic
            endpoint = apns_url
            ca_file = "ca.pem"

            [providers.fcm]
            service_account = { file = "service-account.json" }
            endpoint = fcm_url
            ca_file = "ca.pem"
        }
    }
}
