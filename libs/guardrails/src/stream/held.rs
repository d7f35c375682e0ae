//! Holds a stream back until it has ended, so that steps can see the answer whole.

use std::collections::HashSet;
use std::sync::Arc;

use cachecar_core::json::{Edits, Json};
use cachecar_core::{ApiError, Share};
use cachecar_wire::{Conversation, Decoder, Encoder, Event, Events, Piece, Request, Texts};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::transcript::Transcript;
use super::unreadable;
use crate::body::{Turns, consult};
use crate::plan::Turn;
use crate::run::{Fault, Run, Services, Stop};
use crate::steps::Step;

/// Shows a judge or a webhook what the events say beside the answer that they add up to.
const EXTRAS: &str = "stream_extras";

pub struct Held {
    dialect: &'static dyn Conversation,
    /// Bytes, because events take three times the room, and many streams may wait for minutes.
    frames: Vec<u8>,
    longest: usize,
    /// Kept until the frames have been sent.
    share: Share,
}

pub enum NotHeld {
    Broken(ApiError),
    /// With the rest of the stream, for steps that may be skipped.
    Fault(Fault, Events),
}

impl Held {
    pub fn new(dialect: &'static dyn Conversation, services: &Services) -> Self {
        Self {
            dialect,
            frames: Vec::new(),
            longest: services.longest_held,
            share: services.share(),
        }
    }

    /// Reads a stream to its end.
    pub async fn read(&mut self, mut events: Events) -> Result<(), NotHeld> {
        while let Some(event) = events.next().await {
            if let Err(fault) = self.push(&event.map_err(NotHeld::Broken)?) {
                return Err(NotHeld::Fault(fault, events));
            }
        }
        Ok(())
    }

    pub fn push(&mut self, event: &Event) -> Result<(), Fault> {
        self.frames.extend_from_slice(event.bytes());
        if self.frames.len() > self.longest || !self.share.grow(event.bytes().len()) {
            return Err(Fault::TooLarge);
        }
        match event.pieces.contains(&Piece::Unreadable) {
            true => Err(Fault::Unreadable),
            false => Ok(()),
        }
    }

    /// The events as they came.
    pub fn events(&self) -> Vec<Event> {
        Decoder::all(self.dialect, &self.frames)
    }

    pub fn send(self, events: Vec<Event>) -> Events {
        let share = self.share;
        let events = stream::iter(events).map(Ok);
        events.inspect(move |_| _ = &share).boxed()
    }

    /// Returns the events as the turns left them.
    pub async fn check(
        &self,
        run: &mut Run,
        request: &Request,
        turns: &[Turn],
    ) -> Result<Vec<Event>, Stop> {
        let mut events = self.events();
        let has_failed = events.iter().any(|event| event.failure().is_some());
        if has_failed {
            events = self.failure_alone(events)?;
        }
        // An error is no answer to judge.
        let is_answer = !has_failed || events.iter().any(|it| it.deltas().next().is_some());
        let mut turns = Turns::new(turns);
        while let Some(group) = turns.next_group() {
            let step = &group[0].step;
            let edited = if !step.is_remote() {
                let mut transcript = Transcript::of(self.dialect, &events);
                let editor = turns.apply(run, group, &mut transcript.texts, self.frames.len());
                match editor.await? {
                    Some(editor) => transcript
                        .rewrite()
                        .map_err(|_| run.block_signed(editor))??,
                    None => None,
                }
            } else if is_answer {
                let edited = self.consult(run, step, request, &events).await?;
                edited.inspect(|_| turns.edited_by(step))
            } else {
                None
            };
            events = edited.unwrap_or(events);
        }
        Ok(events)
    }

    /// The events that open the stream and those that report its failure, with none of its text.
    fn failure_alone(&self, events: Vec<Event>) -> Result<Vec<Event>, ApiError> {
        let first =
            |is_it: fn(&Event) -> bool| events.iter().position(is_it).unwrap_or(events.len());
        let output = first(Event::is_output)..first(|event| event.failure().is_some());
        let mut transcript = Transcript::of(self.dialect, &events);
        transcript.silence();
        let silenced = transcript.rewrite().map_err(unreadable)??;
        let numbered = silenced.unwrap_or(events).into_iter().enumerate();
        let kept = numbered.filter(|(number, _)| !output.contains(number));
        Ok(kept.map(|(_, event)| event).collect())
    }

    /// Shows a step the answer as it would have come without `stream`. If the step has another,
    /// that is told anew.
    async fn consult(
        &self,
        run: &mut Run,
        step: &Arc<Step>,
        request: &Request,
        events: &[Event],
    ) -> Result<Option<Vec<Event>>, Stop> {
        let Some(whole) = self.add_up(events) else {
            return run.fail(step, Fault::Unreadable).map(|()| None);
        };
        let Some(edited) = consult(run, step, request, &whole, true).await? else {
            return Ok(None);
        };
        let mut edits = Edits::new(&edited);
        edits.remove_members(edited.root(), |name| name.is(EXTRAS));
        let edited = self.dialect.decode(edits.into_bytes());
        let told = Encoder::native(self.dialect).stream(&edited);
        Ok(Some(told.map_err(unreadable)?))
    }

    fn add_up(&self, events: &[Event]) -> Option<Json> {
        let whole = Encoder::native(self.dialect).plain(events).ok()?;
        let json = whole.json()?;
        let shown = Texts::of(self.dialect, json.root(), true).texts;
        let mut seen: HashSet<&str> = shown.iter().map(|text| &*text.value).collect();
        let transcript = Transcript::of(self.dialect, events);
        let texts = transcript.prose().map(|text| &*text.value);
        let extras: Vec<_> = texts.filter(|text| seen.insert(text)).collect();
        let mut edits = Edits::new(json);
        if !extras.is_empty() {
            edits.set(json.root(), EXTRAS, &Value::from(extras).to_string());
        }
        edits.into_json().ok()
    }
}
