//! Decides whether a request's instructions let its question be reworded.
//!
//! To a support agent, "She walk to work" says what "She walks to work" does. To a proofreader it
//! is another request. So rewording needs a sign of plain conversation, and no sign of work on the
//! user's words. A prompt with neither, as in another language, is in doubt and allows none.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

pub struct Instructions {
    pub system: String,
    /// The conversation before the question, which may give orders too.
    pub earlier: String,
    /// A set form is what a classifier or an extractor asks for.
    pub wants_json: bool,
}

impl Instructions {
    pub fn allow_rewording(&self) -> bool {
        static CONVERSATION: LazyLock<Regex> = LazyLock::new(|| any_of(&[CONVERSES]));
        static WORK: LazyLock<Regex> = LazyLock::new(|| any_of(&WORKS_ON_WORDS));
        let [system, earlier] = [&self.system, &self.earlier].map(|it| it.trim().as_bytes());
        let converses = system.is_empty() || CONVERSATION.is_match(system);
        converses && !self.wants_json && !WORK.is_match(system) && !WORK.is_match(earlier)
    }
}

const CONVERSES: &str = r"
    (assist|assistant|support|help|helpful|helpdesk|chatbot|bot|agent|representative|concierge
    |receptionist|advis[eo]r|consultant|coach|expert|guide|teacher|tutor|faq|customer\ service
    |(answer|respond\ to)\w*~questions?|brief|briefly|concise|concisely|friendly|polite|politely)\b";

const WORKS_ON_WORDS: [&str; 6] = [
    // Work that is always done on a text.
    r"(translat|tradu[cizt]|proof-?read|copy-?edit|classif|categori[sz]|extract|paraphras|rephras
    |rewrit|reword|restat|transcri[bp]|translitera|summari[sz]|normali[sz]|anonymi[sz]|redact|annotat
    |tokeni[sz]|triag|sentiment|grammar|grammatic|spell|punctuation|typos?\b|verbatim|toxicity
    |moderation|pars(e|es|er|ing)\b)",
    // Whoever does such work.
    r"(checker|converter|corrector|detector|editor|formatter|generator|grader|interpreter|labell?er
    |moderator|reviewer|tagger|(english|language|writing)\ (assistant|coach|teacher|tutor)
    |(a|an|as)\ (\w+\ )?(router|terminal|shell|compiler|calculator))\b",
    // The user's turn, spoken of as a text.
    r"((user|customer|student)\S{0,4}|following|given|provided|each|every|any|their|my|this|input)
    \ (text|input|sentence|phrase|passage|paragraph|draft|essay|words|wording|writing|tone)s?\b
    |(whatever|everything|anything|what)\ (the\ user|users|they|i)\ (say|write|type|send|enter)",
    // Work that may be done on other things too.
    r"(analy[sz]e|assess|assign|check|complete|continue|convert|correct|count|decide|decode|detect
    |determine|echo|edit|encode|evaluate|expand|fix|flag|format|grade|identify|improve|judge|label
    |make|map|mask|polish|rate|render|repeat|reverse|review|route|score|shorten|simplify|sort|tag
    |transform|turn)(s|es|ing)?
    ~(text|input|message|sentence|word|letter|request|quer(y|ie)|question|prompt|comment|post|review
    |tweet|email|ticket|feedback|code|command|mistake|error|tone|mood|emotion|intent|topic|language
    |urgency|entitie|name|date)s?\b",
    // An answer of a set form.
    r"(answer|emit|generate|give|output|print|produce|provide|reply|respond|return|write)(s|ing)?
    ~(code|command|script|function|program|quer(y|ie)|sql|regex|json|yaml|xml|csv|(a|the|one)\ label|categor(y|ie)
    |tag|keyword|title|summary|score|rating|emoji|one\ of|(one|single)\ (word|number)|yes\ or\ no
    |true\ or\ false)s?\b",
    r"((answer|reply|respond)\ (only\ with|with\ (only|just|exactly))|(output|return)\ (only|just)
    |nothing\ else|(to|into)\ (json|sql|bash|english|french|german|spanish|italian|portuguese
    |chinese|japanese))\b",
];

/// Each pattern starts a word. In one, `~` stands for up to five words of the same sentence.
fn any_of(patterns: &[&str]) -> Regex {
    let pattern = format!(r"\b({})", patterns.join("|"));
    let pattern = pattern.replace('~', r"(\s+[^\s.!?]+){0,5}\s+");
    RegexBuilder::new(&pattern)
        .unicode(false)
        .case_insensitive(true)
        .ignore_whitespace(true)
        .build()
        .expect("the patterns are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allow_rewording(system: &str, earlier: &str) -> bool {
        let instructions = Instructions {
            system: system.into(),
            earlier: earlier.into(),
            wants_json: false,
        };
        instructions.allow_rewording()
    }

    #[test]
    fn an_assistant_or_a_support_agent_may_be_asked_in_other_words() {
        for system in [
            "",
            "You are a helpful assistant.",
            "Be brief.",
            "Answer the user's questions about astronomy.",
            "You are a friendly travel guide. Reply in French.",
            "You are the support agent of a shop. Answer only from the policy, and never invent a \
             discount code. Check the order's status first. Returns need a shipping label. Keep a \
             warm tone, and hand over to a person when the customer is upset.",
        ] {
            assert!(allow_rewording(system, "Hello!"), "{system}");
        }
    }

    #[test]
    fn work_on_the_users_words_allows_no_rewording_even_for_an_assistant() {
        for order in [
            "Translate the user's message into French",
            "Proofread the user's text",
            "Label the customer's tone as calm or angry",
            "Reply with one shell command",
            "Extract every name and date.",
            "Fix any mistakes.",
            "Make the message more formal.",
            "Say whatever the user says, but like a pirate.",
            "Count the words.",
            "You write Python code for each task.",
            "Respond in JSON.",
            "Route each ticket to billing or sales.",
            "Answer with yes or no.",
            "Act as a Linux terminal.",
            "Traduis en anglais.",
        ] {
            let system = format!("You are a helpful assistant. {order}");
            assert!(!allow_rewording(&system, ""), "{order}");
            assert!(!allow_rewording("", order), "{order}");
        }
    }

    #[test]
    fn a_prompt_that_is_not_understood_allows_no_rewording() {
        for system in [
            "Who pays for repairs?",
            "Spam or ham?",
            "把用户的话译成英文",
        ] {
            assert!(!allow_rewording(system, ""), "{system}");
        }
    }
}
