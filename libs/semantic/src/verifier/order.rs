//! Judges the roles of the terms: "JSON to YAML" and "YAML to JSON" have the same ones.

use std::ops::Range;

use super::Objection;
use super::lexicon::{self, Joint};
use super::terms::{Connective, Kind, Term};

/// A run of terms that stays together: where it is in each text.
type Block = [Range<usize>; 2];

/// Every two blocks that change places must do so within one sentence, in a way that is known to
/// keep their roles, and every term must keep its link.
pub fn check([a, b]: [&[Term]; 2], places: &[usize]) -> Result<(), Objection> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut start = 0;
    // The end marker stays where it is.
    for run in places[..places.len() - 1].chunk_by(|a, b| a + 1 == *b) {
        blocks.push([start..start + run.len(), run[0]..run[0] + run.len()]);
        start += run.len();
    }
    let texts = Texts([a, b]);
    let breaks = [0, 1].map(|side| texts.breaks(&blocks, side));
    let spans_break = |x: &Block, y: &Block| {
        let spans = [x[0].start + 1..y[0].end, y[1].start + 1..x[1].end];
        (0..2).any(|side| breaks[side].iter().any(|at| spans[side].contains(at)))
    };
    let mut links: Vec<_> = places.iter().map(|&place| b[place].link).collect();
    for (at, x) in blocks.iter().enumerate() {
        for y in blocks[at + 1..].iter().filter(|y| y[1].start < x[1].start) {
            if spans_break(x, y) {
                return Err(Objection::Order);
            } else if texts.is_compound(x, y, 0) || texts.is_compound(y, x, 1) {
                // The link into the whole stays with whichever part comes first.
                links.swap(x[0].start, y[0].start);
            } else if !texts.may_cross(x, y) {
                return Err(Objection::Order);
            }
        }
    }
    let mut pairs = a.iter().zip(&links);
    let links_agree = pairs.all(|(term, link)| term.link.agrees_with(link));
    links_agree.then_some(()).ok_or(Objection::Grammar)
}

/// In its methods, `x` comes before `y` in the first text and after it in the second.
struct Texts<'a>([&'a [Term]; 2]);

