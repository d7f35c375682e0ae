//! Tells a list that was cut short from one that is merely short.
//!
//! Base64 decodes wherever it is cut, and so does most of a link. Only a last line with no line end
//! can have been cut. The Clash config of the same moment shows what that line should have said.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::yaml::{self, Node};
use super::{BadBody, to_text, v2ray};

/// `list` and `config` are bodies that [`super::prepare`] accepts.
pub fn check_whole(list: &[u8], config: &[u8]) -> Result<(), BadBody> {
    let list = v2ray::links(&to_text(list)?)?;
    let (earlier, last) = list.rsplit_once('\n').unwrap_or(("", &list));
    if last.trim().is_empty() {
        return Ok(());
    }
    let config = to_text(config)?;
    let config = yaml::parse(&config)?.root;
    let earlier: HashSet<_> = earlier.lines().filter_map(name_of).collect();
    let nodes = config.items_at("proxies").iter();
    let (met, awaited): (Vec<_>, Vec<_>) = nodes.partition(|it| earlier.contains(&name_in(it)));

    let last = last.trim();
    let is_cut = match name_of(last) {
        None => is_start_of_link(last),
        Some(name) if name.is_empty() => {
            let names_are_due = !earlier.contains("");
            lacks_its_end(last, names_are_due, &awaited)
        }
        // Some providers name the nodes of the two formats differently.
        Some(_) if met.is_empty() && !earlier.is_empty() => false,
        Some(name) => is_start_of_name(&name, &awaited),
    };
    if is_cut { Err(BadBody::Cut) } else { Ok(()) }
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
    use crate::pair::Format;

    const CONFIG: &str = "proxies:
- {name: HK 1, type: trojan, server: b1.example, port: 443}
- {name: HK 12 香港, type: trojan, server: b2.example, port: 443}
- {name: JP, type: trojan, server: b3.example, port: 443}
";
    const FIRST: &str = "trojan://p@b1.example:443#HK%201\n";

    fn is_published(list: &str) -> bool {
        prepare(Format::V2ray, list.as_bytes(), &Filter::default()).is_ok()
            && check_whole(list.as_bytes(), CONFIG.as_bytes()).is_ok()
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
