//! The little that the embedder may vouch for, where the lexicon has no explanation.
//!
//! None of it covers the kinds of word that embedders are blind to. The figures were set with
//! all-MiniLM-L6-v2.

use super::lexicon::{self, Tense};
use super::terms::{Kind, Term, Text};

const SHORTEST_TYPO: usize = 6;

/// In a longer question, a word can matter and still leave the vector where it was.
const SHORT_QUESTION: usize = 6;
const IDLE_WORD_SIMILARITY: f32 = 0.96;

const FRAMING_SIMILARITY: f32 = 0.88;
const UNSAID_HOW_SIMILARITY: f32 = 0.95;

const MOST_REWORDED: usize = 2;
/// How many paired terms it takes to carry one that is not.
const PAIRED_PER_REWORDED: usize = 3;
const REWORDING_SIMILARITY: f32 = 0.93;
/// What it takes for a weighty word to be replaced by one that is not known to be.
const WEIGHTY_SIMILARITY: f32 = 0.97;

/// What the embedder has to say about two texts.
pub struct Witness<'a> {
    pub similarity: f32,
    /// Whether a word is in the model's vocabulary.
    pub knows: &'a dyn Fn(&str) -> bool,
}

/// The terms of each text that found no partner.
type LeftOver<'a> = [Vec<&'a Term>; 2];

impl Witness<'_> {
    /// "Moutain". Both "contact" and "contract" are words, so neither is a slip for the other.
    pub(super) fn is_typo(&self, [a, b]: &LeftOver<'_>) -> bool {
        let ([a], [b]) = (&a[..], &b[..]) else {
            return false;
        };
        let is_plain = |term: &Term| term.kind == Kind::Word && term.word.len() >= SHORTEST_TYPO;
        is_plain(a)
            && is_plain(b)
            && (self.knows)(&a.word) != (self.knows)(&b.word)
            && is_slip(a.word.as_bytes(), b.word.as_bytes())
    }

    /// "The Nile river": a word that hardly moves a short question's vector adds nothing to it.
    pub(super) fn is_idle_word(&self, [a, b]: &LeftOver<'_>, paired: usize) -> bool {
        let (([term], []) | ([], [term])) = (&a[..], &b[..]) else {
            return false;
        };
        let word = &*term.word;
        paired <= SHORT_QUESTION
            && self.similarity >= IDLE_WORD_SIMILARITY
            && term.kind == Kind::Word
            && word.len() > 2
            && word.is_ascii()
            && !lexicon::is_weighty(word)
            && !lexicon::is_adverb(word)
            && !lexicon::opens_phrase(word)
            && !lexicon::opens_request(word)
            && !["will", "would", "but", "than"].contains(&word)
    }

    /// "Which currency does it use?": a word that only frames a question may go unsaid. One such
    /// word may not replace another, since making bread is not getting it.
    pub(super) fn is_framing(&self, left_over: &LeftOver<'_>, texts: [&Text; 2]) -> bool {
        let may_go_unsaid = |side: usize| {
            let (own, other) = (&texts[side].mood, texts[1 - side]);
            left_over[side].iter().all(|term| match &*term.word {
                _ if term.kind != Kind::Word => false,
                "should" | "must" | "would" | "need" | "needs" => !own.yes_or_no,
                "will" => !own.tenses.contains(&Tense::Neither) && !is_past(other),
                "how" => {
                    own.asks_how
                        && other.mood.tenses.is_empty()
                        && other.mood.task.is_none()
                        && self.similarity >= UNSAID_HOW_SIMILARITY
                }
                "write" if other.mood.task == Some("fetch") => true,
                word => lexicon::is_light(word),
            })
        };
        let says = |side: usize, words: &[&str]| matches!(&left_over[side][..], [only] if words.contains(&&*only.word));
        let are_advice = |side| says(side, &["should"]) && says(1 - side, &["need", "needs"]);
        (left_over.iter().any(Vec::is_empty) || are_advice(0) || are_advice(1))
            && left_over.iter().all(|terms| terms.len() <= MOST_REWORDED)
            && self.similarity >= FRAMING_SIMILARITY
            && may_go_unsaid(0)
            && may_go_unsaid(1)
    }

    /// A statement, such as a passage to classify, is rarely reworded without a word or two that
    /// no lexicon pairs.
    pub(super) fn is_rewording(&self, [a, b]: &LeftOver<'_>, paired: usize) -> bool {
        let most = a.len().max(b.len());
        let on_each_side = |test: fn(&&Term) -> bool| [a, b].map(|terms| terms.iter().any(test));
        let weight_is_kept = match on_each_side(|term| lexicon::is_weighty(&term.word)) {
            [false, false] => true,
            [true, true] => false,
            _ => !a.is_empty() && !b.is_empty() && self.similarity >= WEIGHTY_SIMILARITY,
        };
        most <= MOST_REWORDED
            && most * PAIRED_PER_REWORDED <= paired
            && self.similarity >= REWORDING_SIMILARITY
            && weight_is_kept
            && on_each_side(|term| term.kind < Kind::Name || !term.word.is_ascii()) == [false; 2]
            && on_each_side(|term| term.written.starts_with(char::is_uppercase)) != [true; 2]
            && !a
                .iter()
                .any(|a| b.iter().any(|b| look_opposite(&a.key, &b.key)))
    }
}

/// Whether a text only tells of others, and neither asks nor orders.
pub fn is_statement(text: &Text) -> bool {
    let Text { terms, mood } = text;
    let has_ending = |term: &Term| ["ed", "s"].contains(&lexicon::stem(&term.word).1);
    let has_verb = !mood.tenses.is_empty() || terms.iter().any(has_ending);
    let is_personal = mood.persons.iter().any(|person| "12".contains(*person));
    has_verb && mood.is_english && !mood.asks && !is_personal
}

/// Whether the last sentence, which is where the question tends to be, looks back.
fn is_past(text: &Text) -> bool {
    let sentences = text
        .terms
        .chunk_by(|_, next| next.link.joint != lexicon::Joint::Stop || next.kind == Kind::End);
    let mut terms = sentences.last().into_iter().flatten();
    text.mood.tenses.contains(&Tense::Past) || terms.any(|term| lexicon::stem(&term.word).1 == "ed")
}

/// Whether one word is the other with an inner letter left out, or two of them swapped.
fn is_slip(a: &[u8], b: &[u8]) -> bool {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    same >= 2
        && match (&a[same..], &b[same..]) {
            ([w, x, a @ ..], [y, z, b @ ..]) if (w, x, a) == (z, y, b) => true,
            ([_, a @ ..], b) | (b, [_, a @ ..]) if a == b => !a.is_empty(),
            _ => false,
        }
}

/// As "legal" and "illegal" do, "import" and "export", or "careful" and "careless".
fn look_opposite(a: &str, b: &str) -> bool {
    let backwards = a.bytes().rev().zip(b.bytes().rev());
    let is_privative = |word: &str| word.ends_with("less") || word.starts_with("un");
    backwards.take_while(|(a, b)| a == b).count() >= 4 || is_privative(a) != is_privative(b)
}
