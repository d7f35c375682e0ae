//! What has been sent to a provider, and what it should be holding. It has no I/O and no clock.

use std::time::{Duration, Instant};

use cachecar_core::Tokens;
use cachecar_wire::{BYTES_PER_TOKEN, Life};
use hashlink::LruCache;

use super::choose::{Choice, Prospect, choose};
use super::odds::{Chance, Kind, Odds, Past, Shape, Trust};
use super::outline::Outline;
use super::terms::{Manner, Terms};

const MOST_PREFIXES: usize = 16_384;
const MOST_APPS: usize = 1024;
/// An answer that is not streamed begins unseen. By now it is taken to have.
const FIRST_TOKEN: Duration = Duration::from_secs(3);
/// An entry is given up this much early, so that it can't expire under a request.
pub const MARGIN: Duration = Duration::from_secs(15);
const FARTHEST_FROM_END: usize = 3;
/// Bounds what one request can claim about the turns that other pods have served.
const MOST_TURNS: usize = 8;

pub struct Memory {
    prefixes: LruCache<u64, Prefix>,
    apps: LruCache<u64, Trust>,
    odds: Odds,
}

#[derive(Clone, Copy)]
struct Prefix {
    sent: Instant,
    heat: f32,
    has_returned: bool,
    is_answered: bool,
    /// If it was the last stop of its prompt: how many replies that had.
    ended_after: Option<usize>,
    had_marks: bool,
    /// The tally that its last use counts in.
    kind: Option<Kind>,
    /// The same for the use before, with the life that spanned the two.
    earlier: Option<(Kind, Life)>,
    hold: Option<Hold>,
}

#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    life: Life,
    /// It can't be read until the answer that writes it has begun.
    is_new: bool,
}

/// A plan, with what is needed to learn from its answer.
pub struct Decision {
    pub choice: Choice,
    pub outline: Outline,
    manner: Manner,
    app: u64,
    shapes: Vec<Shape>,
    /// Whether this pod has seen an earlier turn of the conversation.
    is_resumed: bool,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            prefixes: LruCache::new(MOST_PREFIXES),
            apps: LruCache::new(MOST_APPS),
            odds: Odds::default(),
        }
    }
}

impl Memory {
    /// Learns from a request, and plans it.
    pub fn decide(&mut self, outline: Outline, terms: &Terms, now: Instant) -> Decision {
        let (app, trust) = self.app(&outline);
        let recall = |hash| self.prefixes.peek(&hash).copied();
        let known: Vec<_> = outline.stops.iter().map(|it| recall(it.hash)).collect();
        let turns = turns_since(&outline, &known);
        let shapes = shapes(&outline, &known, turns.unwrap_or(1), terms, now);
        self.count_returns(&outline, app, &known, &shapes, turns.unwrap_or(1));

        let prospects = self.prospects(outline.scope, app, &known, &shapes, terms, now);
        let decision = Decision {
            choice: choose(&outline, &prospects, terms, trust.share(terms.manner)),
            outline,
            manner: terms.manner,
            app,
            shapes,
            is_resumed: turns.is_some(),
        };
        self.remember(&decision, &known, &prospects, terms, now);
        decision
    }

    /// The answer has begun, so what the request wrote can be read.
    pub fn answered(&mut self, decision: &Decision) {
        for stop in &decision.outline.stops {
            if let Some(prefix) = self.prefixes.get_mut(&stop.hash) {
                prefix.is_answered = true;
            }
        }
    }

    /// The request wrote nothing, and to send it again is no sign that its prefixes recur.
    pub fn failed(&mut self, decision: &Decision) {
        for (stop, shape) in decision.outline.stops.iter().zip(&decision.shapes) {
            if shape.past == Past::Never {
                self.prefixes.remove(&stop.hash);
            } else if shape.past != Past::Awaited
                && let Some(prefix) = self.prefixes.get_mut(&stop.hash)
            {
                (prefix.is_answered, prefix.kind) = (true, None);
                prefix.hold.take_if(|it| it.is_new);
            }
        }
    }

