//! Holds a stream back until it has ended, so that steps can see the answer whole.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cachecar_core::json::{Json, Node};
use cachecar_core::sse::Frame;
use cachecar_core::summary::{Ending, Reader};
use cachecar_core::{ApiError, Endpoint, Events, Request};
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::assemble::assemble;
use super::{has_error_field, lanes, reframe, tell, upstream_error};
use crate::body::Body;
use crate::plan::{Turn, TurnKind};
use crate::run::{Fault, Run, Services};
use crate::texts::Texts;

pub struct Held {
    endpoint: Endpoint,
    frames: Vec<Frame>,
    reader: Reader,
    size: usize,
    longest: usize,
    room: Arc<Semaphore>,
    /// This stream's share of the room, until its frames have been sent.
    share: Option<OwnedSemaphorePermit>,
}

pub enum NotHeld {
    /// The provider reported an error, or stopped short.
    Broken(ApiError),
    /// With the rest of the stream, for steps that may be skipped.
    Fault(Fault, Events),
}

impl Held {
    pub fn new(endpoint: Endpoint, services: &Services) -> Self {
        Self {
            endpoint,
            frames: Vec::new(),
            reader: Reader::new(endpoint),
            size: 0,
            longest: services.longest_held,
            room: services.room_to_hold.clone(),
            share: None,
        }
    }

    /// Reads a stream to its end, and returns the answer as it would have come without `stream`.
    pub async fn read(&mut self, mut events: Events) -> Result<Json, NotHeld> {
        while let Some(frame) = events.next().await {
            if !self.push(&frame.map_err(NotHeld::Broken)?) {
                return Err(NotHeld::Fault(Fault::TooLarge, events));
            }
        }
        self.assemble()
    }

    /// Returns whether there was room.
    fn push(&mut self, frame: &Frame) -> bool {
        self.reader.frame(frame);
        self.frames.push(match has_error_field(frame) {
            true => Frame::new(Some("error"), b"{}"),
            // A copy, for the frame itself may pin a much larger buffer.
            false => reframe(frame, frame.data().as_deref()),
        });
        self.size += frame.bytes().len() + size_of::<Frame>();
        let owned = self
            .share
            .as_ref()
            .map_or(0, OwnedSemaphorePermit::num_permits);
        let wanted = u32::try_from(self.size.div_ceil(1024) - owned).unwrap_or(u32::MAX);
        let Ok(more) = self.room.clone().try_acquire_many_owned(wanted) else {
            return false;
        };
        match &mut self.share {
            Some(share) => share.merge(more),
            None => self.share = Some(more),
        }
        self.size <= self.longest
    }

    fn assemble(&mut self) -> Result<Json, NotHeld> {
        let reader = std::mem::replace(&mut self.reader, Reader::new(self.endpoint));
        let is_closed = reader.is_closed();
        match reader.finish().ending {
            // `response.failed` is an answer like any other.
            Ending::Error if is_closed && self.endpoint == Endpoint::Responses => {}
            Ending::Error => return Err(NotHeld::Broken(self.reported_error())),
            Ending::Cut => {
                let error = upstream_error("the provider's stream stopped before its end");
                return Err(NotHeld::Broken(error));
            }
            _ => {}
        }
        assemble(self.endpoint, &self.frames)
            .and_then(|whole| Json::parse(whole.to_string()).ok())
            .ok_or_else(|| NotHeld::Fault(Fault::Unreadable, stream::empty().boxed()))
    }

    fn events(&self) -> impl DoubleEndedIterator<Item = Json> {
        self.frames.iter().filter_map(|frame| frame.json()?.ok())
    }

    fn reported_error(&self) -> ApiError {
        let message = self.events().rev().find_map(|event| {
            let root = event.root();
            let message = root.at(&["error", "message"]).or(root.get("message"));
            message.and_then(Node::as_str).map(Cow::into_owned)
        });
        upstream_error(message.unwrap_or_else(|| "the provider reported an error".into()))
    }

    /// Whether all the text in the events is in `whole` too. An event of an unknown kind, or deltas
    /// that differ from the final text, would carry words that no step has seen.
    pub fn says_no_more_than(&self, whole: &Json) -> bool {
        let texts = Texts::of(whole.root(), true).texts.into_iter();
        let checked: HashSet<_> = texts.map(|text| text.value).collect();
        let is_checked = |text: &str| text.is_empty() || checked.contains(text);
        let mut joined = HashMap::<_, String>::new();
        for event in self.events() {
            for text in Texts::of(event.root(), true).texts {
                match lanes::lane_of(self.endpoint, event.root(), &text) {
                    Some(lane) => *joined.entry(lane.name).or_default() += &text.value,
                    None if is_checked(&text.value) => {}
                    None => return false,
                }
            }
        }
        // Those pieces became a block's `input`, which was checked value by value.
        joined.retain(|name, _| !name.ends_with("].partial_json"));
        joined.values().all(|text| is_checked(text))
    }

    /// The events as they came.
    pub fn replay(mut self) -> Events {
        let frames = std::mem::take(&mut self.frames);
        self.until_sent(stream::iter(frames).map(Ok).boxed())
    }

    /// New events, which tell `whole`.
    pub fn retell(mut self, whole: &Json) -> Result<Events, ApiError> {
        self.frames = Vec::new();
        tell(self.endpoint, whole).map(|events| self.until_sent(events))
    }

    fn until_sent(self, events: Events) -> Events {
        let share = self.share;
        events.inspect(move |_| _ = &share).boxed()
    }
}

/// A copy of a live stream, for judges and webhooks in audit mode. They may not delay the stream,
/// so they get the answer once the app has it.
pub struct Audit {
    run: Run,
    request: Request,
    turns: Vec<Turn>,
    held: Held,
}

impl Audit {
    pub fn of(run: &Run, request: &Request, turns: &[Turn]) -> Option<Self> {
        // The steps ahead of them run too, for those may hide something from them.
        let last = turns.iter().rposition(|turn| turn.step.is_remote())?;
        let turns = turns[..=last]
            .iter()
            .filter(|it| it.kind == TurnKind::First);
        let mut run = Run::new(run.services.clone());
        run.counts_only_remote = true;
        Some(Self {
            held: Held::new(request.endpoint, &run.services),
            run,
            request: request.clone(),
            turns: turns.cloned().collect(),
        })
    }

    /// Returns itself for as long as it wants more.
    pub fn read(mut self, frame: &Frame) -> Option<Self> {
        if !self.held.push(frame) {
            let audits = self.turns.iter().filter(|turn| turn.step.is_remote());
            self.run.fail_all(audits, Fault::TooLarge).ok();
            return None;
        }
        if !self.held.reader.is_closed() {
            return Some(self);
        }
        let whole = self.held.assemble().ok()?;
        tokio::spawn(async move {
            let Self {
                run,
                request,
                turns,
                held: _held,
            } = &mut self;
            Body::answer(request, &whole).check(run, turns).await.ok();
        });
        None
    }
}
