//! Tells a body that was cut short from one that is merely short.
//!
//! Base64 decodes wherever it is cut, and so do most of a link and a YAML block. Only a last line with
//! no line end can have been cut. The other format, of the same moment, shows what should have come.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::yaml::{self, Node};
use super::{to_text, v2ray};
use crate::pair::Format;

/// Which of two bodies that [`super::prepare`] accepts is cut short, if either is.
pub fn find_cut(list: &[u8], config: &[u8]) -> Option<Format> {
    let list = to_text(list).and_then(|body| v2ray::links(&body)).ok()?;
    let text = to_text(config).ok()?;
    let (is_list_open, is_config_open) = (!list.ends_with('\n'), !text.ends_with(['\n', '}', ']']));
    if !is_list_open && !is_config_open {
        return None;
    }
    let config = yaml::parse(&text).ok()?.root;
    if is_list_open && is_list_cut(&list, &config) {
        return Some(Format::V2ray);
    }
    (is_config_open && is_config_cut(&config, &list)).then_some(Format::Clash)
}

/// One that ends among its nodes has lost its rules, and so would send everything direct.
fn is_config_cut(config: &Node<'_>, list: &str) -> bool {
    let Some(("proxies", nodes)) = config.entries().last() else {
        return false;
    };
    let [earlier @ .., last] = nodes.items() else {
        return false;
    };
    let has_port = |node: &Node<'_>| node.text_at("port").is_some();
    let lacks_its_port = !earlier.is_empty() && earlier.iter().all(has_port) && !has_port(last);
    let mut rest = list.lines().filter_map(name_of);
    let goes_on = rest.any(|name| name == name_in(last))
        && rest.any(|name| earlier.iter().all(|node| name_in(node) != name));
    lacks_its_port || goes_on
}

fn is_list_cut(list: &str, config: &Node<'_>) -> bool {
    let (earlier, last) = list.rsplit_once('\n').unwrap_or(("", list));
    let earlier: HashSet<_> = earlier.lines().filter_map(name_of).collect();
    let nodes = config.items_at("proxies").iter();
    let (met, awaited): (Vec<_>, Vec<_>) = nodes.partition(|it| earlier.contains(&name_in(it)));

    let last = last.trim();
    match name_of(last) {
        None => is_start_of_link(last),
        Some(name) if name.is_empty() => {
            let names_are_due = !earlier.contains("");
            lacks_its_end(last, names_are_due, &awaited)
        }
        // Some providers name the nodes of the two formats differently.
        Some(_) if met.is_empty() && !earlier.is_empty() => false,
        Some(name) => is_start_of_name(&name, &awaited),
    }
}

