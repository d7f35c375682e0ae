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
    pub link: Link,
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
pub struct Link {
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
    /// Whether it has a question mark, or a wording that opens a request.
    pub asks: bool,
    /// Whether it has a word of English grammar.
    pub is_english: bool,
    /// In "How do I reset my password?", "my" is anyone's.
    pub asks_how: bool,
    /// Whether it names a command. Any of its words may then be a file, a table or a package.
    pub has_code: bool,
}

impl Term {
    /// Letter for letter, but for the capital that opens a sentence.
    pub fn is_spelled_as(&self, other: &Self) -> bool {
        let has_name = self.kind == Kind::Name || other.kind == Kind::Name;
        self.written == other.written || self.word == other.word && !has_name
    }

    /// For two terms with one key: whether their forms tell them apart after all.
    pub fn agrees_with(&self, other: &Self) -> bool {
        if self.word == other.word {
            // Case alone is style, but for "MB" and "Mb", or "x" and "X".
            let is_short = self.word.chars().count() <= 2;
            let is_plain = |term: &Self| term.written == term.word && term.word.len() > 1;
            return self.written == other.written || !is_short || is_plain(self) || is_plain(other);
        }
        let [(stem, ending), (other_stem, other_ending)] =
            [self, other].map(|term| lexicon::stem(&term.word));
        // Mr Adams is not Mr Adam. Names that only an accent parts have two stems and one key.
        if self.kind == Kind::Name && other.kind == Kind::Name && stem == other_stem {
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
        // Being bored is not being boring.
        ending == other_ending || ending.is_empty() || other_ending.is_empty()
    }
}

impl Link {
    pub fn then(self, next: Self) -> Self {
        Self {
            relation: if next.relation.is_empty() {
                self.relation
            } else {
                next.relation
            },
            joint: self.joint.max(next.joint),
            has_verb: self.has_verb || next.has_verb,
            possesses: self.possesses || next.possesses,
            is_gap: self.is_gap || next.is_gap,
            is_break: self.is_break || next.is_break,
        }
    }

    pub fn agrees_with(&self, other: &Self, in_statement: bool) -> bool {
        let joints = [self.joint.min(other.joint), self.joint.max(other.joint)];
        let (a, b) = (self.relation, other.relation);
        let relations_agree =
            lexicon::same_relation(a, b) || in_statement && !lexicon::opposite_relations(a, b);
        let verbs_clash = self.has_verb && other.has_verb && self.possesses != other.possesses;
        relations_agree && (in_statement || !verbs_clash) && joints != [Joint::And, Joint::Or]
    }
}

impl Mood {
    pub fn agrees_with(&self, other: &Self, in_statement: bool) -> bool {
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
        (self.persons == other.persons
            || !both_name_one && (in_statement || persons(self) == persons(other)))
            && !shifts(self, other)
            && !shifts(other, self)
            && self.task.zip(other.task).is_none_or(|(a, b)| a == b)
            && self.alternatives == other.alternatives
            && self.yes_or_no == other.yes_or_no
    }
}
