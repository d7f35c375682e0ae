//! What Gemini charges for keeping a cache object. The catalogue has no such price.

use cachecar_core::{Cost, Record};

/// In dollars, for a million tokens and an hour.
const PRO: f64 = 4.5;
const FLASH: f64 = 1.0;
/// For a price in another currency: about what those are in multiples of the models' input.
const LIKE_LISTED: f64 = 3.5;

/// `tokens` is what the record's tokens cost as input.
pub fn cost(record: &Record, tokens: &Cost) -> f64 {
    let Some(time) = record.stored_for else {
        return 0.0;
    };
    let millions = record.tokens.input as f64 / 1e6;
    let hourly = match (tokens.is_listed, record.model.contains("-pro")) {
        (true, true) => millions * PRO,
        (true, false) => millions * FLASH,
        (false, _) => tokens.input * LIKE_LISTED,
    };
    hourly * time.as_secs_f64() / 3600.0
}
