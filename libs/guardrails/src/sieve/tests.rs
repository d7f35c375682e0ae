use fastrand::Rng;
use serde_json::{Value, json};

use crate::testing::{Editor, jumble, split};

fn replace(pattern: &str, with: &str) -> Editor {
    Editor::new(json!({"replace": {"pattern": pattern, "with": with}}))
}

fn random_pattern(random: &mut Rng, depth: u32) -> String {
    let atoms = [
        "a", "b", "é", " ", "[ab]", "[^a]", ".", r"\b", r"\B", "^", "$", "(?m:$)", "ab",
    ];
    let mut part = || random_pattern(&mut random.fork(), depth.saturating_sub(1));
    let (left, right) = if depth == 0 {
        Default::default()
    } else {
        (part(), part())
    };
    match random.u8(..if depth == 0 { 1 } else { 6 }) {
        0 => (*random.choice(&atoms).unwrap()).into(),
        1 => format!("(?:{left}|{right})"),
        2 => format!(
            "(?:{left}){}",
            random.choice(["*", "+", "?", "*?", "+?", "{2,3}"]).unwrap()
        ),
        _ => left + &right,
    }
}

#[test]
fn any_pattern_on_any_split_does_what_the_regex_crate_does_on_the_whole() {
    let mut random = Rng::with_seed(1);
    let mut tried = 0;
    while tried < 200 {
        let pattern = random_pattern(&mut random, 3);
        if cachecar_crds::chain::parse_pattern(&pattern, false).is_err() {
            continue;
        }
        tried += 1;
        let (editor, oracle) = (replace(&pattern, "#"), regex::Regex::new(&pattern).unwrap());
        for _ in 0..25 {
            let text = jumble(&mut random, &["a", "b", "é", " ", "\n", "ab"], 16);
            let expected = oracle.replace_all(&text, "#");
            assert_eq!(editor.whole(&text), expected, "{pattern} on {text:?}");
            let pieces = split(&mut random, &text, 3);
            assert_eq!(
                editor.pieces(&pieces).concat(),
                expected,
                "{pattern} on {pieces:?}"
            );
        }
    }
}

#[rustfmt::skip]
const JUNK: [&str; 52] = [
    "{", "}", "[", "]", "\"", "\"", ":", ",", " ", "\n", "\\", "\\\\", "\\\"", "\\n", "\\u", "\\u00",
    "\\u0041", "\\ud83d", "\\ude00", "\\u2019", "Acme", "cme", " Corp", "é", "日", "-", ".", "_",
    "4111", " 1111", "4111111111111111", "1.2", "a@b", ".com", "+1 415 555 0132", "x",
    "\u{200b}", "\\u200b", "Ａ", "＠", "１１", "™", "½", "＂", "\u{301}", "version ", "1.2.3.4", "git@b",
    ":/", "-9b2f", "0412-4875-9310", ".png",
];

#[test]
fn junk_comes_out_the_same_however_it_is_split() {
    let mut random = Rng::with_seed(2);
    let custom = json!([{"name": "id", "pattern": "[A-Z]{2,}|[0-9]{4}"}]);
    for step in [
        json!({"pii": {}}),
        json!({"pii": {"custom": custom, "action": "placeholder"}}),
        json!({"replace": {"pattern": "Acme", "with": "Acme Corp"}}),
        json!({"replace": {"pattern": r"^A|\d{4}|😀", "with": "\"\n"}}),
        json!({"replace": {"words": ["acme", "acme corp", "日", "é x", "-"]}}),
    ] {
        let editor = Editor::new(step.clone());
        // Numbers go to placeholders in the order of reading, which has two passes for JSON.
        let plain = |text: String| {
            text.replace(
                |it: char| it.is_ascii_digit() && step["pii"]["custom"].is_array(),
                "",
            )
        };
        for _ in 0..400 {
            let text = jumble(&mut random, &["{", "[\"", "x", "x{\""], 1)
                + &jumble(&mut random, &JUNK, 20);
            let pieces = split(&mut random, &text, 4);
            let streamed = editor.pieces(&pieces).concat();
            assert_eq!(
                plain(streamed),
                plain(editor.whole(&text)),
                "{step} on {pieces:?}"
            );
        }
    }
}

#[test]
fn junk_in_which_nothing_matches_keeps_every_byte() {
    let mut random = Rng::with_seed(3);
    let editor = replace("Acme[^!]*!", "#");
    for _ in 0..1000 {
        let text = format!("{{{}", jumble(&mut random, &JUNK, 20));
        assert_eq!(editor.pieces(&split(&mut random, &text, 4)).concat(), text);
    }
}

