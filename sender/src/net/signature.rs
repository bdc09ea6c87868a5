//! Signing a request by Standard Webhooks.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bellpush_config::decode_base64;
use bytes::Bytes;
use hkdf::hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::model::now;

use super::request::Request;

pub struct Secret(Hmac<Sha256>);

impl Secret {
    pub fn parse(text: &str) -> Result<Self> {
        let key = decode_base64(text.strip_prefix("whsec_").unwrap_or(text)).filter(|key| key.len() >= 24);
        let key = key.context(
            "it must be whsec_ and 24 or more bytes in base64: `echo whsec_$(openssl rand -base64 32)` makes one",
        )?;
        Ok(Self(Hmac::new_from_slice(&key).expect("HMAC takes a key of any length")))
    }

    fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let mac = self.0.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
        format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
    }
}

/// Adds this JSON body to the request, with a signature by each of `secrets`.
pub fn signed(request: Request, id: &str, secrets: &[Secret], body: &Bytes) -> Request {
    let timestamp = now().to_string();
    let signatures: Vec<String> = secrets.iter().map(|secret| secret.sign(id, &timestamp, body)).collect();
    request
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", signatures.join(" "))
        .json(body.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standards_own_example_gets_its_signature() {
        let secret = Secret::parse("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        assert_eq!(
            secret.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", br#"{"test": 2432232314}"#),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }
}