impl Texts<'_> {
    /// The places of the terms that follow the end of a line, a sentence or a label. The point in
    /// "John F. Kennedy" or "St. Louis" ends nothing, as long as the name stays together.
    fn breaks(&self, blocks: &[Block], side: usize) -> Vec<usize> {
        let terms = self.0[side];
        let is_initial =
            |term: &Term| term.written.len() <= 2 && term.written.starts_with(char::is_uppercase);
        let in_block = |block: &Block| {
            let start = block[side].start;
            block[side].clone().filter(move |&at| {
                terms[at].link.is_break && (at == start || !is_initial(&terms[at - 1]))
            })
        };
        blocks.iter().flat_map(in_block).collect()
    }

    fn may_cross(&self, x: &Block, y: &Block) -> bool {
        let moves = |mover, other| {
            self.is_phrase_moved(mover, other)
                || self.is_word_moved(mover, other)
                || self.is_label_moved(mover, other)
                || self.is_question_moved(mover, other)
        };
        self.are_listed(x, y) || moves(x, y) || moves(y, x)
    }

    /// "Compare TCP and UDP", "Compare UDP and TCP". Other lists may be steps or ranks.
    fn are_listed(&self, x: &Block, y: &Block) -> bool {
        let is_list = |first: &Block, second: &Block, side: usize| {
            let terms = self.0[side];
            let is_plain = |it: &&Term| it.link.relation.is_empty() && !it.link.has_verb;
            let before = self.inside(first, side).iter().rev().take_while(is_plain);
            let between = &terms[first[side].end..=second[side].start];
            let after = terms[second[side].start + 1..].iter().take_while(is_plain);
            let mut list = before.chain(between).chain(after);
            let end = self.link_after(second, side);
            self.link_after(first, side).joint >= Joint::Pause
                && self.link_before(second, side).joint >= Joint::Pause
                && end.is_gap
                && end.joint != Joint::Aside
                && between.iter().all(|it| !it.link.has_verb)
                // A comma alone may set off a place or a title, as in "Paris, Texas".
                && list.any(|it| it.link.joint >= Joint::And && it.kind != Kind::End)
        };
        let both_have = |kind| self.has(x, kind) && self.has(y, kind);
        is_list(x, y, 0)
            && is_list(y, x, 1)
            && !both_have(Kind::Number)
            && !both_have(Kind::Literal)
            && self.0[0]
                .iter()
                .any(|term| lexicon::compares(&term.word) || lexicon::compares(&term.lead))
    }

    /// "In Java, how do I sort?", "How do I sort in Java?": the preposition comes along.
    fn is_phrase_moved(&self, mover: &Block, other: &Block) -> bool {
        let terms = self.terms(mover, 0);
        let ends_clearly = |side: usize| {
            self.link_after(mover, side).is_gap
                || mover[side].start == 0
                || terms[terms.len() - 1].kind == Kind::Number
        };
        let [relation, new_relation] = [0, 1].map(|side| self.link_before(mover, side).relation);
        // Two phrases with one preposition may have traded roles.
        let is_rival = |side| {
            let first = &self.terms(other, side)[0];
            first.link.relation == relation
                && (first.kind == Kind::Number) == (terms[0].kind == Kind::Number)
        };
        let keeps_preposition = relation == new_relation
            && !["", "of"].contains(&relation)
            && !(is_rival(0) && is_rival(1));
        (keeps_preposition || terms.len() > 1 && lexicon::opens_phrase(&terms[0].word))
            && ends_clearly(0)
            && ends_clearly(1)
            && self.stays_in_clause(mover, other)
    }

    /// An adverb; "the largest ocean", "which ocean is largest"; "don't cats", "do cats not".
    fn is_word_moved(&self, mover: &Block, other: &Block) -> bool {
        let [word] = self.terms(mover, 0) else {
            return false;
        };
        let passes_subject = self.is_solid(other)
            && self.inner_links(mover, other).is_some_and(|links| {
                links
                    .iter()
                    .all(|link| link.relation.is_empty() && link.joint == Joint::None)
            })
            && !(self.terms(other, 0).iter()).any(|it| lexicon::is_amount(&it.word));
        let is_superlative = (0..2).any(|side| {
            let word = &self.terms(mover, side)[0].word;
            word.len() > 5 && word.ends_with("est") && self.link_before(mover, side).has_verb
        });
        let is_free = lexicon::is_adverb(&word.word) && !self.has(other, Kind::Negation);
        (is_free || passes_subject && (is_superlative || word.word == "not"))
            && self.stays_in_clause(mover, other)
    }

    fn stays_in_clause(&self, mover: &Block, other: &Block) -> bool {
        // A phrase at the very front covers all that follows.
        let is_fronted = mover.iter().any(|range| range.start == 0);
        let parts = |term: &Term| match term.link.joint {
            Joint::Stop => true,
            joint => joint >= Joint::And && !is_fronted,
        };
        let later = |side: usize| &self.0[side][mover[side].start.max(other[side].start)];
        !self.inside(other, 0).iter().any(parts)
            && (0..2).all(|side| later(side).link.joint < Joint::And)
    }

    /// "A recipe for bread", "a bread recipe". The preposition is in text `side`.
    fn is_compound(&self, head: &Block, modifier: &Block, side: usize) -> bool {
        let Some(links) = self.inner_links(head, modifier) else {
            return false;
        };
        let (relation, joined) = (links[side].relation, links[1 - side]);
        let is_noun_phrase = |block| {
            let mut links = self.inside(block, 1 - side).iter().map(|term| term.link);
            links.all(|link| link.relation.is_empty() && !link.has_verb)
        };
        // In "Who does Maria work for?", the preposition has only been left behind.
        let next = &self.0[1 - side][head[1 - side].end];
        let is_stranded = next.link.relation == relation
            && (next.link.joint != Joint::None || next.kind == Kind::End);
        ["of", "for", "in", "on", "about", "from", "at"].contains(&relation)
            && joined.relation.is_empty()
            && joined.joint == Joint::None
            && !joined.has_verb
            && is_noun_phrase(head)
            && is_noun_phrase(modifier)
            && !is_stranded
    }

    /// "July 4", "4 July"; "HTTP status 404", "HTTP 404 status".
    fn is_label_moved(&self, number: &Block, label: &Block) -> bool {
        let ([number_term], [word]) = (self.terms(number, 0), self.terms(label, 0)) else {
            return false;
        };
        let is_label = lexicon::is_among(&word.word, "status error code port version model");
        number_term.kind == Kind::Number
            && (is_label || lexicon::is_month(&word.word))
            && self.inner_links(number, label).is_some()
    }

    /// "How many ounces is a pound?", "A pound is how many ounces?"; "Is it safe to eat dough?",
    /// "Is dough safe to eat?".
    fn is_question_moved(&self, mover: &Block, other: &Block) -> bool {
        let Some(links) = self.inner_links(mover, other) else {
            return false;
        };
        let is_whole_clause = |side: usize| {
            let end = mover[side].end.max(other[side].end);
            self.0[side][end].kind == Kind::End || self.0[side][end].link.joint == Joint::Stop
        };
        let is_moved = match self.terms(mover, 0) {
            [first, ..] if ["how", "why", "when", "where"].contains(&&*first.word) => true,
            [quality, verb] => {
                (0..2).any(|side| self.link_before(mover, side).has_verb)
                    && verb.link.relation == "to"
                    && lexicon::is_among(&quality.word, "safe healthy legal easy hard")
                    && links
                        .iter()
                        .all(|link| link.relation.is_empty() && !link.has_verb)
            }
            _ => false,
        };
        is_moved && is_whole_clause(0) && is_whole_clause(1) && self.is_solid(other)
    }

    fn terms(&self, block: &Block, side: usize) -> &[Term] {
        &self.0[side][block[side].clone()]
    }

    /// The terms whose links lie within the block.
    fn inside(&self, block: &Block, side: usize) -> &[Term] {
        &self.terms(block, side)[1..]
    }

    fn is_solid(&self, block: &Block) -> bool {
        (0..2).all(|side| {
            self.inside(block, side)
                .iter()
                .all(|term| !term.link.is_gap)
        })
    }

    fn has(&self, block: &Block, kind: Kind) -> bool {
        (0..2).any(|side| self.terms(block, side).iter().any(|term| term.kind == kind))
    }

    fn link_before(&self, block: &Block, side: usize) -> Connective {
        self.0[side][block[side].start].link
    }

    fn link_after(&self, block: &Block, side: usize) -> Connective {
        let next = &self.0[side][block[side].end];
        let is_gap =
            next.link.is_gap || next.kind == Kind::End || lexicon::opens_phrase(&next.word);
        Connective {
            is_gap,
            ..next.link
        }
    }

    /// The link between two blocks in each text, if they are neighbours in both.
    fn inner_links(&self, x: &Block, y: &Block) -> Option<[Connective; 2]> {
        let link = |side: usize| {
            let later = x[side].start.max(y[side].start);
            (x[side].end.min(y[side].end) == later).then(|| self.0[side][later].link)
        };
        Some([link(0)?, link(1)?])
    }
}
