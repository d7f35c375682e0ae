//! Holds back the opening events of a stream, so that it can fail over until its first output.

use cachecar_wire::{Event, Failure, Finish, Piece};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::door::Decoded;
use crate::fault::Fault;

/// Past this, a stream is let through and can no longer fail over.
const MOST_HELD: usize = 1 << 20;

/// Waits for the first real output. Returns the whole stream, and any failure that came first and
/// that another target might not have.
pub async fn hold(mut events: Decoded) -> Result<(Decoded, Option<Failure>), Fault> {
    let mut held = Vec::new();
    let mut size = 0;
    loop {
        let event = match events.try_next().await {
            Ok(None) | Err(Fault::StoppedShort) => return Err(Fault::Cut),
            Ok(Some(event)) => event,
            Err(fault) => return Err(fault),
        };
        let (is_output, failure) = (event.is_output(), failure(&event));
        if !is_output && failure.is_none() && event.pieces.contains(&Piece::Close) {
            return Err(Fault::Cut);
        }
        size += event.size();
        held.push(Ok(event));
        if is_output || failure.is_some() || size > MOST_HELD {
            let trouble = failure.filter(|it| !it.blames_request);
            return Ok((stream::iter(held).chain(events).boxed(), trouble));
        }
    }
}

/// The failure that an answer or an event reports in place of any output.
pub fn failure(event: &Event) -> Option<Failure> {
    let gave_up = event.pieces.iter().find_map(|piece| match piece {
        Piece::Finish {
            finish: Finish::Aborted,
            word,
            ..
        } => Some(Failure {
            message: word.clone(),
            blames_request: false,
        }),
        _ => None,
    });
    let failure = event.failure().cloned().or(gave_up);
    failure.filter(|_| event.deltas().next().is_none())
}
