//! Regular expressions.
//!
//! The regex engine finds matches, but it cannot say that a text ends in the middle of one. For
//! that, [`Threads`] walks the pattern's automaton and remembers where each live attempt began.

use std::ops::Range;
use std::sync::OnceLock;

use cachecar_crds::chain::{PatternError, parse_pattern};
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::{Input, meta};
use regex_syntax::hir::{Hir, HirKind};

use super::{Folding, spelling};

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Regex(#[from] Box<meta::BuildError>),
}

pub struct Pattern {
    pub(super) folding: Folding,
    hir: Hir,
    regex: meta::Regex,
    /// The pattern without its `\b`, which is many times slower on text that is not ASCII.
    sketch: Option<meta::Regex>,
    /// Only streams need it.
    automaton: OnceLock<NFA>,
}

impl Pattern {
    pub fn new(pattern: &str, ignore_case: bool) -> Result<Self, BuildError> {
        let hir = spelling::of_pattern(&parse_pattern(pattern, ignore_case)?);
        // Compiling the chain has bounded its size, and has reported it if too large.
        let config = meta::Config::new()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(None);
        let build = |hir: &Hir| {
            meta::Builder::new()
                .configure(config.clone())
                .build_from_hir(hir)
                .map_err(Box::new)
        };
        let is_slow = hir.properties().look_set().contains_word_unicode();
        Ok(Self {
            folding: Folding {
                kept: spelling::named_by(pattern),
            },
            regex: build(&hir)?,
            sketch: is_slow.then(|| build(&loosen(&hir))).transpose()?,
            automaton: OnceLock::new(),
            hir,
        })
    }

    pub fn find(&self, text: &str, mut from: usize) -> Option<Range<usize>> {
        if let Some(sketch) = &self.sketch {
            from = sketch.search(&Input::new(text).range(from..))?.start();
        }
        Some(self.regex.search(&Input::new(text).range(from..))?.range())
    }

    pub fn is_anchored(&self) -> bool {
        self.hir.properties().look_set().contains_anchor()
    }

    /// The most bytes that a match can have, if there is a most.
    pub fn longest(&self) -> Option<usize> {
        self.hir.properties().maximum_len()
    }

    /// Reads on from where `threads` stopped, or from `from` if they are new.
    pub fn horizon(&self, threads: &mut Threads, text: &str, from: usize) -> usize {
        let nfa = self.automaton.get_or_init(|| {
            thompson::Compiler::new()
                .configure(NFA::config().which_captures(WhichCaptures::None))
                .build_from_hir(&self.hir)
                .expect("the regex was built from the same pattern")
        });
        let mut walk = Walk::new(nfa, text);
        for at in threads.read.max(from)..text.len() {
            if text.is_char_boundary(at) {
                threads.live.push((nfa.start_anchored(), at));
            }
            walk.step(&threads.live, at);
            std::mem::swap(&mut threads.live, &mut walk.next);
        }
        threads.read = text.len();
        walk.step(&threads.live, text.len());
        walk.next.first().map_or(text.len(), |&(_, start)| start)
    }
}

/// The attempts at a match that have not failed yet.
#[derive(Default)]
pub struct Threads {
    /// Each one's state and start, in the order that the engine prefers them: earliest first.
    live: Vec<(StateID, usize)>,
    read: usize,
}

impl Threads {
    /// Follows the text when its first `count` bytes, which are all settled, are taken away.
    pub fn shift(&mut self, count: usize) {
        self.live.retain(|&(_, start)| start >= count);
        self.live.iter_mut().for_each(|(_, start)| *start -= count);
        self.read = self.read.saturating_sub(count);
    }
}

struct Walk<'a> {
    nfa: &'a NFA,
    text: &'a [u8],
    next: Vec<(StateID, usize)>,
    stack: Vec<StateID>,
    /// A bit for each state that this step has been to, and the words that have such bits.
    seen: Vec<u64>,
    touched: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn new(nfa: &'a NFA, text: &'a str) -> Self {
        Self {
            nfa,
            text: text.as_bytes(),
            next: Vec::new(),
            stack: Vec::new(),
            seen: vec![0; nfa.states().len().div_ceil(64)],
            touched: Vec::new(),
        }
    }

    /// Leaves in `next` the threads that outlive the byte at `at`. At the end of the text, those
    /// are the ones that care what comes next.
    fn step(&mut self, threads: &[(StateID, usize)], at: usize) {
        self.next.clear();
        self.touched.drain(..).for_each(|word| self.seen[word] = 0);
        let mut matched = None;
        for &(state, start) in threads {
            // A match ends the attempts that the pattern likes less, as with `.*?`.
            if matched != Some(start) && self.follow(state, start, at) {
                matched = Some(start);
            }
        }
    }

    /// Returns whether the thread has come to a match.
    fn follow(&mut self, state: StateID, start: usize, at: usize) -> bool {
        self.stack.clear();
        self.stack.push(state);
        while let Some(id) = self.stack.pop() {
            let state = self.nfa.state(id);
            if matches!(state, State::Match { .. }) {
                return true;
            }
            if !self.visit(id) {
                continue;
            }
            let next = match (state, self.text.get(at)) {
                (State::Union { alternates }, _) => {
                    self.stack.extend(alternates.iter().rev());
                    None
                }
                (State::BinaryUnion { alt1, alt2 }, _) => {
                    self.stack.extend([alt2, alt1]);
                    None
                }
                (State::Capture { next, .. }, _) => {
                    self.stack.push(*next);
                    None
                }
                (State::Fail | State::Match { .. }, _) => None,
                (_, None) => Some(id),
                (State::Look { look, next }, Some(_)) => {
                    let holds = self.nfa.look_matcher().matches(*look, self.text, at);
                    self.stack.extend(holds.then_some(next));
                    None
                }
                (State::ByteRange { trans }, Some(&byte)) => {
                    trans.matches_byte(byte).then_some(trans.next)
                }
                (State::Sparse(ranges), Some(&byte)) => ranges.matches_byte(byte),
                (State::Dense(table), Some(&byte)) => table.matches_byte(byte),
            };
            self.next.extend(next.map(|next| (next, start)));
        }
        false
    }

    /// Two threads in one state have one future, so the earlier stands for both.
    fn visit(&mut self, id: StateID) -> bool {
        let (word, bit) = (id.as_usize() / 64, 1 << (id.as_usize() % 64));
        let is_new = self.seen[word] & bit == 0;
        if self.seen[word] == 0 {
            self.touched.push(word);
        }
        self.seen[word] |= bit;
        is_new
    }
}

/// The pattern with no assertions. It matches wherever the pattern does, and in more places.
fn loosen(hir: &Hir) -> Hir {
    spelling::map_leaves(hir, &|leaf| match leaf.kind() {
        HirKind::Look(_) => Hir::empty(),
        _ => leaf.clone(),
    })
}
