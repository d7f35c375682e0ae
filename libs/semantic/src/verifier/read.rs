//! Reads tokens as terms and links.

use unicode_normalization::UnicodeNormalization;

use super::lexicon::{self, Joint, Role};
use super::terms::{Connective, Kind, Mood, Term, Text};
use super::tokens::{Token, tokens};

impl Text {
    pub fn read(text: &str) -> Self {
        let mut reader = TermReader {
            tokens: tokens(&text.nfc().collect::<String>())
                .into_iter()
                .flat_map(expand)
                .collect(),
            opens_phrase: true,
            at_start: true,
            ..TermReader::default()
        };
        reader.tokens.reverse();
        while let Some(token) = reader.tokens.pop() {
            reader.take(token);
        }
        // A text with no terms, such as "thanks" or "it is", matches only itself.
        if reader.terms.is_empty() {
            reader.push(Kind::Literal, text.trim().to_lowercase(), "");
        }
        reader.push(Kind::End, String::new(), "");
        reader.mood.persons.dedup();
        reader.mood.has_capitals = text.contains(char::is_uppercase);
        let mood = &mut reader.mood;
        mood.is_told = match text.trim_end().chars().last() {
            _ if mood.asks || mood.yes_or_no || reader.has_opening => None,
            Some('?' | '？') => Some(false),
            Some('.' | '!' | '。') => Some(true),
            _ => (!mood.tenses.is_empty()).then_some(true),
        };
        Self {
            terms: reader.terms,
            mood: reader.mood,
        }
    }
}

/// Spells out a contraction.
fn expand(token: Token) -> Vec<Token> {
    let Token::Word(written) = &token else {
        return vec![token];
    };
    let lower = written.to_lowercase();
    let (start, end) = written.rsplit_once('\'').unwrap_or((written, ""));
    let words = match (&*lower, &*end.to_lowercase()) {
        ("cannot" | "can't" | "cant", _) => ["can", "not"],
        ("won't", _) => ["will", "not"],
        ("dont", _) => ["do", "not"],
        ("whats", _) => ["what", "is"],
        (_, "t") if start.ends_with('n') => [&start[..start.len() - 1], "not"],
        ("what's" | "who's" | "where's" | "when's" | "how's" | "why's", _)
        | ("it's" | "that's" | "there's" | "he's" | "she's", _) => [start, "is"],
        (_, "s") => [start, "'s"],
        (_, "re") => [start, "are"],
        (_, "m") => [start, "am"],
        (_, "ve") => [start, "have"],
        (_, "ll") => [start, "will"],
        (_, "d") => [start, "would"],
        _ => return vec![token],
    };
    let words = words.into_iter().filter(|word| !word.is_empty());
    words.map(|word| Token::Word(word.into())).collect()
}

/// Such as `userId`, but not "URLs".
fn has_inner_capital(written: &str) -> bool {
    let singular = written.strip_suffix('s').unwrap_or(written);
    singular.contains(char::is_lowercase) && singular.chars().skip(1).any(char::is_uppercase)
}

#[derive(Default)]
struct TermReader {
    /// What is left to read, last first.
    tokens: Vec<Token>,
    terms: Vec<Term>,
    mood: Mood,
    link: Connective,
    /// The token before, if it was a plain word.
    previous: String,
    lead: String,
    opens_phrase: bool,
    /// Whether a request could begin here.
    at_start: bool,
    in_sentence: bool,
    has_opening: bool,
    /// Set once the text has made its own wording the subject, as "Translate" does.
    is_verbatim: bool,
}

impl TermReader {
    fn take(&mut self, token: Token) {
        let previous = std::mem::take(&mut self.previous);
        match token {
            Token::Aside => self.join(Joint::Aside),
            Token::Label => self.link.is_break = true,
            Token::Pause | Token::Stop => {
                self.in_sentence &= token == Token::Pause;
                self.link.is_break |= token == Token::Stop;
                self.join(if self.in_sentence {
                    Joint::Pause
                } else {
                    Joint::Stop
                });
                self.begin_phrase("");
                self.at_start = true;
            }
            Token::Number(digits) => self.push(Kind::Number, digits.clone(), &digits),
            Token::Literal(text) => self.push(Kind::Literal, text.clone(), &text),
            Token::Quoted(written) => self.verbatim(&written),
            Token::Word(written) => {
                let word = written.to_lowercase();
                self.mood.asks |= lexicon::is_question_word(&word);
                self.mood.has_code |= lexicon::is_command(&written);
                if self.is_verbatim && !["please", "into", "to"].contains(&&*word)
                    || has_inner_capital(&written)
                    || self.is_mentioned(&previous, &word)
                {
                    self.verbatim(&written);
                } else if self.is_symbol(&written) {
                    self.term(&written);
                } else if !self.rewrite(&word) {
                    self.word(&written, &word);
                    self.previous = word;
                }
            }
        }
    }

    /// Whether a word of grammar stands where grammar has no use for it: "a for of loop", "the in
    /// operator", "What does which do?".
    fn is_mentioned(&self, previous: &str, word: &str) -> bool {
        match previous {
            _ if lexicon::role(word).is_none() || word == "it" => false,
            "a" | "an" | "the" => true,
            "use" | "using" | "does" => self.ends_phrase(),
            _ => lexicon::is_relation(previous) && lexicon::is_relation(word) && word != "about",
        }
    }

    fn ends_phrase(&self) -> bool {
        match self.tokens.last() {
            Some(Token::Word(next)) => {
                lexicon::is_relation(next) || lexicon::is_among(next, "mean do work")
            }
            next => matches!(next, None | Some(Token::Stop)),
        }
    }

