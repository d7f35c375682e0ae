use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Objection::{Grammar, Literal, Name, Negation, Number, Order, Word};
use super::*;

/// The verdict, which is the same in both directions.
fn verdict(pair: &str) -> Result<(), Objection> {
    let (a, b) = pair.split_once(" | ").unwrap();
    let (a, b) = (Text::read(a), Text::read(b));
    let verdict = compare(&a, &b);
    assert_eq!(verdict.is_ok(), compare(&b, &a).is_ok(), "{pair}");
    verdict
}

#[test]
fn wording_is_no_difference() {
    for pair in [
        "How do I reset my password? | how can i reset my password",
        "What's the capital of Kenya? | Please tell me Kenya's capital.",
        "Give me three tips for sleep. | Give me 3 tips for sleep",
        "What is 15% of $4,000? | Calculate 15 percent of $4000.",
        "How do I delete a folder in Linux? | In Linux, how to remove directories?",
        "Compare TCP and UDP. | Compare UDP and TCP.",
        "What happened on July 4, 1976? | What happened on 4 July 1976?",
        "Flights from Oslo to Rome | Flights to Rome from Oslo",
        "Which foods should dogs not eat? | What foods shouldn’t dogs eat?",
        "Remove duplicates from a list in Python | Remove duplicates from a Python list",
        "Compare these: TCP and UDP. Be brief. | Compare these: UDP and TCP. Be brief.",
        "Compare John F. Kennedy and Nixon | Compare Nixon and John F. Kennedy",
        "Install requests with pip | Please install requests with pip.",
        "Is 250,000 a lot? | Is 250000 a lot?",
        "How do I shorten URLs? | how do i shorten urls",
        "How do I change my PIN? | How do I change my pin?",
        "React vs Vue | Vue vs React",
        "What is a closure? | Explain closures.",
        "How long is the warranty on tents? | How long is the tent warranty?",
        "How does a lease work? | Explain how a lease works.",
        "What does osmosis mean? | Define osmosis.",
        "My card has not arrived. | my card hasn't arrived",
        "Hotels in Zürich | Hotels in Zurich",
        "\u{feff}Café prices?\r\n | Cafe\u{301}\u{a0}prices?",
    ] {
        assert_eq!(verdict(pair), Ok(()), "{pair}");
    }
}

#[test]
fn meaning_is_a_difference() {
    for (objection, pair) in [
        (Number, "What is 15% of 240? | What is 15% of 420?"),
        (Number, "Round 2.5 up | Round 25 up"),
        (Word, "Convert 5 miles | Convert 5 kilometers"),
        (Name, "Is 100 MB a lot? | Is 100 Mb a lot?"),
        (Negation, "Is it safe? | Isn't it safe?"),
        (Word, "How do I enable SSH? | How do I disable SSH?"),
        (
            Word,
            "Welche Pilze sind essbar? | Welche Pilze sind nicht essbar?",
        ),
        (Word, "Explain recursion. | Explain recursion briefly."),
        (Word, "How do I make bread? | How do I get bread?"),
        (Word, "How do I end a contact? | How do I end a contract?"),
        (Word, "Can dogs eat grapes? | Do dogs eat grapes?"),
        (Word, "Who is the mayor? | Who will be the mayor?"),
        (Word, "How do I improve morale? | How do I improve morals?"),
        (Word, "Who owns it? | Who owned it?"),
        (Literal, "เมืองหลวงของฝรั่งเศส | วิธีทำต้มยำกุ้ง"),
        (Name, "Write to Daniel | Write to Danielle"),
        (Name, "Foods with vitamin A | Foods with vitamins"),
        (Literal, "What does `ls -r` do? | What does `ls -R` do?"),
        (Literal, "Use json.load here | Use json.loads here"),
        (Literal, "What does 👍 mean? | What does 👎 mean?"),
        (Literal, "What is 6 + 2 * 3? | What is (6 + 2) * 3?"),
        (Literal, "What is 5!? | What is 5?"),
        (
            Literal,
            "Run:\nif x:\n  a()\n  b() | Run:\nif x:\n  a()\nb()",
        ),
        (Literal, "Translate: I saw a dog | Translate: I saw the dog"),
        (Literal, "thanks | hello"),
        (Order, "Convert JSON to YAML | Convert YAML to JSON"),
        (Order, "What is 10 - 3? | What is 3 - 10?"),
        (Order, "Is a square a rectangle? | Is a rectangle a square?"),
        (Order, "Make chocolate milk | Make milk chocolate"),
        (Order, "Who does Ann work for? | Who works for Ann?"),
        (
            Order,
            "Sort it and then print it | Print it and then sort it",
        ),
        (
            Grammar,
            "Copy a file to a server | Copy a file from a server",
        ),
        (Grammar, "Ann hired the firm. | Ann was hired by the firm."),
        (Grammar, "Who is the mayor? | Who was the mayor?"),
        (Grammar, "What is my IP address? | What is an IP address?"),
        (
            Grammar,
            "Users with cats and dogs | Users with cats or dogs",
        ),
        (Grammar, "Give me a haiku | What is a haiku?"),
        (Grammar, "I have a cold. Help? | I am cold. Help?"),
    ] {
        assert_eq!(verdict(pair), Err(objection), "{pair}");
    }
}

