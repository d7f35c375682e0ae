//! What the verifier knows of English: which wordings are the same, and which words are grammar.
//!
//! A word that is missing here can only cost a hit.

use std::collections::HashMap;
use std::sync::LazyLock;

/// The part that a grammatical word plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Filler,
    /// A preposition that may be left implicit, as in "Python list" for "list in Python".
    Relation(&'static str),
    Joint(Joint),
    Auxiliary(Tense),
    Person(char),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Joint {
    #[default]
    None,
    Aside,
    Pause,
    Stop,
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tense {
    Present,
    Past,
    Neither,
}

pub fn role(word: &str) -> Option<Role> {
    Some(match word {
        "a" | "an" | "the" | "that" | "it" | "its" | "'s" | "there" | "what" | "which"
        | "please" | "kindly" | "really" | "actually" | "exactly" => Role::Filler,
        "is" | "are" | "am" | "do" | "does" | "has" | "have" => Role::Auxiliary(Tense::Present),
        "was" | "were" | "did" | "had" => Role::Auxiliary(Tense::Past),
        "be" | "been" | "being" => Role::Auxiliary(Tense::Neither),
        "and" | "&" | "vs" | "versus" => Role::Joint(Joint::And),
        "or" => Role::Joint(Joint::Or),
        "i" | "me" | "my" | "we" | "us" | "our" => Role::Person('1'),
        "you" | "your" => Role::Person('2'),
        "he" | "him" | "his" => Role::Person('m'),
        "she" | "her" => Role::Person('f'),
        "they" | "them" | "their" => Role::Person('3'),
        "to" | "into" | "onto" => Role::Relation("to"),
        "about" | "regarding" | "concerning" => Role::Relation("about"),
        "with" | "using" => Role::Relation("with"),
        "on" | "upon" => Role::Relation("on"),
        _ => {
            let same = ["of", "in", "at", "for", "from", "by", "as"];
            Role::Relation(same.into_iter().find(|it| *it == word)?)
        }
    })
}

pub fn is_relation(word: &str) -> bool {
    matches!(role(word), Some(Role::Relation(_)))
}

/// Whether one preposition may stand for another. An empty one was left implicit.
pub fn same_relation(a: &str, b: &str) -> bool {
    let fits = |a, b| match a {
        "" => !["by", "from"].contains(&b),
        "of" => ["in", "on", "at", "about"].contains(&b),
        "in" => ["on", "at", "with"].contains(&b),
        "on" => ["at", "about"].contains(&b),
        _ => false,
    };
    a == b || fits(a, b) || fits(b, a)
}

/// Words that open a phrase which can move as a whole.
pub fn opens_phrase(word: &str) -> bool {
    is_among(
        word,
        "after before during since until if when while because although unless without against \
         between near under over through around within across among according despite via",
    )
}

pub fn is_adverb(word: &str) -> bool {
    let is_manner = word.len() > 5 && word.ends_with("ly");
    is_manner
        || is_among(
            word,
            "now later today tomorrow yesterday again soon often still here however anyway daily twice",
        )
}

pub fn is_amount(word: &str) -> bool {
    is_among(word, "all any both each every few many most only some")
}

pub fn is_month(word: &str) -> bool {
    is_among(
        word,
        "january february march april may june july august september october november december",
    )
}

pub fn is_negation(word: &str) -> bool {
    is_among(word, "not no never none nothing nobody neither nor without")
}

pub fn is_question_word(word: &str) -> bool {
    is_among(word, "what which who whom whose why how where when")
}

/// Words that make a list one of rivals, whose order says nothing.
pub fn compares(word: &str) -> bool {
    is_among(
        word,
        "compare comparison differ difference differences between vs versus or",
    )
}

/// Words that make a text's wording its subject.
pub fn is_about_wording(word: &str) -> bool {
    is_among(
        word,
        "translate translation proofread grammar grammatical grammatically spell spelled spelling \
         rewrite rephrase paraphrase reword repeat echo say pronounce rhyme rhymes anagram \
         palindrome synonym synonyms antonym plural singular word letters syllables characters \
         sentence phrase capitalize uppercase lowercase",
    )
}

/// Commands and keywords, in the case that code has them in.
pub fn is_command(written: &str) -> bool {
    is_among(
        written,
        "SELECT INSERT UPDATE DELETE CREATE ALTER DROP FROM WHERE import cd ls rm mv cp mkdir \
         rmdir chmod chown grep sed awk sudo systemctl curl wget git docker kubectl helm pip \
         conda npm npx yarn cargo apt dnf yum brew",
    )
}

pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// A wording, and what it stands for.
pub struct Rewrite {
    pub from: Vec<&'static str>,
    pub to: Vec<&'static str>,
    /// Whether it applies only where a request can begin.
    pub at_start: bool,
    /// Whether it must end a sentence.
    pub at_end: bool,
}

/// The rewrites that begin with a word, the longest first.
pub fn rewrites(word: &str) -> &'static [Rewrite] {
    static REWRITES: LazyLock<HashMap<&str, Vec<Rewrite>>> = LazyLock::new(|| {
        let mut rewrites = HashMap::<_, Vec<_>>::new();
        for line in lines(include_str!("phrases.txt")) {
            let (to, wordings) = line.split_once('=').unwrap_or_default();
            for wording in wordings.split(',').map(str::trim) {
                let from: Vec<_> = wording.trim_matches(['^', '$']).split(' ').collect();
                rewrites.entry(from[0]).or_default().push(Rewrite {
                    from,
                    to: to.split_whitespace().collect(),
                    at_start: wording.starts_with('^'),
                    at_end: wording.ends_with('$'),
                });
            }
        }
        for same_start in rewrites.values_mut() {
            same_start.sort_by_key(|it| std::cmp::Reverse(it.from.len()));
        }
        rewrites
    });
    REWRITES.get(word).map_or(&[], Vec::as_slice)
}

/// One key for all the forms of a word and of its synonyms.
pub fn key(word: &str) -> String {
    static SYNONYMS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
        let groups = lines(include_str!("synonyms.txt")).flat_map(|line| line.split(','));
        let groups = groups.map(|group| group.split_whitespace().map(|word| stem(word).0));
        let pairs = groups.flat_map(|group| {
            let first = group.clone().next().unwrap_or_default();
            group.map(move |word| (word, first.clone()))
        });
        pairs.collect()
    });
    let (stem, _) = stem(word);
    SYNONYMS.get(&stem).cloned().unwrap_or(stem)
}

