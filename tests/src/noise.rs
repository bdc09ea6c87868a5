//! Seeded, awkward input for property tests.

use fastrand::Rng;
use serde_json::{Value, json};

/// Parted by `¦`.
const PIECES: &str = "¦ ¦\n¦\t¦\"¦'¦\\¦\\u0000¦\\ud800¦{¦}¦[¦]¦{{¦}}¦|¦.¦,¦:¦=¦%¦%s¦$1¦*¦/¦?¦#¦-¦0¦-1¦1.5¦1e999¦é¦💥¦\u{202e}¦\u{feff}¦null¦true¦\
    infinity¦NaN¦99999999999999999999¦2026-02-30¦24:00¦1 h¦-1 day¦178000000 years¦data.¦user.¦default:¦unread¦apns¦https://";

pub fn text(random: &mut Rng) -> String {
    let pieces: Vec<&str> = PIECES.split('¦').collect();
    let text: String = (0..random.usize(1..4)).map(|_| pieces[random.usize(..pieces.len())]).collect();
    if random.u8(..30) == 0 { text.repeat(300) } else { text }
}

pub fn json(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => random.choice([json!(null), json!(true), json!(false)]).unwrap(),
        1 => random.choice(["0", "-1", "7", "0.5", "2147483648", "1e30", "-1e400"]).unwrap().parse().unwrap(),
        2..5 => text(random).into(),
        5 => (0..random.usize(..3)).map(|_| json(random, depth - 1)).collect(),
        _ => (0..random.usize(..3)).map(|_| (text(random), json(random, depth - 1))).collect(),
    }
}

/// `good` with a few characters cut out, or put in.
pub fn damaged_text(random: &mut Rng, good: &str) -> String {
    let mut characters: Vec<char> = good.chars().collect();
    let start = random.usize(..=characters.len());
    let end = characters.len().min(start + random.choice([0, 0, 1, 3, 1000]).unwrap());
    characters.splice(start..end, text(random).chars());
    characters.into_iter().collect()
}

/// `good` with one value, at any depth, damaged or replaced.
pub fn damaged_json(random: &mut Rng, good: &Value) -> Value {
    let mut whole = good.clone();
    let mut part = &mut whole;
    while random.u8(..8) > 0
        && (part.as_object().is_some_and(|map| !map.is_empty()) || part.as_array().is_some_and(|list| !list.is_empty()))
    {
        part = match part {
            Value::Object(members) => random.choice(members.values_mut()).unwrap(),
            list => random.choice(list.as_array_mut().unwrap()).unwrap(),
        };
    }
    *part = match part.as_str() {
        Some(text) if random.bool() => damaged_text(random, text).into(),
        _ => json(random, 2),
    };
    whole
}