    /// Learns from what the provider says that it read and wrote.
    pub fn billed(&mut self, decision: &Decision, tokens: Tokens) {
        let Decision {
            choice,
            outline,
            shapes,
            app,
            ..
        } = decision;
        let Some(read) = decision.bytes_read(tokens) else {
            return;
        };
        if let (Some(expected), Some(trust)) = (choice.read, self.apps.get_mut(app)) {
            // A hosted tool's rounds add to the input, which spoils a share but not a count.
            let counted = (tokens.cache_read as usize).saturating_mul(BYTES_PER_TOKEN);
            trust.note(read.max(counted) >= outline.stops[expected].size / 2);
        }
        // A read of what this pod never sent is of another pod's write. Pods are alike, so others
        // are reading this one's writes as often.
        let distance = |stop: &usize| outline.stops[*stop].size.abs_diff(read);
        let reached = (0..shapes.len())
            .min_by_key(distance)
            .filter(|it| distance(it) < read);
        let foreign = reached.filter(|&it| shapes[it].past == Past::Never && !decision.is_resumed);
        if let (Some(stop), Some(&(_, life))) = (foreign, choice.marks.last()) {
            let shape = match outline.previous_end() {
                Some(end) if stop >= end => Shape::newest(outline.replies > 1),
                _ => shapes[stop],
            };
            (self.odds).returned(outline.scope, Kind { app: *app, shape }, life);
        }
    }

    /// Prompts whose heads never repeat are all taken for one app.
    fn app(&mut self, outline: &Outline) -> (u64, Trust) {
        let mut app = outline.head;
        if self.apps.get(&app).is_none() {
            self.apps.insert(app, Trust::default());
            app = outline.scope;
        }
        let mut trust = self.apps.get(&app).copied().unwrap_or_default();
        trust.fade();
        self.apps.insert(app, trust);
        (app, trust)
    }

    fn count_returns(
        &mut self,
        outline: &Outline,
        app: u64,
        known: &[Option<Prefix>],
        shapes: &[Shape],
        turns: usize,
    ) {
        let mut latest = None;
        for (prefix, shape) in known.iter().zip(shapes) {
            let (Some(prefix), Some(life)) = (prefix, shape.past.within()) else {
                continue;
            };
            if let Some(kind) = prefix.kind {
                self.odds.returned(outline.scope, kind, life);
            }
            if let Some((kind, before)) = prefix.earlier {
                (self.odds).returned_again(outline.scope, kind, life.max(before));
            }
            latest = Some(life);
        }
        // Each turn in between went to another pod, and was followed by the next.
        let shape = Shape::newest(true);
        for life in (1..turns).filter_map(|_| latest) {
            self.odds.used(outline.scope, Kind { app, shape });
            (self.odds).returned(outline.scope, Kind { app, shape }, life);
            (self.odds).returned_again(outline.scope, Kind { app, shape }, life);
        }
    }

    fn prospects(
        &self,
        scope: u64,
        app: u64,
        known: &[Option<Prefix>],
        shapes: &[Shape],
        terms: &Terms,
        now: Instant,
    ) -> Vec<Prospect> {
        let mut prospects = vec![Prospect::default(); shapes.len()];
        // A prefix comes back whenever a longer one does.
        let mut chance = Chance::default();
        for (stop, &shape) in shapes.iter().enumerate().rev() {
            if is_counted(shapes, stop) {
                chance = chance.max(self.odds.chance(scope, Kind { app, shape }, terms.manner));
            }
            let is_awaited = shape.past == Past::Awaited;
            let hold = known[stop].and_then(|it| it.hold);
            let age = |it: Prefix| (now - it.sent).div_duration_f32(terms.short.lasts);
            prospects[stop] = Prospect {
                // The first of a burst decides for all: a second write would add nothing.
                chance: if is_awaited {
                    Chance::default()
                } else {
                    chance
                },
                held: (hold.filter(|it| it.until > now && !(it.is_new && is_awaited)))
                    .map(|it| it.life),
                is_recent: shape.past.within() == Some(Life::Short)
                    && known[stop].is_some_and(|it| !it.had_marks),
                is_known: known[stop].is_some(),
                heat: 1.0 + known[stop].map_or(0.0, |it| it.heat * (-age(it)).exp()),
            };
        }
        prospects
    }

    fn remember(
        &mut self,
        decision: &Decision,
        known: &[Option<Prefix>],
        prospects: &[Prospect],
        terms: &Terms,
        now: Instant,
    ) {
        let Decision {
            outline, shapes, ..
        } = decision;
        for (stop, &shape) in shapes.iter().enumerate() {
            let app = decision.app;
            let kind = is_counted(shapes, stop).then_some(Kind { app, shape });
            if let Some(kind) = kind {
                self.odds.used(outline.scope, kind);
            }
            let before = known[stop];
            let hold = decision.hold(stop, prospects, terms, now);
            let hold = hold.or(before.and_then(|it| it.hold).map(|it| Hold {
                is_new: it.is_new && shape.past == Past::Awaited,
                ..it
            }));
            let heat = prospects[stop].heat;
            let prefix = match before {
                Some(first) if shape.past == Past::Awaited => Prefix {
                    heat,
                    hold,
                    ..first
                },
                _ => Prefix {
                    sent: now,
                    heat,
                    has_returned: before.is_some(),
                    is_answered: false,
                    ended_after: (shape.from_end == Some(0)).then_some(outline.replies),
                    had_marks: !decision.choice.marks.is_empty(),
                    kind,
                    earlier: before.and_then(|it| it.kind).zip(shape.past.within()),
                    hold,
                },
            };
            self.prefixes.insert(outline.stops[stop].hash, prefix);
        }
    }
}

