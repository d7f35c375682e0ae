//! Refuses a config whose names and references would stop a client from loading it.

use std::collections::HashSet;

use super::references::rule_target;
use crate::nodes::Refusal;
use crate::nodes::yaml::Node;

pub fn check(config: &Node<'_>) -> Result<(), Refusal> {
    if config.get("proxies").is_none() && config.get("proxy-providers").is_none() {
        return Err(Refusal::NotClash);
    }
    let names = names(config)?;
    let is_known = |name: &str| names.contains(name) || is_built_in(name);
    let providers: HashSet<_> = config
        .entries_at("proxy-providers")
        .map(|it| it.0)
        .collect();

    for (index, group) in config.items_at("proxy-groups").iter().enumerate() {
        let unknown = |key, is_known: &dyn Fn(&str) -> bool| {
            let mut references = group.items_at(key).iter();
            let at = references.position(|it| !it.text().is_some_and(is_known))?;
            Some(format!("proxy-groups[{index}].{key}[{at}]"))
        };
        if let Some(at) = unknown("proxies", &is_known) {
            return Err(fault(at, "names no node or group"));
        }
        if let Some(at) = unknown("use", &|name| providers.contains(name)) {
            return Err(fault(at, "names no provider"));
        }
    }
    for (index, rule) in config.items_at("rules").iter().enumerate() {
        let rule = rule.text().unwrap_or_default();
        if rule_target(rule).is_some_and(|target| !is_known(&rule[target])) {
            return Err(fault(format!("rules[{index}]"), "names no node or group"));
        }
    }
    Ok(())
}

/// The names of the nodes and groups, which share one namespace.
fn names<'a>(config: &'a Node<'_>) -> Result<HashSet<&'a str>, Refusal> {
    let mut names = HashSet::new();
    for section in ["proxies", "proxy-groups"] {
        let is_list = |it: &Node<'_>| matches!(it, Node::List(_)) || it.is_null();
        if !config.get(section).is_none_or(is_list) {
            return Err(fault(section.to_owned(), "is not a list"));
        }
        for (index, item) in config.items_at(section).iter().enumerate() {
            let at = || format!("{section}[{index}]");
            let (Some(name), Some(_)) = (item.text_at("name"), item.text_at("type")) else {
                return Err(fault(at(), "lacks a `name` or a `type`"));
            };
            if matches!(name, "DIRECT" | "REJECT") || !names.insert(name) {
                return Err(fault(at(), "has a name that is taken"));
            }
        }
    }
    Ok(names)
}

/// Clients differ in their variants, such as `REJECT-DROP` and `PASS-RULE`.
fn is_built_in(name: &str) -> bool {
    let family = name.split_once('-').map_or(name, |(family, _)| family);
    matches!(name, "DIRECT" | "COMPATIBLE" | "GLOBAL") || matches!(family, "REJECT" | "PASS")
}

fn fault(at: String, cause: &'static str) -> Refusal {
    Refusal::Clash { at, cause }
}
