//! `tests/python/test_subscriptions.py` reads the filtered YAML with a second parser.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::*;
use crate::invariants;
use crate::mutate::mutations;

const CLASH: &str = include_str!("../../../../tests/data/subscriptions/clash.yaml");
const LINKS: &str = include_str!("../../../../tests/data/subscriptions/links.txt");

fn filtered(format: Format, body: impl AsRef<[u8]>) -> Result<Prepared, BadBody> {
    prepare(format, body.as_ref(), &Filter::up_to(2.0))
}

fn refusal(format: Format, body: impl AsRef<[u8]>) -> String {
    filtered(format, body).unwrap_err().to_string()
}

fn as_people_save_it(text: &str) -> [Vec<u8>; 4] {
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    [
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        utf16.flat_map(u16::to_le_bytes).collect(),
    ]
}

#[test]
fn links_of_each_scheme_are_filtered_by_name_and_other_lines_stay() {
    let prepared = filtered(Format::V2ray, STANDARD.encode(LINKS)).unwrap();
    let lines: Vec<_> = LINKS.split_inclusive('\n').collect();
    let expected = [&lines[..6], &lines[12..]].concat().concat();
    assert_eq!(prepared.text, STANDARD.encode(expected));
    assert_eq!((prepared.kept, prepared.removed), (7, 6));
}

