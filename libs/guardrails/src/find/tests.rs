use serde_json::json;

use crate::testing::Editor;

#[test]
fn entities_are_found_in_their_usual_forms() {
    let editor = Editor::new(json!({"pii": {}}));
    let key = |prefix: &str, length: usize| prefix.to_owned() + &"A1".repeat(length / 2);
    let private_key = ["BEGIN", "END"].map(|it| format!("-----{it} RSA PRIVATE KEY-----"));
    for (label, values) in [
        (
            "EMAIL",
            &["a@b.co", "o'neil+x@mail.example.org", "jörg@bücher.de"][..],
        ),
        (
            "CREDIT_CARD",
            &[
                "4111111111111111",
                "5500-0000-0000-0004",
                "3782 822463 10005",
            ],
        ),
        (
            "IBAN",
            &[
                "GB82 WEST 1234 5698 7654 32",
                "DE89370400440532013000",
                "no9386011117947",
            ],
        ),
        ("SSN", &["078-05-1120", "078 05 1120"]),
        (
            "IP_ADDRESS",
            &["192.0.2.1", "2001:db8::8a2e:370:7334", "fe80::1"],
        ),
        (
            "PHONE",
            &[
                "+1 415 555 0132",
                "(415) 555-0132",
                "415.555.0132",
                "+442079460958",
            ],
        ),
        (
            "PHONE",
            &[
                "020 7946 0958",
                "+49 (30) 901820",
                "06 12 34 56 78",
                "1-800-555-0199",
            ],
        ),
        (
            "API_KEY",
            &[&key("sk-proj-", 24), &key("AKIA", 16), &key("ghp_", 36)],
        ),
        ("API_KEY", &[&private_key.join("\nMIIB+/==\n")]),
    ] {
        for value in values {
            for frame in ["{}", "Mine is {}.", "({}) and", "是{}。", "*{}*"] {
                let expected = frame.replace("{}", &format!("[{label}]"));
                assert_eq!(
                    editor.whole(&frame.replace("{}", value)),
                    expected,
                    "{value}"
                );
            }
        }
    }
}

#[test]
fn an_entity_is_told_from_what_follows_it() {
    let editor = Editor::new(json!({"pii": {}}));
    for (text, expected) in [
        ("4111 1111 1111 1111 12/27", "[CREDIT_CARD] 12/27"),
        (
            "4111111111111111 5500000000000004",
            "[CREDIT_CARD] [CREDIT_CARD]",
        ),
        ("2024 4111 1111 1111 1111", "2024 [CREDIT_CARD]"),
        ("card_4111111111111111_old", "card_[CREDIT_CARD]_old"),
        ("BE68 5390 0754 7034 from here", "[IBAN] from here"),
        ("http://192.0.2.1:8080/", "http://[IP_ADDRESS]:8080/"),
    ] {
        assert_eq!(editor.whole(text), expected);
    }
}

#[test]
fn what_only_looks_like_an_entity_is_left() {
    let editor = Editor::new(json!({"pii": {}}));
    for text in [
        "4111 1111 1111 1112",
        "0.4111111111111111",
        "GB82 WEST 1234 5698 7654 33",
        "000-12-3456, 666-12-3456, 912-12-3456, 123-00-4567, 123-45-0000",
        "999.1.1.1 and v1.2.3.4.5",
        "2026-12-25 20:33:47, 1798230827000",
        "face::add(std::vector), x[1::2], 00:1a:2b:3c:4d:5e",
        "550e8400-e29b-41d4-a716-446655440000",
        "a task-description-that-is-rather-long",
        "user@localhost, react@18.2.0",
    ] {
        assert_eq!(editor.whole(text), text);
    }
}

#[test]
fn words_match_whole_in_any_case_and_script() {
    let words = ["new", "New  York", "кот", "ΟΔΟΣ", "猎鹰", "C++", "caf"];
    let editor = Editor::new(json!({"replace": {"words": words, "with": "#"}}));
    for (text, expected) in [
        (
            "NEW\n york, new yorker, renew, new_x",
            "#, # yorker, renew, #_x",
        ),
        ("Кот, который", "#, который"),
        ("οδος", "#"),
        ("这是猎鹰计划, 是new的", "这是#计划, 是#的"),
        ("c++17, café", "#17, café"),
    ] {
        assert_eq!(editor.whole(text), expected);
    }
}

#[test]
fn words_can_keep_their_case_and_match_inside_others() {
    let step = json!({"words": ["Ab"], "with": "#", "ignoreCase": false, "wholeWords": false});
    assert_eq!(
        Editor::new(json!({"replace": step})).whole("ab xAbx"),
        "ab x#x"
    );
}
