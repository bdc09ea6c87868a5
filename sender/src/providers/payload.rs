//! What the services' messages have in common.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::RequestBuilder;
use serde_json::{Map, Value};

use crate::model::{Notification, Outcome, Verdict};
use crate::net::guard::web_url;

/// The JSON that `build` makes of the title and body, shortened if need be until it fits in
/// `max_bytes`. The longer of the two gives way first.
pub fn fit(
    notification: &Notification,
    max_bytes: usize,
    build: impl Fn(&str, Option<&str>) -> Value,
) -> Result<String, Outcome> {
    let (title, body) = (notification.title.as_deref().unwrap_or_default(), notification.body.as_deref());
    let within = |text_bytes: usize| {
        let message = build(&shorten(title, text_bytes), body.map(|body| shorten(body, text_bytes)).as_deref());
        let json = serde_json::to_string(&message).expect("a Value is valid JSON");
        if json.len() <= max_bytes { Ok(json) } else { Err(json.len()) }
    };
    if let Ok(whole) = within(max_bytes) {
        return Ok(whole);
    }

    let mut best = within(0).map_err(|size| {
        let detail =
            format!("the message is {size} bytes without its text, and this service takes {max_bytes}: send less data");
        Outcome::failure(Verdict::Rejected, "payload_too_large", detail)
    })?;
    let (mut fits, mut too_long) = (0, max_bytes);
    while too_long - fits > 1 {
        let middle = fits.midpoint(too_long);
        match within(middle) {
            Ok(message) => (best, fits) = (message, middle),
            Err(_) => too_long = middle,
        }
    }
    Ok(best)
}

fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    const ELLIPSIS: &str = "…";
    if text.len() <= bytes + ELLIPSIS.len() {
        return text.into();
    }
    format!("{}{ELLIPSIS}", &text[..text.floor_char_boundary(bytes)]).into()
}

/// The url, if it leads anywhere outside the app.
pub fn link(notification: &Notification) -> Option<String> {
    notification.url.as_deref().and_then(web_url).map(String::from)
}

/// The title, the body and the link, a line each, in `max_units` of UTF-16. The text passes through `escape`,
/// and is what gives way: half a link is of no use.
pub fn lines(notification: &Notification, max_units: usize, escape: impl Fn(&str) -> String) -> String {
    let link = link(notification)
        .filter(|link| link.len() < max_units / 2)
        .map(|link| format!("\n{link}"))
        .unwrap_or_default();
    let text = [&notification.title, &notification.body].into_iter().flatten().cloned().collect::<Vec<_>>().join("\n");
    let within = |bytes: usize| escape(&shorten(&text, bytes)) + &link;
    let ends: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).take(max_units + 1).collect();
    let fitting = ends.partition_point(|bytes| within(*bytes).encode_utf16().count() <= max_units);
    within(ends[fitting.saturating_sub(1)])
}

/// What an app receives beside the alert: the caller's data, the id, the url, and `extras`. A key
/// of the caller's that is taken, by these or by the service, becomes `data_<key>`.
pub fn app_data<const N: usize>(
    notification: &Notification,
    extras: [(&str, Option<Value>); N],
    is_reserved: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    let mut fields = members(extras);
    let is_taken = |key: &str| matches!(key, "notificationId" | "url") || is_reserved(key) || fields.contains_key(key);
    let data = notification.data.iter().map(|(key, value)| (key.clone(), value.clone()));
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

/// Those of these members that have a value. It is for our own fields: a caller's data keeps its nulls.
pub fn members<const N: usize>(given: [(&str, Option<Value>); N]) -> Map<String, Value> {
    let mut members = Map::new();
    members.extend(
        given.into_iter().filter_map(|(key, value)| Some((key, value?))).map(|(key, value)| (key.to_owned(), value)),
    );
    members
}

/// An object of those members, unless none has a value.
pub fn object<const N: usize>(given: [(&str, Option<Value>); N]) -> Option<Value> {
    Some(members(given)).filter(|members| !members.is_empty()).map(Value::Object)
}

/// A text as a member's value.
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

/// Those of `ours` that have a value, with a caller's raw headers over them. SQL has checked their names and values.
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

pub fn set_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header("content-type", "application/json").body(body.to_string())
}

pub fn set_headers(request: RequestBuilder, headers: &Headers) -> RequestBuilder {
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
pub fn hashed(collapse_key: &str) -> String {
    URL_SAFE_NO_PAD.encode(&openssl::sha::sha256(collapse_key.as_bytes())[..24])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_is_shortened_only_as_far_as_the_limit_needs() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let limit = random.usize(40..600);
            let mut text = || {
                (0..random.usize(1..300))
                    .map(|_| random.choice(['a', 'é', '語', '🔔', '"', '\u{1}']).unwrap())
                    .collect::<String>()
            };
            let (title, body) = (text(), text());
            let notification =
                Notification { title: Some(title.clone()), body: Some(body.clone()), ..Notification::default() };
            let build = |title: &str, body: Option<&str>| json!([title, body]);

            let message: Value = fit(&notification, limit, build).unwrap().parse().unwrap();

            let (size, whole) = (message.to_string().len(), build(&title, Some(&body)));
            assert!(size <= limit);
            if whole.to_string().len() <= limit {
                assert_eq!(message, whole);
            } else {
                // One more step could add an escaped character to each text, or give one back its last three.
                assert!(size + 30 > limit, "{size} of {limit}");
                assert!(title.starts_with(message[0].as_str().unwrap().trim_end_matches('…')));
                assert!(body.starts_with(message[1].as_str().unwrap().trim_end_matches('…')));
            }
        }
    }

    #[test]
    fn lines_fit_once_escaped_and_keep_their_link_whole() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let body: String =
                (0..random.usize(..150)).map(|_| random.choice(['a', '語', '🔔', '<']).unwrap()).collect();
            let (title, url) = (Some("Hi".to_owned()), Some("https://shop.example/7".to_owned()));
            let notification = Notification { title, body: Some(body.clone()), url, ..Notification::default() };
            let (limit, escape) = (random.usize(50..300), |text: &str| text.replace('<', "&lt;"));

            let (text, whole) =
                (lines(&notification, limit, escape), format!("Hi\n{}\nhttps://shop.example/7", escape(&body)));

            let units = text.encode_utf16().count();
            assert!(units <= limit && text.ends_with("\nhttps://shop.example/7"));
            assert!(if whole.encode_utf16().count() <= limit { text == whole } else { units + 16 > limit }, "{text}");
        }
    }

    #[test]
    fn a_renamed_key_overwrites_no_other() {
        let data = json!({ "url": 1, "data_url": 2, "aps": 3, "plain": null });
        let notification =
            Notification { id: "7".to_owned(), data: data.as_object().unwrap().clone(), ..Notification::default() };
        assert_eq!(
            Value::Object(app_data(&notification, [], |key| key == "aps")),
            json!({ "notificationId": "7", "data_data_url": 1, "data_url": 2, "data_aps": 3, "plain": null })
        );
    }
}
