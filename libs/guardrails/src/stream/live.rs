//! Applies rules to a stream as it arrives.
//!
//! Each event goes on at once, with as much of its lane's text as is settled. When a lane ends, a
//! tail that is still held goes out in an event of its own, ahead of the one that ended it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use cachecar_core::json::{Edits, Json, Node, quote};
use cachecar_core::sse::Frame;
use cachecar_core::{ApiError, Endpoint, Events, Request};
use futures_util::{StreamExt, stream};
use tracing::Span;

use super::blocks::{self, split_opening_text};
use super::held::Audit;
use super::lanes::{self, EVERYTHING, LaneId, Scope};
use super::{has_error_field, reframe, unreadable, upstream_error};
use crate::body::{apply_turn, write_back};
use crate::plan::Turn;
use crate::run::{Fault, Run, Stop};
use crate::sieve::{Halt, Sieve};
use crate::steps::Step;
use crate::texts::Texts;

/// The most that one step may hold back, over all lanes.
const LONGEST_TAIL: usize = 256 << 10;
const MOST_OPEN_LANES: usize = 512;
const MOST_LANES: usize = 16_384;
const LONGEST_LANE_NAME: usize = 256;

pub fn live(run: Run, request: &Request, turns: Vec<Turn>, events: Events) -> Events {
    let audit = Audit::of(&run, request, &turns);
    let rewriter = Rewriter {
        endpoint: request.endpoint,
        only_watches: turns.iter().all(|turn| turn.step.only_watches()),
        stages: turns.into_iter().filter_map(Stage::new).collect(),
        run,
        open: BTreeMap::new(),
        closed: HashSet::new(),
        pending_stop: None,
        next_number: 0,
    };
    // A stream that breaks or stops short loses its tails: they may be the start of a secret.
    let next = async |state: Option<(Events, Rewriter, Option<Audit>)>| {
        let (mut events, mut rewriter, mut audit) = state?;
        let frames = match events.next().await? {
            Ok(frame) => {
                audit = audit.and_then(|audit| audit.read(&frame));
                rewriter.rewrite(frame).map_err(|stop| {
                    rewriter.run.forbid_storing("guardrail_stopped");
                    rewriter.end(stop.error.clone(), |step| stop.must_pass(step))
                })
            }
            Err(broken) => Err(rewriter.end(broken, |_| true)),
        };
        Some(match frames {
            Ok(frames) => (
                frames.into_iter().map(Ok).collect(),
                Some((events, rewriter, audit)),
            ),
            Err(error) => (vec![Err(error)], None),
        })
    };
    stream::unfold(Some((events, rewriter, audit)), next)
        .flat_map(stream::iter)
        .boxed()
}

struct Stage {
    turn: Turn,
    span: Span,
    held: usize,
    /// It has failed and may be skipped, or it only watches and has seen a match.
    is_done: bool,
}

impl Stage {
    fn new(turn: Turn) -> Option<Self> {
        (!turn.rules().is_empty()).then(|| Self {
            span: turn.step.span(),
            turn,
            held: 0,
            is_done: false,
        })
    }
}

struct Lane {
    scope: Scope,
    /// One for each rule of each stage.
    sieves: Vec<Sieve>,
    /// The lane's latest event, and where its piece starts there.
    frame: Frame,
    event: Arc<Json>,
    at: usize,
}

struct Rewriter {
    endpoint: Endpoint,
    run: Run,
    stages: Vec<Stage>,
    only_watches: bool,
    open: BTreeMap<String, Lane>,
    closed: HashSet<String>,
    /// The end of a text block that has a tail, until it is known whether more text follows.
    pending_stop: Option<(u64, Frame, Arc<Json>)>,
    /// The Responses API numbers its events, and those that are put in need numbers too.
    next_number: u64,
}

impl Drop for Rewriter {
    fn drop(&mut self) {
        for stage in &self.stages {
            self.run.close_span(&stage.span, &stage.turn.step);
        }
    }
}

