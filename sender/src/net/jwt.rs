//! JSON Web Tokens: ES256 for Apple, RS256 for Google.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Private};
use openssl::sign::Signer;
use serde_json::{Value, json};

use crate::model::{Outcome, Verdict};

/// Signs `claims` with the algorithm that goes with the key.
pub fn sign(key: &PKey<Private>, key_id: Option<&str>, claims: &Value) -> Result<String, Outcome> {
    let mut header = json!({ "alg": if key.id() == Id::EC { "ES256" } else { "RS256" }, "typ": "JWT" });
    if let Some(key_id) = key_id {
        header["kid"] = key_id.into();
    }
    let signed = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = signature(key, signed.as_bytes()).map_err(cannot_sign)?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

pub fn cannot_sign(error: impl std::fmt::Display) -> Outcome {
    Outcome::failure(Verdict::CredentialFault, "bad_credentials", format!("cannot sign with this key: {error}"))
}

fn signature(key: &PKey<Private>, message: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let signature = Signer::new(MessageDigest::sha256(), key)?.sign_oneshot_to_vec(message)?;
    if key.id() != Id::EC {
        return Ok(signature);
    }
    // OpenSSL gives DER, and JWS wants the two numbers side by side.
    let numbers = EcdsaSig::from_der(&signature)?;
    Ok([numbers.r().to_vec_padded(32)?, numbers.s().to_vec_padded(32)?].concat())
}
