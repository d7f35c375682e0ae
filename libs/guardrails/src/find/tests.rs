use fastrand::Rng;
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

/// Whole, letter by letter, cut in two at each place, and as a line of a string in JSON.
#[track_caller]
fn assert_becomes(editor: &Editor, text: &str, expected: &str) {
    assert_eq!(editor.whole(text), expected);
    let letters: Vec<_> = text.split_inclusive(|_| true).collect();
    assert_eq!(editor.pieces(&letters).concat(), expected, "by letters");
    for (at, _) in text.char_indices() {
        let pieces = [&text[..at], &text[at..]];
        assert_eq!(editor.pieces(&pieces).concat(), expected, "{pieces:?}");
    }
    let quoted = |text| json!({"log": format!("first\n{text}")}).to_string();
    assert_eq!(editor.whole(&quoted(text)), quoted(expected));
}

#[test]
fn identifiers_versions_files_and_logins_are_left() {
    let editor = Editor::new(json!({"pii": {}}));
    for text in [
        "9b2f6c1e-0412-4875-9310-5d7e8a6b4c2f",
        "21808263-4061-4375-b1eb-fe27eea55af9",
        "41111111-1111-1111-abcd-abcdefabcdef",
        "req_ABCDEFAB-0412-4875-9310-ABCDEFABCDEF.json",
        "ORD-2024-0412-4875-9310, X7K9-0412-4875-9310, 0412-4875-9310-1235",
        "20240412153042_add_users.rb",
        "opencv-python==4.10.0.84 nvidia-curand-cu12==10.3.2.106 kaleido>=0.2.1.1",
        "AppleWebKit/537.36 Chrome/120.0.0.0 Safari/537.36 Edg/120.0.0.0",
        "Server: openresty/1.21.4.1",
        "version 1.2.3.4, the version is 10.0.0.1, Ver. 1.2.3.4",
        r#"AssemblyVersion("1.0.0.0") __version__ = '1.2.3.4' <Version>1.2.3.4</Version>"#,
        r#"{"name": "app", "version": "1.2.3.4"}"#,
        "section 4.2.1.3, § 1.2.3.4, 1.2.3.4-rc1, opencv_python-4.10.0.84-cp37-abi3.whl",
        "logo@2x.png, img/icon-dark@1.5x.WEBP, getty@tty1.service, pkg@1.0.0-alpha.beta",
        "git@github.com:acme/app.git",
        "git@git.example.org:acme/app org-12@github.com:acme/app.git.",
        "git+ssh://git@example.org/acme/app, ssh -T git@github.com",
        "scp a deploy@web.example.org:/srv/www",
    ] {
        assert_becomes(&editor, text, text);
    }
}

#[test]
fn personal_data_in_like_company_is_still_masked() {
    let editor = Editor::new(json!({"pii": {}}));
    for (label, value, frames) in [
        (
            "PHONE",
            "415-555-0132",
            &["tel-{}-home", "001-{}", "{}-1234", "2024-01-15-{}.wav"][..],
        ),
        ("PHONE", "0412-4875-9310", &["call {}.", "user42-{}"]),
        ("SSN", "078-05-1120", &["w2-{}-2024.pdf"]),
        (
            "CREDIT_CARD",
            "4111-1111-1111-1111",
            &[
                "card-{}",
                "{}-12/27",
                "9b2f6c1e-0412-4875-9310-5d7e8a6b4c2f {}",
            ],
        ),
        (
            "IP_ADDRESS",
            "1.2.3.4",
            &[
                "from {}",
                "ip.src=={}",
                "clientIp=={}",
                "http://{}/version",
                "https://ipinfo.example/{}",
                "tcp/{}",
                "root@{}",
                "a new version. {} asked for it",
                "conversion {}",
                "version {}:8080",
                r#"{"version": 2, "ip": "{}"}"#,
            ],
        ),
        (
            "IP_ADDRESS",
            "10.0.0.1",
            &["release {}", "web-1/{}", "x=={}", "dump-{}.tar.gz"],
        ),
        ("IP_ADDRESS", "93.184.216.34", &["Ann/{}", "user=={}"]),
        (
            "EMAIL",
            "ann@example.org",
            &[
                "{}:hunter2",
                "{}: hi",
                "mailto:{}",
                "https://example.org/{}/a",
            ],
        ),
        ("EMAIL", "ann@example.org.pdf", &["{}"]),
        ("EMAIL", "git@ann.example", &["Ann <{}>"]),
        ("EMAIL", "legit@github.com", &["{}"]),
        ("EMAIL", "ann@163.com", &["{}"]),
        ("EMAIL", "hunter2@db.example.org", &["ssh://ann:{}/a"]),
    ] {
        for frame in frames {
            let expected = frame.replace("{}", &format!("[{label}]"));
            assert_becomes(&editor, &frame.replace("{}", value), &expected);
        }
    }
}