impl Rewriter {
    fn rewrite(&mut self, frame: Frame) -> Result<Vec<Frame>, Stop> {
        let mut frames = Vec::new();
        match frame.json() {
            _ if self.stages.is_empty() => return Ok(vec![frame]),
            _ if has_error_field(&frame) && !self.only_watches => {
                return Err(upstream_error("the provider reported an error").into());
            }
            Some(Ok(event)) => {
                let event = Arc::new(event);
                if !self.join_blocks(&frame, &event, &mut frames)? {
                    self.event(&frame, &event, &mut frames)?;
                }
            }
            Some(Err(_)) => {
                self.fail_all(Fault::Unreadable)?;
                frames.push(frame.clone());
            }
            None => {
                if frame.is_done() {
                    self.close(&[EVERYTHING], &mut frames)?;
                }
                frames.push(reframe(&frame, frame.data().as_deref()));
            }
        }
        Ok(if self.only_watches {
            vec![frame]
        } else {
            frames
        })
    }

    /// Clients read adjacent text blocks as one text, so a tail moves on to the next. Returns
    /// whether this event has to wait for that.
    fn join_blocks(
        &mut self,
        frame: &Frame,
        event: &Arc<Json>,
        frames: &mut Vec<Frame>,
    ) -> Result<bool, Stop> {
        let root = event.root();
        let is_ping = root.get("type").is_some_and(|it| it.is("ping"));
        if let Some((index, stop, stop_event)) = self.pending_stop.take_if(|_| !is_ping) {
            if let Some(next) = blocks::started_text(root)
                && let Some(lane) = self.open.remove(&lanes::text_block(index).name)
            {
                let (id, frame) = (lanes::text_block(next), blocks::delta(next, "text", ""));
                let event = frame.json().and_then(Result::ok).ok_or_else(unreadable)?;
                let at = event
                    .root()
                    .at(&["delta", "text"])
                    .map_or(0, |it| it.span().start);
                let (scope, event) = (id.scope, Arc::new(event));
                self.open.insert(
                    id.name,
                    Lane {
                        scope,
                        frame,
                        event,
                        at,
                        ..lane
                    },
                );
            }
            self.event(&stop, &stop_event, frames)?;
        }
        let has_tail = |index: &u64| {
            let lane = self.open.get(&lanes::text_block(*index).name);
            lane.is_some_and(|lane| lane.sieves.iter().any(|sieve| sieve.held() > 0))
        };
        let Some(index) = blocks::stopped(root).filter(has_tail) else {
            return Ok(false);
        };
        self.pending_stop = Some((index, frame.clone(), event.clone()));
        Ok(true)
    }

    fn event(
        &mut self,
        frame: &Frame,
        event: &Arc<Json>,
        frames: &mut Vec<Frame>,
    ) -> Result<(), Stop> {
        if let Some(pair) = split_opening_text(frame, event) {
            for frame in pair {
                frames.extend(self.rewrite(frame)?);
            }
            return Ok(());
        }
        let root = event.root();
        let ended = lanes::ended_by(self.endpoint, root);
        let mut found = Texts::of(root, true);
        let mut whole = Vec::new();
        for mut text in std::mem::take(&mut found.texts) {
            let Some(id) = lanes::lane_of(self.endpoint, root, &text) else {
                whole.push(text);
                continue;
            };
            if !text.value.is_empty() {
                let is_last = ended.iter().any(|ended| lanes::covers(ended, &id.scope));
                let lane = Lane {
                    scope: id.scope,
                    sieves: Vec::new(),
                    frame: frame.clone(),
                    event: event.clone(),
                    at: text.node.span().start,
                };
                text.value = self
                    .piece(id, lane, text.value.into_owned(), is_last)?
                    .into();
                found.texts.push(text);
            }
        }
        self.close(&ended, frames)?;
        let has_whole = !whole.is_empty();
        for stage in self.stages.iter().filter(|it| has_whole && !it.is_done) {
            apply_turn(&mut self.run, &stage.turn, &mut whole)?;
        }

        // Some servers repeat the text so far beside each delta, tail and all.
        let choices = root.list("choices").filter(|it| it.get("delta").is_some());
        found
            .token_lists
            .extend(choices.filter_map(|it| it.get("message")));
        found.token_lists.sort_by_key(|list| list.span().start);
        found
            .token_lists
            .dedup_by(|inner, outer| inner.span().end <= outer.span().end);
        found.texts.extend(whole);
        found.texts.sort_by_key(|text| text.node.span().start);
        let mut edits = write_back(event, &found);
        self.renumber(&mut edits, root);
        frames.push(reframe(frame, Some(&edits.into_bytes())));
        Ok(())
    }

