//! The sandbox's keys, and the receiving side of JWS and RFC 8291, written from the RFCs.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, BigNumContext};
use openssl::derive::Deriver;
use openssl::ec::{EcGroup, EcKey, EcPoint, PointConversionForm};
use openssl::ecdsa::EcdsaSig;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{HasPublic, Id, PKey, Private, Public};
use openssl::rsa::Rsa;
use openssl::sign::{Signer, Verifier};
use openssl::symm::{Cipher, decrypt_aead};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};
use serde_json::Value;

pub struct Keys {
    pub vapid: PKey<Private>,
    pub apns: PKey<Private>,
    pub fcm: PKey<Private>,
    pub tls: PKey<Private>,
    /// Self-signed, for 127.0.0.1.
    pub certificate: X509,
}

pub static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let tls = new_p256_key();
    let fcm = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
    Keys { vapid: new_p256_key(), apns: new_p256_key(), fcm, certificate: certificate(&tls).unwrap(), tls }
});

fn certificate(key: &PKey<Private>) -> Result<X509> {
    let mut name = X509Name::builder()?;
    name.append_entry_by_text("CN", "Bellpush sandbox")?;
    let name = name.build();
    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(&name)?;
    builder.set_pubkey(key)?;
    builder.set_not_before(&*Asn1Time::from_unix(now() - 60)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(30)?)?;
    builder
        .append_extension(SubjectAlternativeName::new().ip("127.0.0.1").build(&builder.x509v3_context(None, None))?)?;
    builder.sign(key, MessageDigest::sha256())?;
    Ok(builder.build())
}

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().try_into().unwrap()
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// Strictly: no padding, and no other alphabet.
pub fn from_base64url(text: &str) -> Result<Vec<u8>> {
    Ok(URL_SAFE_NO_PAD.decode(text)?)
}

fn p256() -> EcGroup {
    EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()
}

pub fn new_p256_key() -> PKey<Private> {
    PKey::from_ec_key(EcKey::generate(&p256()).unwrap()).unwrap()
}

pub fn public_point(key: &PKey<Private>) -> Vec<u8> {
    let mut context = BigNumContext::new().unwrap();
    key.ec_key().unwrap().public_key().to_bytes(&p256(), PointConversionForm::UNCOMPRESSED, &mut context).unwrap()
}

pub fn key_from_point(point: &[u8]) -> Result<PKey<Public>> {
    ensure!(point.len() == 65, "not an uncompressed point");
    let point = EcPoint::from_bytes(&p256(), point, &mut *BigNumContext::new()?)?;
    Ok(PKey::from_ec_key(EcKey::from_public_key(&p256(), &point)?)?)
}

/// A JWT's header and claims, if this key signed it.
pub fn verify_jwt(jwt: &str, key: &PKey<impl HasPublic>) -> Result<(Value, Value)> {
    let (signed, signature) = jwt.rsplit_once('.').context("no signature")?;
    let (header, claims) = signed.split_once('.').context("no claims")?;
    let header: Value = serde_json::from_slice(&from_base64url(header)?)?;
    let mut signature = from_base64url(signature)?;
    if key.id() == Id::EC {
        ensure!(header["alg"] == "ES256" && signature.len() == 64, "not ES256");
        let (r, s) = (BigNum::from_slice(&signature[..32])?, BigNum::from_slice(&signature[32..])?);
        signature = EcdsaSig::from_private_components(r, s)?.to_der()?;
    } else {
        ensure!(header["alg"] == "RS256", "not RS256");
    }
    ensure!(
        Verifier::new(MessageDigest::sha256(), key)?.verify_oneshot(&signature, signed.as_bytes())?,
        "wrong signature"
    );
    Ok((header, serde_json::from_slice(&from_base64url(claims)?)?))
}

/// What a browser does with an aes128gcm body.
pub fn decrypt(body: &[u8], browser_key: &PKey<Private>, auth_secret: &[u8]) -> Result<Vec<u8>> {
    ensure!(body.len() >= 103 && body[20] == 65, "no room for a header and a record");
    let (salt, sender_point, record) = (&body[..16], &body[21..86], &body[86..]);
    ensure!(record.len() <= u32::from_be_bytes(body[16..20].try_into()?) as usize, "more than one record");

    let sender_key = key_from_point(sender_point)?;
    let mut agreement = Deriver::new(browser_key)?;
    agreement.set_peer(&sender_key)?;
    let key_info = [b"WebPush: info\0", &public_point(browser_key)[..], sender_point, b"\x01"].concat();
    let secret = hmac(salt, &hmac(&hmac(auth_secret, &agreement.derive_to_vec()?)?, &key_info)?)?;
    let key = hmac(&secret, b"Content-Encoding: aes128gcm\0\x01")?;
    let nonce = hmac(&secret, b"Content-Encoding: nonce\0\x01")?;

    let (ciphertext, tag) = record.split_at(record.len() - 16);
    let mut padded = decrypt_aead(Cipher::aes_128_gcm(), &key[..16], Some(&nonce[..12]), &[], ciphertext, tag)?;
    let delimiter = padded.iter().rposition(|&byte| byte != 0).context("no delimiter")?;
    ensure!(padded[delimiter] == 2, "not the last record");
    padded.truncate(delimiter);
    Ok(padded)
}

fn hmac(key: &[u8], data: &[u8]) -> Result<Vec<u8>> {
    Ok(Signer::new(MessageDigest::sha256(), &*PKey::hmac(key)?)?.sign_oneshot_to_vec(data)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sandbox_decrypts_the_example_in_rfc_8291_and_no_altered_copy() {
        let bytes = |text| from_base64url(text).unwrap();
        let point = bytes("BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4");
        let scalar = BigNum::from_slice(&bytes("q1dXpw3UpT5VOmu_cf_v6ih07Aems3njxI-JWgLcM94")).unwrap();
        let public = key_from_point(&point).unwrap().ec_key().unwrap();
        let key =
            PKey::from_ec_key(EcKey::from_private_components(&p256(), &scalar, public.public_key()).unwrap()).unwrap();
        let auth = bytes("BTBZMqHH6r4Tts7J_aSIgg");
        let mut body = bytes(
            "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8wEqKK6PBru3jl7A_\
             yl95bQpu6cVPTpK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN",
        );

        assert_eq!(decrypt(&body, &key, &auth).unwrap(), b"When I grow up, I want to be a watermelon");
        body[100] ^= 1;
        assert!(decrypt(&body, &key, &auth).is_err());
    }
}