#[test]
fn no_uuid_is_touched_however_many_digits_it_has() {
    let mut random = Rng::with_seed(5);
    let editor = Editor::new(json!({"pii": {}}));
    for _ in 0..3000 {
        let digit = |letter| match letter {
            'x' if random.u8(..12) == 0 => random.char('a'..='f'),
            'x' => random.digit(10),
            _ => letter,
        };
        let text: String = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
            .chars()
            .map(digit)
            .collect();
        assert_eq!(editor.whole(&text), text);
    }
}

#[test]
fn other_forms_and_invisible_letters_hide_no_entity() {
    let editor = Editor::new(json!({"pii": {}}));
    for (text, expected) in [
        (
            "ｏｋ：４１１１\u{3000}１１１１ １１１１ １１１１！",
            "ｏｋ：[CREDIT_CARD]！",
        ),
        ("4111\u{200b}1111\u{200b} 1111\u{2060}1111", "[CREDIT_CARD]"),
        ("4111\u{a0}1111\u{a0}1111\u{a0}1111¹", "[CREDIT_CARD]¹"),
        ("（ann＠example.org）ﬁne", "（[EMAIL]）ﬁne"),
        (
            "\u{feff}a\u{ad}nn@\u{200b}example.co\u{200d}m\u{200b}!",
            "\u{feff}[EMAIL]\u{200b}!",
        ),
        ("jo\u{308}rg@example.org", "[EMAIL]"),
        ("415\u{2011}555\u{2011}0132, 𝟎𝟕𝟖-𝟎𝟓-𝟏𝟏𝟐𝟎", "[PHONE], [SSN]"),
        (
            "ｌｏｇｏ＠２ｘ．ｐｎｇ 👩\u{200d}💻",
            "ｌｏｇｏ＠２ｘ．ｐｎｇ 👩\u{200d}💻",
        ),
        (
            r#"{"to": "\uff41nn@\u200bexample.org"}"#,
            r#"{"to": "[EMAIL]"}"#,
        ),
    ] {
        assert_becomes(&editor, text, expected);
    }
}

#[test]
fn nor_do_they_hide_a_word_or_a_pattern() {
    let words = json!({"words": ["moonshot", "ガス", "café", "ＡＣＭＥ"], "with": "#"});
    let pattern = json!({"pattern": r"(?i)\b(moonshot|ガス|café|acme)\b", "with": "#"});
    for step in [words, pattern] {
        let editor = Editor::new(json!({"replace": step}));
        for (text, expected) in [
            ("ａ ｍｏｏｎｓｈｏｔ，ｂ", "ａ #，ｂ"),
            ("moon\u{200b}shot MOON\u{e0041}SHOT 𝐦𝐨𝐨𝐧𝐬𝐡𝐨𝐭", "# # #"),
            (
                "a\u{200b}moonshot™ moonshot\u{200d}",
                "a\u{200b}#™ #\u{200d}",
            ),
            ("ｶﾞｽ cafe\u{301} Ａｃｍｅ acme", "# # # #"),
            (
                "ｍｏｏｎｓｈｏｔｓ cafe\u{301}s",
                "ｍｏｏｎｓｈｏｔｓ cafe\u{301}s",
            ),
        ] {
            assert_becomes(&editor, text, expected);
        }
    }
}

#[test]
fn a_pattern_that_names_such_a_letter_means_that_letter() {
    for (pattern, text, expected) in [
        (r"[\u200b-\u200d]", "a\u{200b}b", "a#b"),
        ("™", "HTML™", "HTML#"),
        ("密码：[0-9]+", "密码：１２\u{200b}３。", "#。"),
        ("密码[^，]+", "密码ａ，其他", "#，其他"),
    ] {
        let editor = Editor::new(json!({"replace": {"pattern": pattern, "with": "#"}}));
        assert_becomes(&editor, text, expected);
    }
}