    /// Whether a word that looks like grammar is not: "US", "vitamin A", "Henry I", "a + b".
    fn is_symbol(&self, written: &str) -> bool {
        let is_capitals = !written.contains(char::is_lowercase);
        let follows =
            |kind| !self.link.is_gap && self.terms.last().is_some_and(|it| it.kind == kind);
        let is_operator = |text: &str| !text.contains(char::is_alphanumeric);
        let next_to_operator = matches!(self.tokens.last(), Some(Token::Literal(it)) if is_operator(it))
            || follows(Kind::Literal) && self.terms.last().is_some_and(|it| is_operator(&it.key));
        match written {
            "A" => self.in_sentence && is_capitals,
            "I" => follows(Kind::Name),
            "a" => {
                next_to_operator
                    || !matches!(
                        self.tokens.last(),
                        Some(
                            Token::Word(_)
                                | Token::Number(_)
                                | Token::Quoted(_)
                                | Token::Literal(_)
                        )
                    )
            }
            "i" => next_to_operator,
            "am" => follows(Kind::Number),
            _ => is_capitals && written.len() > 1 && written.starts_with(char::is_alphabetic),
        }
    }

    fn rewrite(&mut self, word: &str) -> bool {
        let Some(rewrite) = lexicon::rewrites(word).iter().find(|rewrite| {
            let mut next = self.tokens.iter().rev();
            let is_next = |word: &&str| matches!(next.next(), Some(Token::Word(it)) if it.to_lowercase() == *word);
            (self.at_start || !rewrite.at_start)
                && rewrite.from[1..].iter().all(is_next)
                && (!rewrite.at_end || matches!(next.next(), None | Some(Token::Stop)))
        }) else {
            return false;
        };
        self.tokens
            .truncate(self.tokens.len() + 1 - rewrite.from.len());
        self.mood.asks_how |= rewrite.to == ["how"];
        self.mood.asks |= matches!(rewrite.to[..], ["how" | "@explain", ..]);
        self.has_opening |= rewrite.at_start;
        self.in_sentence = true;
        for word in &rewrite.to {
            match word.strip_prefix('@') {
                Some(task) => self.mood.task = Some(task),
                None => self.word(word, word),
            }
        }
        if rewrite.at_start || rewrite.to == ["how"] {
            self.begin_phrase(rewrite.from[rewrite.from.len() - 1]);
        }
        true
    }

    fn word(&mut self, written: &str, word: &str) {
        let role = lexicon::role(word);
        let is_modal = ["can", "could", "should", "will", "would", "may", "must"].contains(&word);
        let is_verb = is_modal || matches!(role, Some(Role::Auxiliary(_)));
        self.mood.yes_or_no |= is_verb && !self.in_sentence
            || ["if", "whether"].contains(&word) && self.in_sentence && self.terms.is_empty();
        match role {
            None if word == "mean" && self.mood.says_does && self.ends_phrase() => {
                self.mood.task = Some("explain");
            }
            None => return self.term(written),
            Some(Role::Filler) => {}
            Some(Role::Relation(relation)) => self.link.relation = relation,
            Some(Role::Joint(joint)) => self.join(joint),
            Some(Role::Person(person)) => self.mood.persons.push(person),
            Some(Role::Auxiliary(tense)) => {
                self.link.has_verb = true;
                self.mood.says_does |= word == "does";
                self.link.possesses = word.starts_with("ha");
                self.mood.tenses.push(tense);
            }
        }
        (self.link.is_gap, self.in_sentence, self.at_start) = (true, true, false);
        self.begin_phrase(word);
    }

    fn begin_phrase(&mut self, lead: &str) {
        (self.lead, self.opens_phrase) = (lead.into(), true);
    }

    fn join(&mut self, joint: Joint) {
        self.mood.alternatives += usize::from(joint == Joint::Or);
        self.link.joint = self.link.joint.max(joint);
        self.link.is_gap = true;
    }

    fn verbatim(&mut self, written: &str) {
        self.push(Kind::Literal, written.into(), written);
    }

    fn term(&mut self, written: &str) {
        let word = written.to_lowercase();
        let mut key = lexicon::key(&word);
        let kind = if lexicon::is_negation(&word) {
            Kind::Negation
        } else if key.starts_with(|c: char| c.is_ascii_digit()) {
            Kind::Number
        } else if self.in_sentence && written.starts_with(char::is_uppercase) {
            // Zürich is Zurich. In other words an accent can be all the difference.
            key = key
                .nfd()
                .filter(|c| !('\u{300}'..='\u{36f}').contains(c))
                .collect();
            Kind::Name
        } else {
            Kind::Word
        };
        // "How many r's", "the letter r".
        let is_letter = |term: &Term| term.word == "letter";
        let is_plural = self.tokens.last() == Some(&Token::Word("'s".into()));
        self.is_verbatim |=
            word.len() == 1 && (is_plural || self.terms.last().is_some_and(is_letter));
        // Unless it asks how to say something, "say" is only a verb.
        self.is_verbatim |=
            lexicon::is_about_wording(&word) && (word != "say" || self.mood.asks_how);
        self.push(kind, key, written);
    }

    fn push(&mut self, kind: Kind, key: String, written: &str) {
        if let Some(last) = self.terms.last_mut() {
            last.ends_phrase = self.opens_phrase || kind == Kind::End;
        }
        self.terms.push(Term {
            kind,
            key,
            written: written.into(),
            word: written.to_lowercase(),
            link: std::mem::take(&mut self.link),
            lead: self.lead.clone(),
            opens_phrase: std::mem::take(&mut self.opens_phrase),
            ends_phrase: true,
        });
        (self.in_sentence, self.at_start) = (true, false);
    }
}