impl Decision {
    /// What the provider will hold at a stop, if this request writes or renews it.
    fn hold(
        &self,
        stop: usize,
        prospects: &[Prospect],
        terms: &Terms,
        now: Instant,
    ) -> Option<Hold> {
        let &(_, asked) = self.choice.marks.iter().find(|it| it.0 == stop)?;
        let (held, is_object) = (prospects[stop].held, self.manner == Manner::Objects);
        let read = self.choice.read.filter(|&it| it >= stop);
        // What is read is not paid for again, so it is not kept any longer for the asking.
        let life = (held.or_else(|| prospects[read?].held)).unwrap_or(asked);
        (!is_object || held.is_none()).then(|| Hold {
            until: now + terms.lease(life).lasts - MARGIN,
            life,
            is_new: !is_object && read.is_none(),
        })
    }

    /// `None` if the usage tells nothing.
    fn bytes_read(&self, tokens: Tokens) -> Option<usize> {
        let bytes_per_token = self.outline.size as f64 / tokens.input.max(1) as f64;
        let bytes = |tokens: u64| (tokens as f64 * bytes_per_token) as usize;
        if self.manner == Manner::Objects {
            let is_plain = self.choice.marks.is_empty() && tokens.input > 0;
            return is_plain.then(|| bytes(tokens.cache_read));
        }
        let end = self.outline.stops[self.choice.marks.last()?.0].size;
        match (tokens.cache_read, tokens.cache_write) {
            (0, 0) => None,
            (0, _) => Some(0),
            // The write is mostly the smaller part, so it has the smaller error.
            (_, written) => Some(end.saturating_sub(bytes(written))),
        }
    }
}

/// How many turns a conversation has taken since this pod last saw it.
fn turns_since(outline: &Outline, known: &[Option<Prefix>]) -> Option<usize> {
    let replies = known.iter().flatten().next_back()?.ended_after?;
    Some(outline.replies.saturating_sub(replies).clamp(1, MOST_TURNS))
}

fn shapes(
    outline: &Outline,
    known: &[Option<Prefix>],
    turns: usize,
    terms: &Terms,
    now: Instant,
) -> Vec<Shape> {
    let shape = |(stop, prefix): (usize, &Option<Prefix>)| {
        let is_in_head = outline.stops[stop].is_in_head;
        // The provider has seen every turn, so the gaps there were shorter than the gap here.
        let gaps = if is_in_head { 1 } else { turns as u32 };
        let within = |it: &Prefix| terms.spanning((now - it.sent) / gaps);
        Shape {
            past: match prefix {
                None => Past::Never,
                Some(it) if !it.is_answered && now < it.sent + FIRST_TOKEN => Past::Awaited,
                Some(it) if it.has_returned => Past::Often(within(it)),
                Some(it) => Past::Once(within(it)),
            },
            from_end: (!is_in_head).then(|| (known.len() - 1 - stop).min(FARTHEST_FROM_END) as u8),
            has_history: outline.replies > 0 && !is_in_head,
        }
    };
    known.iter().enumerate().map(shape).collect()
}

/// The last of a run of like stops stands for them all, so that a request counts once in a tally.
fn is_counted(shapes: &[Shape], stop: usize) -> bool {
    shapes[stop].past != Past::Awaited && shapes.get(stop + 1) != Some(&shapes[stop])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::outline::Stop;

    #[test]
    fn a_full_memory_stays_bounded_and_still_knows_a_prefix_that_is_slow_to_return() {
        let (mut memory, now) = (Memory::default(), Instant::now());
        let mut is_new = |hash| {
            let stop = Stop {
                hash,
                size: 9000,
                replies: 0,
                is_in_head: false,
            };
            let outline = Outline {
                stops: vec![stop],
                ..Outline::default()
            };
            memory.decide(outline, &Terms::CLAUDE, now).shapes[0].past == Past::Never
        };
        let sent = MOST_PREFIXES as u64 * 3 / 2;
        assert!((0..sent).all(&mut is_new));
        assert!(!is_new(sent - 10_000));
        assert!(is_new(0));
    }
}
