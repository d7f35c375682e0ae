//! Points every other reference to a removed node at `REJECT`. Dropping one would mean direct.

use std::ops::Range;

use percent_encoding::percent_decode_str;

use super::{REJECT, Removed};
use crate::nodes::yaml::Node;

pub fn clean(config: &mut Node<'_>, gone: &Removed<'_>) {
    let redirect = |node: &mut Node<'_>, find: fn(&str) -> Option<Range<usize>>| {
        let text = node.text().unwrap_or_default();
        if let Some(at) = find(text).filter(|at| gone.nodes.contains(&text[at.clone()])) {
            node.set_text([&text[..at.start], REJECT, &text[at.end..]].concat());
        }
    };
    let rules = |list: &mut Node<'_>| list.edit(|_, rule| redirect(rule, rule_target));
    config.retain(|section, node| {
        match section.unwrap_or_default() {
            "proxies" => return true,
            "rules" => rules(node),
            "sub-rules" => node.edit(|_, list| rules(list)),
            "tunnels" => node.edit(|_, tunnel| redirect(tunnel, |it| fields(it).nth(3))),
            "dns" => clean_name_servers(node, gone),
            "proxy-groups" | "proxy-providers" | "rule-providers" | "listeners" => {}
            _ if is_removed_node(node, gone) => return false,
            _ => clean_template(node, gone),
        }
        clean_settings(node, gone);
        true
    });
}

/// Where a rule names the node or group that it sends traffic to.
pub fn rule_target(rule: &str) -> Option<Range<usize>> {
    let mut fields = fields(rule);
    match rule[fields.next()?].to_ascii_uppercase().as_str() {
        "SUB-RULE" => None,
        "MATCH" | "FINAL" => fields.find(|at| !at.is_empty()),
        // Their payload can hold commas.
        kind if matches!(kind, "AND" | "OR" | "NOT") || kind.ends_with("-REGEX") => fields
            .filter(|at| !matches!(&rule[at.clone()], "no-resolve" | "src"))
            .last(),
        _ => fields.nth(1),
    }
}

/// The comma-separated fields, without the spaces around them.
fn fields(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    text.split(',').map(move |field| {
        let start = next + field.len() - field.trim_start_matches(' ').len();
        next += field.len() + 1;
        start..start + field.trim_matches(' ').len()
    })
}

/// The settings that name one node, in providers, listeners, tunnels, groups and `ntp`.
fn clean_settings(node: &mut Node<'_>, gone: &Removed<'_>) {
    node.retain(|key, value| {
        match key {
            Some("proxy" | "dialer-proxy" | "empty-fallback") if gone.is_named_by(value) => {
                *value = Node::word(REJECT);
            }
            Some("default-selected") if gone.is_named_by(value) => return false,
            _ => clean_settings(value, gone),
        }
        true
    });
}

/// A name server such as `https://1.1.1.1/dns-query#node&h3=true` is asked through that node.
fn clean_name_servers(node: &mut Node<'_>, gone: &Removed<'_>) {
    node.edit(|_, child| clean_name_servers(child, gone));
    let Some((server, options)) = node.text().and_then(|it| it.split_once('#')) else {
        return;
    };
    let is_gone = |name: &str| {
        let decoded = percent_decode_str(name).decode_utf8_lossy();
        gone.nodes.contains(name) || gone.nodes.contains(&*decoded)
    };
    let options = options.split('&');
    let options: Vec<_> = options
        .map(|it| if is_gone(it) { REJECT } else { it })
        .collect();
    node.set_text(format!("{server}#{}", options.join("&")));
}

/// Sections that only hold anchors mean nothing to a client, but should not keep a removed node.
fn clean_template(node: &mut Node<'_>, gone: &Removed<'_>) {
    node.retain(|key, child| {
        clean_template(child, gone);
        !(key.is_none() && gone.is_named_by(child) || is_removed_node(child, gone))
    });
}

fn is_removed_node(node: &Node<'_>, gone: &Removed<'_>) -> bool {
    node.get("name").is_some_and(|name| gone.is_named_by(name))
}