#[test]
fn an_ssd_list_is_filtered_inside_its_link() {
    let link = |servers| {
        format!(
            "ssd://{}",
            URL_SAFE_NO_PAD.encode(format!(r#"{{"servers":[{servers}]}}"#))
        )
    };
    let prepared = filtered(Format::V2ray, link(r#"{"remarks":"a"},{"remarks":"b 3x"}"#));
    assert_eq!(
        prepared.unwrap().text,
        STANDARD.encode(link(r#"{"remarks":"a"}"#))
    );
}

#[test]
fn a_notice_is_kept_but_does_not_count_as_a_node() {
    let links = "trojan://p@h:1#剩余流量：1 GB\ntrojan://p@h:1#HK 3x\n";
    let node =
        |name| format!("- {{name: {name}, type: trojan, server: h, port: 1, password: p}}\n");
    let config = format!("proxies:\n{}{}", node("套餐到期：长期有效"), node("HK 3x"));
    for (format, body) in [(Format::V2ray, links), (Format::Clash, &config)] {
        assert_eq!(filtered(format, body), Err(BadBody::AllRemoved(1)));
    }
    let usable = links.replace("3x", "1x");
    let prepared = filtered(Format::V2ray, &usable).unwrap();
    assert_eq!((prepared.text, prepared.kept), (STANDARD.encode(usable), 1));
}

#[test]
fn every_spelling_of_a_list_gives_the_same_file() {
    let standard = STANDARD.encode(LINKS);
    assert!(
        standard.contains(['+', '/']),
        "the alphabets must differ on the sample"
    );
    let wrapped = standard
        .as_bytes()
        .chunks(76)
        .collect::<Vec<_>>()
        .join(&b'\n');
    let wrapped = String::from_utf8(wrapped).unwrap() + "\n";
    let mut bodies = vec![LINKS.into(), URL_SAFE_NO_PAD.encode(LINKS).into()];
    bodies.extend(as_people_save_it(&wrapped));
    bodies.extend(as_people_save_it(LINKS));
    bodies.extend(as_people_save_it(LINKS).map(|inner| STANDARD.encode(inner).into_bytes()));
    for body in bodies {
        assert_eq!(
            filtered(Format::V2ray, body),
            filtered(Format::V2ray, &standard)
        );
    }
}

#[test]
fn every_spelling_of_a_config_gives_the_same_file() {
    let clean = filtered(Format::Clash, CLASH).unwrap();
    assert_eq!((clean.kept, clean.removed), (3, 5));
    let documents = [
        format!("---\n---\n{CLASH}---\n# end\n"),
        format!("%YAML 1.1\n---\n{CLASH}...\n"),
        CLASH.replace("\\U0001F1F8", "\\ud83c\\uddf8"),
    ];
    for body in as_people_save_it(CLASH)
        .into_iter()
        .chain(documents.map(Vec::from))
    {
        assert_eq!(filtered(Format::Clash, body).as_ref(), Ok(&clean));
    }
}

#[test]
fn a_config_that_loses_nothing_is_published_as_it_came() {
    for filter in [Filter::default(), Filter::up_to(10.0)] {
        assert_eq!(
            prepare(Format::Clash, CLASH.as_bytes(), &filter)
                .unwrap()
                .text,
            CLASH
        );
    }
}

#[test]
fn a_string_tag_becomes_quotes() {
    let body =
        "proxies: [{name: a, type: ss, id: !<str> 0123, key: !!str 1e3}, {name: 3x, type: ss}]";
    let text = filtered(Format::Clash, body).unwrap().text;
    assert!(
        text.ends_with("    id: \"0123\"\n    key: \"1e3\"\n"),
        "{text}"
    );
}

#[test]
fn a_bad_body_is_refused_with_its_cause() {
    for format in Format::BOTH {
        assert_eq!(refusal(format, " \n"), "it is empty");
        assert_eq!(refusal(format, b"\x1f\x8b\x08\0"), "it is not UTF-8 text");
        let page = "\u{feff}\n<!DOCTYPE html>\nhttps://a.test/#login";
        assert_eq!(refusal(format, page), "it is an HTML page");
    }
    let node = "proxies: [{name: a, type: ss}]\n";
    let groups = |b, c| {
        let group =
            |name, members| format!("- {{name: {name}, type: select, proxies: [{members}]}}\n");
        format!("{node}proxy-groups:\n{}{}", group("b", b), group("c", c))
    };
    for (format, body, cause) in [
        (
            Format::V2ray,
            r#"{"error": "expired"}"#,
            "neither Base64 nor",
        ),
        (Format::V2ray, "https://panel.test/#/login", "no nodes"),
        (Format::V2ray, "vmess://broken!", "no nodes"),
        (Format::V2ray, CLASH, "no nodes"),
        (Format::V2ray, "ss://p@h:1#3x", "leaves none of its 1 nodes"),
        (Format::Clash, "c3M6Ly9wQGg6MQ==", "not a Clash config"),
        (Format::Clash, "proxies: []", "no nodes"),
        (
            Format::Clash,
            &groups("a", "b, d"),
            "[1].proxies[1]` names no node",
        ),
        (Format::Clash, &groups("a", ""), "has no members"),
        (Format::Clash, &groups("a, c", "b"), "contains itself"),
        (
            Format::Clash,
            "proxies: [{name: d, type: direct}, {name: 3x, type: ss}]",
            "leaves none",
        ),
        (Format::Clash, "proxies: {a: b}", "`proxies` is not a list"),
        (Format::Clash, "proxies: [{type: ss}]", "`proxies[0]` lacks"),
        (Format::Clash, "a: b\nproxies: [{name: a", "line 2"),
        (Format::Clash, "proxies: &a [*a]", "holds itself"),
        (Format::Clash, &format!("{node}{node}"), "a key is repeated"),
        (
            Format::Clash,
            &format!("{node}---\n{node}"),
            "second document",
        ),
        (
            Format::Clash,
            &format!("{node}rules: ['MATCH,b']"),
            "`rules[0]` names no node",
        ),
        (
            Format::Clash,
            &format!("{node}proxy-groups: [{{name: a, type: select}}]"),
            "taken",
        ),
    ] {
        let found = refusal(format, body);
        assert!(found.contains(cause), "{body}: {found}");
    }
}

#[test]
fn aliases_count_as_if_they_were_written_out() {
    let levels = |first: &str, copies: usize, count: usize| {
        let next = |n: usize| {
            format!(
                "a{}: &a{} [{}]\n",
                n + 1,
                n + 1,
                format!("*a{n},").repeat(copies)
            )
        };
        format!(
            "a0: &a0 {first}\n{}",
            (0..count).map(next).collect::<String>()
        )
    };
    for (body, limit) in [
        (levels("x", 9, 9), "500000 values"),
        (levels(&"x".repeat(100_000), 9, 3), "16 MiB"),
        (levels("x", 1, 40), "32 levels"),
        ("- ".repeat(100_000), "32 levels"),
    ] {
        let found = refusal(Format::Clash, body);
        assert!(found.contains(limit), "{found}");
    }
}

#[test]
fn mutated_bodies_are_refused_or_filtered_for_good() {
    let configs = mutations(CLASH.as_bytes(), 300).filter(|body| invariants::of_config(body));
    let lists = mutations(LINKS.as_bytes(), 300).filter(|body| invariants::of_list(body));
    assert!(configs.count() > 30 && lists.count() > 30);
}

#[test]
fn a_mutated_tree_means_the_same_once_it_is_written() {
    let sample = "a: &x {b: [1, 'c''d', \"e\\tf\", ? g, h: , []], i: !t j}\nk:\n- - *x\n  - >\n   l\n-\n- <<: *x\n";
    let accepted = mutations(sample.as_bytes(), 10_000).filter(|body| invariants::of_yaml(body));
    assert!(accepted.count() > 1000);
}