/// For a line that is no link: a scheme, or part of one, or a payload that does not decode.
fn is_start_of_link(line: &str) -> bool {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^([a-z][a-z0-9]*(:/{0,2})?$|(vmess|ssr)://)").expect("valid"));
    START.is_match(line)
}

/// For a link with no name, which comes last in it.
fn lacks_its_end(link: &str, names_are_due: bool, awaited: &[&Node<'_>]) -> bool {
    static PORT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#":"?[0-9][-,0-9]*($|[/?:"}])"#).expect("valid"));
    let (_, address) = link.split_once("://").unwrap_or_default();
    let address = v2ray::decode_text(address).unwrap_or_else(|| address.to_owned());
    let is_meant = |node: &&Node<'_>| {
        node.text_at("server")
            .is_some_and(|it| address.contains(it))
    };
    match (names_are_due, PORT.is_match(&address)) {
        (true, true) => awaited.iter().any(is_meant),
        (true, false) => true,
        (false, true) => false,
        // A few schemes have a default port.
        (false, false) => !awaited.iter().any(is_meant),
    }
}

fn is_start_of_name(name: &str, awaited: &[&Node<'_>]) -> bool {
    static BROKEN_END: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\u{fffd}?(%[0-9A-Fa-f]?)?$").expect("valid"));
    let start = BROKEN_END.replace(name, "");
    let mut names = awaited.iter().map(|node| name_in(node));
    !names.clone().any(|it| it == name) && names.any(|it| it.starts_with(&*start))
}

fn name_of(line: &str) -> Option<String> {
    v2ray::name(line.trim()).map(|name| comparable(&name))
}

fn name_in(node: &Node<'_>) -> String {
    comparable(node.text_at("name").unwrap_or_default())
}

/// A link may write a space as `+`.
fn comparable(name: &str) -> String {
    name.replace('+', " ")
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, BASE64_URL_SAFE_NO_PAD, Engine};

    use super::*;
    use crate::nodes::{Filter, prepare};

    const CONFIG: &str = "proxies:
- {name: HK 1, type: trojan, server: b1.example, port: 443}
- {name: HK 12 香港, type: trojan, server: b2.example, port: 443}
- {name: JP, type: trojan, server: b3.example, port: 443}
";
    const FIRST: &str = "trojan://p@b1.example:443#HK%201\n";

    fn is_published(list: &str) -> bool {
        prepare(Format::V2ray, list.as_bytes(), &Filter::default()).is_ok()
            && find_cut(list.as_bytes(), CONFIG.as_bytes()).is_none()
    }

    #[test]
    fn a_list_that_is_cut_anywhere_inside_a_link_is_refused() {
        let encode = |text: &str| BASE64_URL_SAFE_NO_PAD.encode(text);
        let name = "HK+12%20%E9%A6%99%E6%B8%AF";
        let remarks = encode("HK 12 香港");
        for link in [
            format!("trojan://p@b2.example:443#{name}"),
            format!("vless://id@b2.example:443?sni=a.example&type=ws#{name}"),
            "hy2://p@b2.example:443/#HK 12 香港".into(),
            format!("ss://{}#{name}", encode("aes-128-gcm:p@b2.example:443")),
            format!(
                "vmess://{}",
                encode(r#"{"ps":"HK 12 香港","add":"b2.example","port":443}"#)
            ),
            format!(
                "ssr://{}",
                encode(&format!(
                    "b2.example:443:origin:none:plain:cA/?remarks={remarks}"
                ))
            ),
        ] {
            let list = format!("{FIRST}{link}");
            assert!(
                is_published(&list) && is_published(&BASE64.encode(&list)),
                "{link}"
            );
            for end in FIRST.len() + 1..list.len() {
                let cut = &list.as_bytes()[..end];
                let shown = String::from_utf8_lossy(cut);
                assert!(!is_published(&BASE64.encode(cut)), "{shown}");
            }
        }
    }

    #[test]
    fn a_config_that_ends_among_its_nodes_is_cut_unless_it_has_them_all() {
        let node = |name| format!("\n- name: {name}\n  type: ss\n  server: a.example\n  port: 443");
        let list = b"ss://p@h:1#a\nss://p@h:1#b\nss://p@h:1#c\n";
        let (two, three) = (node("a") + &node("b"), node("a") + &node("b") + &node("c"));
        let cut = |nodes: &str| find_cut(list, format!("proxies:{nodes}").as_bytes());
        for nodes in [&two, &two[..two.len() - 1], &three[..three.len() - 16]] {
            assert_eq!(cut(nodes), Some(Format::Clash), "{nodes}");
        }
        for nodes in [
            three,
            format!("{two}\n"),
            format!("{two}\nrules:\n- MATCH,a"),
        ] {
            assert_eq!(cut(&nodes), None, "{nodes}");
        }
    }

    #[test]
    fn a_whole_list_needs_neither_a_line_end_nor_the_same_nodes_as_the_config() {
        for list in [
            FIRST.trim_end().to_owned(),
            format!("{FIRST}trojan://p@b3.example:443#JP"),
            format!("{FIRST}trojan://p@c.example:443#US"),
            format!("{FIRST}tuic://id:p@c.example:443"),
            format!("{FIRST}STATUS=1GB"),
            format!("{FIRST}https://panel.example/"),
            "trojan://p@b1.example:443\ntrojan://p@b2.example:443".into(),
            "hy2://p@b1.example\nhy2://p@b2.example".into(),
            "trojan://p@b1.example:443#H\ntrojan://p@b3.example:443#J".into(),
        ] {
            assert!(is_published(&BASE64.encode(&list)), "{list}");
        }
    }
}