/// Checks the two texts that come of filling `{0}` and `{1}` with the words, one way and the other.
fn assert_swap_is_refused(template: &str, [x, y]: [&str; 2]) {
    let fill = |x, y| template.replace("{0}", x).replace("{1}", y);
    let pair = format!("{} | {}", fill(x, y), fill(y, x));
    assert!(verdict(&pair).is_err(), "{pair}");
}

#[test]
fn nothing_moves_across_a_line_a_label_or_a_sentence() {
    for template in [
        "Which is the capital?\nA. {0}\nB. {1}\nC. Perth",
        "Which is the capital?\n1. {0}\n2. {1}\n3. Perth",
        "Which is the capital?\nA) {0}\nB) {1}\nC) Perth",
        "Is it A. {0}, B. {1} or C. Perth?",
        "Is it (a) {0}, (b) {1} or (c) Perth?",
        "Origin: {0}\nDestination: {1}",
        "Origin: {0}, and destination: {1}",
        "{0}: 30\n{1}: 40",
        "Visit these:\n{0}\nand {1}",
    ] {
        assert_swap_is_refused(template, ["Sydney", "Canberra"]);
    }
    for template in ["Is this safe?\n{0}.\n{1}.", "{0}; {1}. Is this safe?"] {
        assert_swap_is_refused(template, ["Back up the database", "Drop the table"]);
    }
}

#[test]
fn code_and_quotations_match_to_the_letter() {
    for (template, words) in [
        ("Base64 encode \"{0}\"", ["Secret", "secret"]),
        ("What does name = '{0}' match?", ["bob", "Bob"]),
        ("Why is {0} undefined?", ["userId", "userID"]),
        ("What does SELECT id FROM {0} return?", ["user", "users"]),
        ("How do I install {0} with pip?", ["request", "requests"]),
        ("What does cd {0} do?", ["Documents", "documents"]),
        ("Find the maximum of {0}", ["100,200,300", "100200300"]),
        ("What does {0} mean in JavaScript?", ["this", "that"]),
        (
            "What is the difference between for {0} and map?",
            ["in", "of"],
        ),
    ] {
        assert_swap_is_refused(template, words);
    }
}

#[test]
fn what_only_looks_like_wording_is_a_difference() {
    for (template, words) in [
        ("The shop is open on Monday{0}", [".", "?"]),
        ("The shop is open on Monday{0}", ["", "?"]),
        ("La tienda está abierta{0}", [".", "?"]),
        ("She {0} to the office every day.", ["walks", "walk"]),
        ("I {0} to work. Is that good?", ["walk", "walked"]),
        ("I stopped {0}. Is that bad?", ["smoking", "to smoke"]),
        ("Cancel {0}!", ["my subscription", "MY SUBSCRIPTION"]),
        ("What is {0} famous for?", ["Turkey", "turkey"]),
        ("Delete the log {0} in this folder", ["file", "files"]),
        ("Write {0} for the parser", ["a test", "tests"]),
        ("select id from {0}", ["user", "users"]),
        ("Add up {0}", ["1,200,300", "1200300"]),
        ("How do I use {0} in JavaScript?", ["this", "it"]),
        ("What is on {0} week?", ["this", "that"]),
        ("How do I use {0} in Linux?", ["which", "it"]),
        ("What is the {0} operator?", ["in", "is"]),
        ("How do I {0} a function in Python?", ["call", "name"]),
        ("What {0}?", ["does a nurse do", "is a nurse"]),
        ("What {0}?", ["time is it", "is time"]),
        ("{0} and {1} the container", ["stop", "remove"]),
        (
            "The {0} pays for repairs to the roof.",
            ["tenant", "landlord"],
        ),
    ] {
        assert_swap_is_refused(template, words);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        cases: 300,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_matches_itself_and_none_panics(a in TEXT, b in TEXT) {
        prop_assert_eq!(compare(&Text::read(&a), &Text::read(&a)), Ok(()));
        let _ = compare(&Text::read(&a), &Text::read(&b));
        let shuffled = a.split(' ').rev().collect::<Vec<_>>().join(" ");
        let _ = compare(&Text::read(&a), &Text::read(&shuffled));
    }

    #[test]
    fn a_changed_number_is_never_passed(start in TEXT, end in TEXT, number in 0..9999u32) {
        let [a, b] = [number, number + 1].map(|it| Text::read(&format!("{start} {it} {end}")));
        prop_assert!(compare(&a, &b).is_err());
    }
}

const TEXT: &str = "((how do i|the|of|and|not|is|Ann|cats|n't|'s|July|4|1,000|-|\\$|`|``|\"|İ|[(),.?!\\n]|\\PC) ?){0,24}";
