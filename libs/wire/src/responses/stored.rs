//! The ids of responses that a provider keeps.
//!
//! A replay must not hand out the id of the first caller's response: the second could delete it.
//! It gets an alias, which holds the real id, so that any pod can map it back with no state.

use bytes::Bytes;
use cachecar_core::json::{Edits, Json, Node, quote};
use memchr::memmem;

use super::{DIALECT, ENDPOINT};
use crate::{Decoder, Endpoint, Event, Piece, Request};

/// Stands between an id and what makes its alias unique. Clients store these, so the digit is a
/// format version.
const MARKER: &str = "_hit1_";

/// The id that an alias stands for. `None` for any other id.
pub fn real_id(id: &str) -> Option<&str> {
    id.rsplit_once(MARKER).map(|(real, _)| real)
}

/// The id of a recorded answer, if it says that the provider keeps it.
pub fn kept_id(endpoint: Endpoint, body: &Bytes, is_streamed: bool) -> Option<String> {
    if endpoint != ENDPOINT {
        return None;
    }
    let kept = |event: Event| {
        let response = envelope(&event)?;
        Some(
            response
                .text("id")
                .filter(|_| response.flag("store"))?
                .into(),
        )
    };
    if !is_streamed {
        return kept(DIALECT.decode(body.clone()));
    }
    let mut decoder = Decoder::new(DIALECT);
    decoder.push(body);
    let mut events = std::iter::from_fn(|| decoder.next_event().ok()?);
    events
        .find(|event| envelope(event).is_some())
        .and_then(kept)
}

pub fn new_alias(id: &str) -> String {
    format!("{id}{MARKER}{:016x}", fastrand::u64(..))
}

/// An answer or a frame, with one id in the place of another.
pub fn rename(body: &[u8], old: &str, new: &str) -> Bytes {
    let (old, new) = (quote(old), quote(new));
    let (mut renamed, mut copied) = (Vec::with_capacity(body.len() + 4 * new.len()), 0);
    for at in memmem::find_iter(body, old.as_bytes()) {
        renamed.extend_from_slice(&body[copied..at]);
        renamed.extend_from_slice(new.as_bytes());
        copied = at + old.len();
    }
    renamed.extend_from_slice(&body[copied..]);
    renamed.into()
}

/// The same for an event, whose pieces stay as they are.
pub fn rename_in(event: Event, old: &str, new: &str) -> Event {
    let json = event
        .json()
        .and_then(|it| Json::parse(rename(it.bytes(), old, new)).ok());
    Event {
        bytes: rename(event.bytes(), old, new),
        json,
        ..event
    }
}

/// Makes a request that continues an alias continue its response.
pub fn unalias<'a>(request: &'a Request, edits: &mut Edits<'a>) {
    let previous = request.fields().get("previous_response_id");
    if let Some((node, id)) = previous.and_then(|it| Some((it, it.as_str()?)))
        && let Some(real) = real_id(&id)
    {
        edits.replace(node, quote(real));
    }
}

/// What the API answers to a deletion.
pub fn deleted(id: &str) -> Event {
    let body = serde_json::json!({"id": id, "object": "response.deleted", "deleted": true});
    Event::plain(body.to_string().into())
}

fn envelope(event: &Event) -> Option<Node<'_>> {
    event.pieces.iter().find_map(|piece| match piece {
        Piece::Envelope(spot) => Some(event.json()?.node(*spot)),
        _ => None,
    })
}
