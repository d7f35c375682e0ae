//! Decides whether two questions ask the same.
//!
//! To an embedder, "enable X" is closer to "disable X" than to most of its own rewordings. So the
//! verifier does not look for known ways to differ: it aligns the two texts, and refuses unless it
//! can explain every difference between them as mere wording.
//!
//! ```text
//! text ── tokens ── terms and links ─┬─ the same terms?  the same links?  a harmless order?
//! text ── tokens ── terms and links ─┘
//! ```
//!
//! It knows English wording only. In another language every word is a term, so only case,
//! spacing and punctuation may differ.

mod align;
mod lexicon;
mod order;
mod read;
mod terms;
#[cfg(test)]
mod tests;
mod tokens;

pub use self::terms::Text;
use self::terms::{Kind, Term};

/// The first difference that could not be explained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// Code, a symbol, or text that is quoted or being worked on.
    Literal,
    Number,
    Negation,
    Name,
    /// Any other word with no counterpart: an opposite, a unit, an added condition.
    Word,
    /// Tense, person, mood, or the relation that a preposition or conjunction sets up.
    Grammar,
    Order,
}

pub fn compare(a: &Text, b: &Text) -> Result<(), Objection> {
    let places = align::pair(&a.terms, &b.terms).map_err(objection_to)?;
    let moods = [&a.mood, &b.mood];
    let mut pairs = a.terms.iter().zip(places.iter().map(|&at| &b.terms[at]));
    if let Some((term, _)) = pairs.find(|(a, b)| !a.agrees_with(b, moods)) {
        return Err(objection_to(term));
    }
    order::check([&a.terms, &b.terms], &places)?;
    let moods_agree = a.mood.agrees_with(&b.mood);
    moods_agree.then_some(()).ok_or(Objection::Grammar)
}

fn objection_to(term: &Term) -> Objection {
    match term.kind {
        Kind::Literal => Objection::Literal,
        Kind::Number => Objection::Number,
        Kind::Negation => Objection::Negation,
        Kind::Name => Objection::Name,
        Kind::Word | Kind::End => Objection::Word,
    }
}