fn lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The verb that this is an irregular past form of. Those that are also nouns are left out.
fn irregular(word: &str) -> Option<&'static str> {
    static BASES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let verbs = "become became, begin began begun, break broke broken, bring brought, \
            build built, buy bought, catch caught, choose chose chosen, come came, \
            draw drew drawn, drive drove driven, eat ate eaten, fall fell fallen, fight fought, \
            fly flew flown, forget forgot forgotten, get got gotten, give gave given, \
            go went gone, grow grew grown, hang hung, hold held, keep kept, know knew known, \
            lead led, learn learnt, lose lost, make made, meet met, pay paid, ride rode ridden, \
            run ran, say said, see seen, sell sold, send sent, sing sang sung, sink sank sunk, \
            speak spoke spoken, spend spent, take took taken, teach taught, tell told, win won, \
            write wrote written";
        let forms = verbs.split(',').flat_map(|verb| {
            let mut forms = verb.split_whitespace();
            let base = forms.next().unwrap_or_default();
            forms.map(move |form| (form, base))
        });
        forms.collect()
    });
    BASES.get(word).copied()
}

/// Splits off an ending. It leaves derivations alone: an employer is not an employee.
pub fn stem(word: &str) -> (String, &'static str) {
    let is_vowel = |c: u8| b"aeiouy".contains(&c);
    if !word.is_ascii() || is_among(word, "news means goods evening united") {
        return (word.into(), "");
    }
    if let Some(base) = irregular(word) {
        return (stem(base).0, "ed");
    }
    let fits = |ending| {
        let stem = word.strip_suffix(ending)?;
        let is_part_of_word = match ending {
            "s" => stem.ends_with(['s', 'u']) || stem.len() < 3,
            "ed" => stem.ends_with('e') || stem.len() < 2,
            _ => stem.len() < 2,
        };
        (!is_part_of_word && stem.bytes().any(is_vowel)).then_some((stem, ending))
    };
    let (stem, ending) = ["s", "ed", "ing"]
        .into_iter()
        .find_map(fits)
        .unwrap_or((word, ""));
    let mut stem = stem.to_owned();
    // Porter's rule keeps the silent e of a short word, so that "plane" is not "plan".
    let is_short = |stem: &[u8]| match stem {
        [start @ .., vowel, last] => {
            !start.iter().any(|&c| is_vowel(c)) && is_vowel(*vowel) && !b"aeiouwxy".contains(last)
        }
        _ => false,
    };
    if ["ed", "ing"].contains(&ending) {
        match stem.as_bytes() {
            [_, _, .., a, b] if a == b && !b"lsfz".contains(b) => drop(stem.pop()),
            short if is_short(short) => stem.push('e'),
            _ => {}
        }
    }
    if stem.len() > 3 && stem.ends_with('e') && !is_short(&stem.as_bytes()[..stem.len() - 1]) {
        stem.pop();
    }
    if stem.len() > 2 && stem.ends_with('y') {
        stem.replace_range(stem.len() - 1.., "i");
    }
    if stem.len() > 5 && stem.ends_with("ll") {
        stem.pop();
    }
    // British spellings.
    for (british, american) in [("is", "iz"), ("ys", "yz"), ("our", "or")] {
        if let Some(start) = stem.strip_suffix(british).filter(|start| start.len() > 2) {
            stem = format!("{start}{american}");
        }
    }
    (stem, ending)
}
