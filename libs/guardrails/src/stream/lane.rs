//! One part's text on its way through the rules. Parts interleave, so each is followed by itself.

use std::time::Instant;

use cachecar_core::json::Spot;
use cachecar_wire::{Event, Part};
use tracing::Span;

use super::spread::spread;
use crate::plan::{Turn, TurnKind};
use crate::run::{Fault, Run, Stop};
use crate::sieve::{Halt, Sieve};

/// The most that one step may hold back, over all lanes.
const LONGEST_TAIL: usize = 256 << 10;

pub struct Stage {
    pub turn: Turn,
    pub span: Span,
    held: usize,
    /// It has failed and may be skipped, or it only watches and has seen a match.
    pub is_done: bool,
}

#[derive(Default)]
pub struct Lane {
    /// One for each rule of each stage.
    sieves: Vec<Sieve>,
    /// How many bytes they hold back.
    pub held: usize,
    /// How many of those no rule has seen yet.
    unread: usize,
    /// What those were when they came, as nearly as is known.
    tail: String,
    /// What has been settled since the last `share_out`, and the places for it.
    settled: String,
    pub slots: Vec<Slot>,
    /// Its latest event and the place of the text there, while it has a tail.
    pub model: Option<(Event, Spot)>,
    /// The first stage that has edited it.
    pub editor: Option<usize>,
    pub may_be_signed: bool,
    pub is_signed: bool,
    pub has_gone_out: bool,
    /// For a lane that goes on from an earlier block: how many bytes this block has had.
    pub since_seam: Option<usize>,
    /// While it has a tail: the latest other part to have come, and how many events in a row.
    pub overtaken: Option<(Part, usize)>,
    /// It has paused once, or has shown that it takes turns with other parts.
    pub never_pauses: bool,
    /// The tail that went out when it paused. If it goes on, the rules read that again first.
    primer: String,
    /// What is left of that in the sieves, and must not go out twice.
    sent: String,
}

/// A string in an event that has not gone out.
pub struct Slot {
    /// The event's place among those that wait.
    pub place: usize,
    pub spot: Spot,
    /// The text that goes there if nothing is edited.
    text: String,
}

impl Stage {
    pub fn new(turn: Turn) -> Option<Self> {
        (!turn.rules().is_empty()).then(|| Self {
            span: turn.step.span(),
            turn,
            held: 0,
            is_done: false,
        })
    }
}

impl Lane {
    pub fn is_in_use(&self) -> bool {
        !self.sieves.is_empty()
    }

    /// Whether it holds back text of an earlier block.
    pub fn spans_a_seam(&self) -> bool {
        self.since_seam.is_some_and(|size| self.held > size)
    }

    /// Whether it holds back only the start of an escape or a number, and so no start of a match.
    pub fn is_mid_token(&self) -> bool {
        self.held > 0 && self.held == self.unread
    }

    pub fn add_slot(&mut self, place: usize, spot: Spot, text: &str) {
        let text = std::mem::take(&mut self.tail) + text;
        self.slots.push(Slot { place, spot, text });
    }

    pub fn sift(
        &mut self,
        run: &mut Run,
        stages: &mut [Stage],
        piece: &str,
        is_last: bool,
    ) -> Result<(), Stop> {
        let mut text = std::mem::take(&mut self.primer) + piece;
        let count = stages.iter().map(|it| it.turn.rules().len()).sum();
        self.sieves.resize_with(count, Sieve::default);
        self.since_seam = self.since_seam.map(|size| size + piece.len());
        (self.held, self.unread) = (0, 0);
        let mut sieves = self.sieves.iter_mut();
        for (
            number,
            Stage {
                turn,
                held,
                is_done,
                ..
            },
        ) in stages.iter_mut().enumerate()
        {
            let deadline = Instant::now() + turn.step.timeout;
            // A placeholder may stay where the provider will want it back.
            let is_spared = turn.kind == TurnKind::Restore && self.may_be_signed;
            for (rule, sieve) in turn.rules().iter().zip(&mut sieves).filter(|_| !is_spared) {
                let mut pass = run.pass(turn, rule, deadline);
                pass.halt = is_done.then_some(Halt::Skipped);
                *held -= sieve.held();
                let settled = sieve.push(&mut pass, &text, is_last);
                *held += sieve.held();
                if !pass.only_watches {
                    text = settled;
                    self.held += sieve.held();
                    self.unread += sieve.unread();
                }
                let (has_edited, halt) = (pass.has_edited, pass.halt);
                self.editor = self.editor.or(has_edited.then_some(number));
                run.conclude(turn, has_edited, halt)?;
                *is_done |= halt.is_some();
            }
            if *held > LONGEST_TAIL && !*is_done {
                run.fail(&turn.step, Fault::TooLarge)?;
                *is_done = true;
            }
        }
        let pairs = self.sent.chars().zip(text.chars());
        let again: usize = pairs
            .take_while(|(a, b)| a == b)
            .map(|(it, _)| it.len_utf8())
            .sum();
        self.sent.drain(
            ..if again == text.len() {
                again
            } else {
                self.sent.len()
            },
        );
        self.settled += &text[again..];
        Ok(())
    }

    /// Lets its tail go, as the part seems to have ended. Chat never says that one has.
    pub fn pause(&mut self, run: &mut Run, stages: &mut [Stage]) -> Result<(), Stop> {
        let before = self.settled.len();
        self.sift(run, stages, "", true)?;
        self.sieves.clear();
        (self.primer, self.sent) = (self.settled[before..].into(), self.settled[before..].into());
        (self.overtaken, self.never_pauses) = (None, true);
        Ok(())
    }

    /// Gives each slot its share of the settled text.
    pub fn share_out(&mut self, mut fill: impl FnMut(&Slot, &str)) {
        let Some(Slot { text: last, .. }) = self.slots.last_mut() else {
            return;
        };
        self.tail = last.split_off(last.floor_char_boundary(last.len().saturating_sub(self.held)));
        let old: Vec<_> = self.slots.iter().map(|slot| slot.text.as_str()).collect();
        for (slot, text) in self.slots.iter().zip(spread(&old, &self.settled)) {
            fill(slot, text);
        }
        self.slots.clear();
        self.settled.clear();
        self.since_seam = None;
    }
}
