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
mod slack;
mod terms;
#[cfg(test)]
mod tests;
mod tokens;

use self::align::Alignment;
pub use self::slack::Witness;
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

impl Objection {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Literal => "differs_in_literal",
            Self::Number => "differs_in_number",
            Self::Negation => "differs_in_negation",
            Self::Name => "differs_in_name",
            Self::Word => "differs_in_word",
            Self::Grammar => "differs_in_grammar",
            Self::Order => "differs_in_order",
        }
    }
}

/// With no `witness`, every difference must be one that the lexicon explains.
pub fn compare(a: &Text, b: &Text, witness: Option<&Witness<'_>>) -> Result<(), Objection> {
    let has_code = a.mood.has_code || b.mood.has_code;
    let witness = witness.filter(|_| !has_code && (a.mood.is_english || b.mood.is_english));
    let are_statements = witness.is_some() && slack::is_statement(a) && slack::is_statement(b);
    let Alignment {
        terms,
        places,
        left_over,
    } = Alignment::of(&a.terms, &b.terms);

    let paired = places.len() - 1;
    let vouches = |witness: &Witness<'_>| {
        witness.is_typo(&left_over)
            || witness.is_idle_word(&left_over, paired)
            || witness.is_framing(&left_over, [a, b])
            || are_statements && witness.is_rewording(&left_over, paired)
    };
    if let Some(term) = left_over.iter().flatten().min_by_key(|term| term.kind)
        && !witness.is_some_and(vouches)
    {
        return Err(objection_to(term));
    }
    let mut pairs = terms[0].iter().zip(places.iter().map(|&at| &terms[1][at]));
    let agree = |a: &Term, b| a.agrees_with(b) && (!has_code || a.is_spelled_as(b));
    if let Some((term, _)) = pairs.find(|(a, b)| !agree(a, b)) {
        return Err(objection_to(term));
    }
    order::check(&terms, &places, are_statements)?;
    let moods_agree = a.mood.agrees_with(&b.mood, are_statements);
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
