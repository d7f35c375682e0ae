//! Shadow mode's report: how close a stored answer was to the one that the provider gave.

use std::collections::HashMap;

use cachecar_core::json::{Json, Kind, Node};
use cachecar_core::{Endpoint, Entry, sse};

use crate::metrics;

/// Members that hold what a model wrote, in any of the three APIs.
const WRITTEN: [&str; 6] = [
    "content",
    "text",
    "delta",
    "arguments",
    "partial_json",
    "input",
];
/// Members that differ from call to call, or that repeat the request or the stream so far.
const INCIDENTAL: [&str; 11] = [
    "id",
    "type",
    "role",
    "created",
    "usage",
    "signature",
    "thinking",
    "reasoning",
    "reasoning_content",
    "instructions",
    "tools",
];

/// Counts a hit that was held back, and how close the two answers were.
pub fn report_shadow(tier: &'static str, endpoint: Endpoint, stored: &Entry, fresh: &Entry) {
    let similarity = overlap(&text(endpoint, stored), &text(endpoint, fresh));
    metrics::shadow_hit(tier, similarity);
    tracing::debug!(tier, similarity, stored = %stored.key, fresh = %fresh.key, "shadow hit");
}

fn text(endpoint: Endpoint, entry: &Entry) -> String {
    let mut text = String::new();
    if !entry.streamed {
        let Ok(json) = Json::parse(entry.body.clone()) else {
            return String::from_utf8_lossy(&entry.body).into_owned();
        };
        match json.root().get("output") {
            Some(output) if endpoint == Endpoint::Responses => gather(output, false, &mut text),
            _ => gather(json.root(), !endpoint.generates(), &mut text),
        }
        return text;
    }
    for json in sse::frames(&entry.body).filter_map(|frame| frame.json()?.ok()) {
        // Other events of a Responses or Messages stream repeat what the deltas say.
        let root = json.root();
        if let Some(delta) = root.get("choices").or(root.get("delta")) {
            gather(delta, delta.kind() == Kind::String, &mut text);
        }
    }
    text
}

fn gather(node: Node<'_>, is_written: bool, text: &mut String) {
    match node.kind() {
        Kind::String if is_written => text.extend(node.as_str()),
        Kind::Number | Kind::Bool if is_written => {
            text.extend([" ", &String::from_utf8_lossy(node.raw()), " "]);
        }
        Kind::Array => node.items().for_each(|item| gather(item, is_written, text)),
        _ => {
            for (name, value) in node.members() {
                let is_among = |names: &[&str]| names.iter().any(|known| name.is(known));
                if !is_among(&INCIDENTAL) {
                    gather(value, is_written || is_among(&WRITTEN), text);
                }
            }
        }
    }
}

/// The share of words that two texts have in common: the F1 score of ROUGE-1.
fn overlap(a: &str, b: &str) -> f64 {
    let texts = [a.to_lowercase(), b.to_lowercase()];
    let mut counts = HashMap::<&str, [u32; 2]>::new();
    for (side, text) in texts.iter().enumerate() {
        let words = text.split(|c: char| !c.is_alphanumeric());
        for word in words.filter(|word| !word.is_empty()) {
            counts.entry(word).or_default()[side] += 1;
        }
    }
    let shared: u32 = counts.values().map(|[a, b]| 2 * a.min(b)).sum();
    match counts.values().flatten().sum::<u32>() {
        0 => f64::from(a == b),
        all => f64::from(shared) / f64::from(all),
    }
}
