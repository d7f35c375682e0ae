//! Shadow mode's report: how close a stored answer was to the one that the provider gave.

use std::collections::HashMap;

use cachecar_core::Entry;
use cachecar_wire::{Decoder, Endpoint, Event, PartKind};

use crate::metrics;

/// Counts a hit that was held back, and how close the two answers were.
pub fn report_shadow(tier: &'static str, endpoint: Endpoint, stored: &Entry, fresh: &Entry) {
    let similarity = overlap(&text(endpoint, stored), &text(endpoint, fresh));
    metrics::shadow_hit(tier, similarity);
    tracing::debug!(tier, similarity, stored = %stored.key, fresh = %fresh.key, "shadow hit");
}

/// What the model wrote, without its thinking. An answer that is no conversation's counts whole.
pub fn text(endpoint: Endpoint, entry: &Entry) -> String {
    let events = match endpoint.conversation() {
        None => return String::from_utf8_lossy(&entry.body).into_owned(),
        Some(dialect) if entry.streamed => Decoder::all(dialect, &entry.body),
        Some(dialect) => vec![dialect.decode(entry.body.clone())],
    };
    let deltas = events.iter().flat_map(Event::deltas);
    let said = deltas.filter(|it| !matches!(it.part.kind, PartKind::Thinking | PartKind::Aside));
    said.map(|it| it.text.as_str()).collect()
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