#[test]
fn json_stays_json_and_no_escape_hides_a_match() {
    let mut random = Rng::with_seed(4);
    let editor = replace(r"sé😀\S*", "\"gone\"");
    let oracle = regex::Regex::new(r"sé😀\S*").unwrap();
    for _ in 0..500 {
        let value = jumble(&mut random, &["sé😀", "s", " ", "\"", "\\", "\n", "/"], 8);
        let escaped: String = (value.chars())
            .map(|letter| match letter.is_alphanumeric() && random.bool() {
                true => letter.to_string(),
                false => (letter.encode_utf16(&mut [0; 2]).iter())
                    .map(|unit| format!("\\u{unit:04x}"))
                    .collect(),
            })
            .collect();
        let text = format!(r#"{{"a": ["{escaped}", 1]}}"#);
        let edited = editor.pieces(&split(&mut random, &text, 5)).concat();
        let expected = json!({"a": [oracle.replace_all(&value, "\"gone\""), 1]});
        assert_eq!(
            serde_json::from_str::<Value>(&edited).unwrap(),
            expected,
            "{text}"
        );
    }
}

#[test]
fn only_the_tail_that_could_match_is_held() {
    let sent = replace(r"sk-\w{4,}", "#").pieces(&["one two s", "o sk-a", "bcde", "f end"]);
    assert_eq!(sent, ["one two ", "so ", "", "# end", ""]);

    let lazy = replace("(?s)<a>.*?</a>", "#").pieces(&["x <a> y", "</a> z", " w"]);
    assert_eq!(lazy, ["x ", "# z", " w", ""]);

    let words = Editor::new(json!({"replace": {"words": ["red fox"], "with": "#"}}));
    let sent = words.pieces(&["a Red", " hen, a red\n", "fox", "."]);
    assert_eq!(sent, ["a ", "Red hen, a ", "", "#.", ""]);
}

#[test]
fn json_is_found_inside_prose_and_prose_is_not_taken_for_it() {
    let editor = replace("secret", r"a\b");
    for (text, expected) in [
        (
            r#"Got { "k": "\u0073ecret"} "secret""#,
            r#"Got { "k": "a\\b"} "a\b""#,
        ),
        (r#"[1] says "secret""#, r#"[1] says "a\b""#),
        (
            r#""Hi", he said. "A secret.""#,
            r#""Hi", he said. "A a\b.""#,
        ),
    ] {
        assert_eq!(editor.whole(text), expected);
    }
}

#[test]
fn escapes_hide_nothing_at_any_depth_or_outside_json() {
    let editor = Editor::new(json!({"replace": {"words": ["falcon", "Zürich"], "with": "X"}}));
    for (text, expected) in [
        (
            r#"{"body": "{\"n\": \"hi\\nfalcon Z\\u00fcrich\"}"}"#,
            r#"{"body": "{\"n\": \"hi\\nX X\"}"}"#,
        ),
        (
            r#"Rows: ["hi\nfalcon Z\u00fcrich"]"#,
            r#"Rows: ["hi\nX X"]"#,
        ),
        (r"{'n': 'hi\tfalcon'} C:\falcon", r"{'n': 'hi\tX'} C:\X"),
    ] {
        assert_eq!(editor.whole(text), expected);
        let letters: Vec<_> = text.split_inclusive(|_| true).collect();
        assert_eq!(editor.pieces(&letters).concat(), expected);
    }
}

#[test]
fn a_number_that_is_edited_becomes_a_string() {
    let editor = Editor::new(json!({"pii": {}}));
    let edited = editor.whole(r#"{"card": 4111111111111111, "n": 5}"#);
    assert_eq!(edited, r#"{"card": "[CREDIT_CARD]", "n": 5}"#);
}

#[test]
fn the_digits_of_an_escape_are_no_match() {
    let edited = replace(r"\d{4}", "#").whole(r#"{"a": "it\u2019s 2019"}"#);
    assert_eq!(edited, r#"{"a": "it\u2019s #"}"#);
}

#[test]
fn a_second_reading_changes_nothing() {
    let editor = replace("Acme", "the Acme Corp");
    let once = editor.whole("Acme, AcmeAcme");
    assert_eq!(once, "the Acme Corp, the Acme Corpthe Acme Corp");
    assert_eq!(editor.whole(&once), once);
}
