//! A text as terms, which carry its meaning, and the grammar around them.

use super::lexicon::{self, Joint, Tense};

pub struct Text {
    /// The last is always [`Kind::End`].
    pub terms: Vec<Term>,
    pub mood: Mood,
}

#[derive(Clone)]
pub struct Term {
    pub kind: Kind,
    /// Equal for terms that mean the same.
    pub key: String,
    pub written: String,
    /// In lower case.
    pub word: String,
    pub link: Connective,
    /// The word of grammar that opens its phrase: "the" for both terms of "the log file".
    pub lead: String,
    pub opens_phrase: bool,
    pub ends_phrase: bool,
}

/// In the order in which a difference is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Literal,
    Number,
    Negation,
    Name,
    Word,
    /// Holds the link that the text ends on, as in "Who does she report to?".
    End,
}

/// The grammar between a term and the one before it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Connective {
    pub relation: &'static str,
    pub joint: Joint,
    /// Whether a form of "be", "do" or "have" stands here.
    pub has_verb: bool,
    /// Whether that is "have": to have a cold is not to be cold.
    pub possesses: bool,
    /// Whether anything at all does.
    pub is_gap: bool,
    /// Whether a line, a sentence or a label ends here. `joint` loses that to an "and".
    pub is_break: bool,
}

/// The grammar of the text as a whole.
#[derive(Default)]
pub struct Mood {
    /// Whom its pronouns refer to, in order.
    pub persons: Vec<char>,
    pub tenses: Vec<Tense>,
    /// How often it says "or".
    pub alternatives: usize,
    /// Whether it is to explain, list, calculate or fetch, where it says so.
    pub task: Option<&'static str>,
    pub yes_or_no: bool,
    /// Whether it has a question word, or asks for an explanation.
    pub asks: bool,
    /// For a text that only its last mark makes a statement or a question: which it is.
    pub is_told: Option<bool>,
    pub says_does: bool,
    /// A text with no capital at all says nothing by leaving one out.
    pub has_capitals: bool,
    /// In "How do I reset my password?", "my" is anyone's.
    pub asks_how: bool,
    /// Whether it names a command. Any of its words may then be a file, a table or a package.
    pub has_code: bool,
}

impl Term {
    /// For two terms with one key: whether their forms tell them apart after all.
    pub fn agrees_with(&self, other: &Self, moods: [&Mood; 2]) -> bool {
        let has_code = moods.iter().any(|mood| mood.has_code);
        if self.word == other.word {
            let is_name = [self, other].map(|term| term.kind == Kind::Name);
            let is_style = self.has_idle_capitals() || other.has_idle_capitals();
            // "MB" is not "Mb", and Turkey is not turkey.
            let case_counts = has_code || moods.iter().all(|mood| mood.has_capitals);
            return self.written == other.written
                || is_name == [false; 2]
                || self.word.len() > 1 && (is_style || !case_counts);
        }
        let [(stem, ending), (other_stem, other_ending)] =
            [self, other].map(|term| lexicon::stem(&term.word));
        // Mr Adams is not Mr Adam. Names that only an accent parts have two stems and one key.
        if has_code || self.kind == Kind::Name && other.kind == Kind::Name && stem == other_stem {
            return false;
        }
        // A stem has lost its last e, but morals are not morale.
        let [a, b] = [self, other].map(|term| term.word.trim_end_matches('s'));
        let differ_by_e = a.strip_suffix('e') == Some(b) || b.strip_suffix('e') == Some(a);
        let is_plural = |word: &str| {
            word.ends_with("es") && word[..word.len() - 2].ends_with(['h', 'x', 'z', 'o', 's'])
        };
        if differ_by_e && !is_plural(&self.word) && !is_plural(&other.word) {
            return false;
        }
        match (ending, other_ending) {
            _ if ending == other_ending => true,
            ("", ending) => self.may_become(other, ending, moods),
            (ending, "") => other.may_become(self, ending, [moods[1], moods[0]]),
            // Being bored is not being boring.
            _ => false,
        }
    }

    /// The capital that opens a sentence, or those of an acronym such as "SQL".
    fn has_idle_capitals(&self) -> bool {
        match self.kind {
            Kind::Name => {
                (3..=4).contains(&self.word.len()) && !self.written.contains(char::is_lowercase)
            }
            _ => self.written.starts_with(char::is_uppercase),
        }
    }

    /// An ending is wording only where other grammar calls for it: "a closure" and "closures",
    /// but not "the file" and "the files", nor "stopped to smoke" and "stopped smoking".
    fn may_become(&self, inflected: &Self, ending: &str, [own, other]: [&Mood; 2]) -> bool {
        let is_generic = own.asks && other.asks || lexicon::is_relation(&inflected.lead);
        match (ending, &*self.lead) {
            // "How does it work?", "Explain how it works".
            ("s", _) if own.says_does && other.tenses.is_empty() => true,
            _ if self.lead == inflected.lead => false,
            // "The tent warranty", "the warranty on tents".
            ("s", _) if !self.ends_phrase && inflected.ends_phrase => true,
            // An order for one thing is not an order for several.
            ("s", "a" | "an") => is_generic && inflected.lead != "the",
            ("s", lead) => lead == "to" && inflected.lead == "that" && inflected.opens_phrase,
            ("ing", _) => inflected.opens_phrase,
            _ => true,
        }
    }
}

impl Connective {
    pub fn agrees_with(&self, other: &Self) -> bool {
        let joints = [self.joint.min(other.joint), self.joint.max(other.joint)];
        let verbs_clash = self.has_verb && other.has_verb && self.possesses != other.possesses;
        lexicon::same_relation(self.relation, other.relation)
            && !verbs_clash
            && joints != [Joint::And, Joint::Or]
    }
}

impl Mood {
    pub fn agrees_with(&self, other: &Self) -> bool {
        let asks_how = self.asks_how && other.asks_how;
        let persons = |mood: &Self| {
            let is_anyone = |person: &char| asks_how && "12".contains(*person);
            mood.persons
                .iter()
                .filter(|it| !is_anyone(it))
                .copied()
                .collect::<Vec<_>>()
        };
        let both_name_one = !self.persons.is_empty() && !other.persons.is_empty();
        let more = |a: &Self, b: &Self, tense| {
            let count = |mood: &Self| mood.tenses.iter().filter(|it| **it == tense).count();
            count(a) > count(b)
        };
        let shifts = |a, b| more(a, b, Tense::Past) && more(b, a, Tense::Present);
        (self.persons == other.persons || !both_name_one && persons(self) == persons(other))
            && !shifts(self, other)
            && !shifts(other, self)
            && self.task.zip(other.task).is_none_or(|(a, b)| a == b)
            && self.is_told.zip(other.is_told).is_none_or(|(a, b)| a == b)
            && self.alternatives == other.alternatives
            && self.yes_or_no == other.yes_or_no
    }
}
