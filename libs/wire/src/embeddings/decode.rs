//! A batch holds millions of numbers, too many to index, so this skips over the vectors.

use bytes::Bytes;
use cachecar_core::json::Json;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::decode::Reading;
use crate::usage::PROMPT_AND_COMPLETION;
use crate::{Event, Failure, Finish, Piece};

#[derive(Deserialize)]
struct Batch<'a> {
    #[serde(default, borrow)]
    data: Vec<Vector<'a>>,
    model: Option<String>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Vector<'a> {
    #[serde(borrow)]
    embedding: Option<&'a RawValue>,
}

pub fn batch(bytes: Bytes) -> Event {
    let mut reading = Reading::default();
    match serde_json::from_slice(&bytes) {
        Ok(batch) => read(batch, &mut reading),
        Err(_) => reading.push(Piece::Unreadable),
    }
    reading.into_event(bytes, None)
}

fn read(batch: Batch<'_>, reading: &mut Reading) {
    let parse = |raw: Option<&RawValue>| Json::parse(raw?.get().to_owned()).ok();
    if let Some(model) = batch.model {
        reading.push(Piece::Model(model));
    }
    PROMPT_AND_COMPLETION.read(parse(batch.usage).as_ref().map(Json::root), reading);
    if let Some(error) = parse(batch.error) {
        reading.fail(Failure::read(error.root(), None));
    }
    let is_filled = |it: &RawValue| it.get().contains(char::is_alphanumeric);
    let mut vectors = batch.data.iter().map(|vector| vector.embedding);
    if !batch.data.is_empty() && vectors.all(|vector| vector.is_some_and(is_filled)) {
        reading.finish(0, Finish::Stop, "");
    }
}

/// The numbers of an answer that has one vector.
pub fn only_vector(answer: &Event) -> Option<Vec<f32>> {
    let batch: Batch<'_> = serde_json::from_slice(answer.bytes()).ok()?;
    let [only] = &batch.data[..] else {
        return None;
    };
    serde_json::from_str(only.embedding?.get()).ok()
}
