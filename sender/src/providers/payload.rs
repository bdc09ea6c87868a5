//! What the services' messages have in common.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bellpush_config::web_url;
use serde_json::{Map, Value};

use crate::model::Notification;
use crate::net::request::Request;

/// The notification's url, if it is an http or https one, and so works outside the app.
pub fn link(notification: &Notification) -> Option<String> {
    notification.url.as_deref().and_then(web_url).map(String::from)
}

/// What an app receives beside the alert: the caller's data, the id, the url, and `extras`. A key
/// of the caller's that is taken, by these or by the service, becomes `data_<key>`.
pub fn app_data<const N: usize>(
    notification: &Notification,
    data: &Map<String, Value>,
    extras: [(&str, Option<Value>); N],
    is_reserved: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    let mut fields = members(extras);
    let is_taken = |key: &str| matches!(key, "notificationId" | "url") || is_reserved(key) || fields.contains_key(key);
    let data = data.iter().map(|(key, value)| (key.clone(), value.clone()));
    let (moved, kept): (Vec<_>, Vec<_>) = data.partition(|(key, _)| is_taken(key));

    fields.extend(kept);
    for (mut key, value) in moved {
        key.insert_str(0, "data_");
        while fields.contains_key(&key) {
            key.insert_str(0, "data_");
        }
        fields.insert(key, value);
    }
    fields.insert("notificationId".to_owned(), notification.id.as_str().into());
    fields.extend(notification.url.as_deref().map(|url| ("url".to_owned(), url.into())));
    fields
}

/// Makes a JSON map of the members that have a value. Use it only for our own fields: a caller's data keeps its nulls.
pub fn members<const N: usize>(given: [(&str, Option<Value>); N]) -> Map<String, Value> {
    let mut members = Map::new();
    members.extend(
        given.into_iter().filter_map(|(key, value)| Some((key, value?))).map(|(key, value)| (key.to_owned(), value)),
    );
    members
}

/// Like [`members`], as a JSON object, or `None` if no member has a value.
pub fn object<const N: usize>(given: [(&str, Option<Value>); N]) -> Option<Value> {
    Some(members(given)).filter(|members| !members.is_empty()).map(Value::Object)
}

/// Makes an optional string into a value for [`members`].
pub fn text(value: &Option<String>) -> Option<Value> {
    value.as_deref().map(Value::from)
}

/// Merges a caller's raw fields, all but `headers`, over a message, as a JSON Merge Patch.
pub fn with_raw_fields(mut message: Value, raw: &Map<String, Value>) -> Value {
    let fields = raw.iter().filter(|(key, _)| *key != "headers").map(|(key, value)| (key.clone(), value.clone()));
    json_patch::merge(&mut message, &fields.collect());
    message
}

/// Header names in lower case, and their values.
pub type Headers = Vec<(Cow<'static, str>, Cow<'static, str>)>;

/// Merges a caller's raw headers over those of `ours` that have a value. SQL has checked their names and values.
pub fn with_raw_headers(
    ours: impl IntoIterator<Item = (&'static str, Option<Cow<'static, str>>)>,
    raw: &Map<String, Value>,
) -> Headers {
    let mut headers: Headers = ours.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    for (name, value) in raw.get("headers").and_then(Value::as_object).into_iter().flatten() {
        headers.retain(|(ours, _)| !ours.eq_ignore_ascii_case(name));
        headers.push((name.to_ascii_lowercase().into(), as_text(value.clone()).into()));
    }
    headers
}

pub fn set_headers(request: Request, headers: &Headers) -> Request {
    headers.iter().fold(request, |request, (name, value)| request.header(&**name, &**value))
}

/// A string as it is, and anything else as JSON text.
pub fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// 32 characters that stand for a collapse key where the key itself would not be allowed.
pub fn hash_collapse_key(collapse_key: &str) -> String {
    URL_SAFE_NO_PAD.encode(&openssl::sha::sha256(collapse_key.as_bytes())[..24])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_renamed_key_overwrites_no_other() {
        let data = json!({ "url": 1, "data_url": 2, "aps": 3, "plain": null });
        let notification = Notification { id: "7".to_owned(), ..Notification::default() };
        assert_eq!(
            Value::Object(app_data(&notification, data.as_object().unwrap(), [], |key| key == "aps")),
            json!({ "notificationId": "7", "data_data_url": 1, "data_url": 2, "data_aps": 3, "plain": null })
        );
    }
}