    /// Takes a lane's next piece, and returns the text to send in its place.
    fn piece(
        &mut self,
        id: LaneId,
        mut lane: Lane,
        text: String,
        is_last: bool,
    ) -> Result<String, Stop> {
        if let Some(earlier) = self.open.remove(&id.name) {
            lane.sieves = earlier.sieves;
        } else if self.closed.contains(&id.name) {
            // The start of a match may have gone out already.
            self.fail_all(Fault::Unreadable)?;
        } else if self.open.len() >= MOST_OPEN_LANES
            || self.closed.len() >= MOST_LANES
            || id.name.len() > LONGEST_LANE_NAME
        {
            return self.fail_all(Fault::TooLarge).map(|()| text);
        }
        let text = self.sift(&mut lane, text, is_last)?;
        if is_last {
            self.closed.insert(id.name);
        } else {
            self.open.insert(id.name, lane);
        }
        Ok(text)
    }

    fn close(&mut self, ended: &[Scope], frames: &mut Vec<Frame>) -> Result<(), Stop> {
        let has_ended =
            |_: &String, lane: &mut Lane| ended.iter().any(|it| lanes::covers(it, &lane.scope));
        for (name, mut lane) in self.open.extract_if(.., has_ended).collect::<Vec<_>>() {
            self.closed.insert(name);
            let tail = self.sift(&mut lane, String::new(), true)?;
            if !tail.is_empty() {
                let carrier = Json::parse(lanes::carrier(&lane.event, lane.at, &tail));
                let carrier = carrier.map_err(|_| unreadable())?;
                let mut edits = Edits::new(&carrier);
                self.renumber(&mut edits, carrier.root());
                frames.push(reframe(&lane.frame, Some(&edits.into_bytes())));
            }
        }
        Ok(())
    }

    fn sift(&mut self, lane: &mut Lane, mut text: String, is_last: bool) -> Result<String, Stop> {
        let count = self.stages.iter().map(|it| it.turn.rules().len()).sum();
        lane.sieves.resize_with(count, Sieve::default);
        let mut sieves = lane.sieves.iter_mut();
        for Stage {
            turn,
            held,
            is_done,
            ..
        } in &mut self.stages
        {
            let deadline = Instant::now() + turn.step.timeout;
            for (rule, sieve) in turn.rules().iter().zip(&mut sieves) {
                let mut pass = self.run.pass(turn, rule, deadline);
                pass.halt = is_done.then_some(Halt::Skipped);
                *held -= sieve.held();
                let settled = sieve.push(&mut pass, &text, is_last);
                *held += sieve.held();
                if !pass.only_watches {
                    text = settled;
                }
                let (has_edited, halt) = (pass.has_edited, pass.halt);
                self.run.conclude(turn, has_edited, halt)?;
                *is_done |= halt.is_some();
            }
            if *held > LONGEST_TAIL && !*is_done {
                self.run.fail(&turn.step, Fault::TooLarge)?;
                *is_done = true;
            }
        }
        Ok(text)
    }

    fn renumber<'a>(&mut self, edits: &mut Edits<'a>, event: Node<'a>) {
        if let Some(node) = event.get("sequence_number")
            && let Some(number) = node.as_u64()
        {
            let number = number.max(self.next_number);
            self.next_number = number.saturating_add(1);
            edits.replace(node, number.to_string());
        }
    }

    fn fail_all(&mut self, fault: Fault) -> Result<(), Stop> {
        let turns = self.stages.iter().map(|stage| &stage.turn);
        self.run.fail_all(turns, fault)
    }

    /// The error to end the stream with, once its message has passed the steps that it must.
    fn end(&mut self, mut error: ApiError, must_pass: impl Fn(&Step) -> bool) -> ApiError {
        let Ok(message) = Json::parse(quote(&error.message)) else {
            return unreadable();
        };
        let mut texts = Texts::of(message.root(), true).texts;
        for stage in self.stages.iter().filter(|it| must_pass(&it.turn.step)) {
            if let Err(stop) = apply_turn(&mut self.run, &stage.turn, &mut texts) {
                return stop.error;
            }
        }
        error.message = texts.into_iter().map(|text| text.value).collect();
        error
    }
}
