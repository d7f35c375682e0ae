//! Refuses a config whose names and references would stop a client from loading it.

use std::collections::{HashMap, HashSet};

use super::references::rule_target;
use crate::nodes::BadBody;
use crate::nodes::yaml::Node;

pub fn check(config: &Node<'_>) -> Result<(), BadBody> {
    if config.get("proxies").is_none() && config.get("proxy-providers").is_none() {
        return Err(BadBody::NotClash);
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
        let includes = group
            .entries()
            .any(|(key, _)| key.starts_with("include-all"));
        if !includes && group.items_at("proxies").is_empty() && group.items_at("use").is_empty() {
            return Err(fault(format!("proxy-groups[{index}]"), "has no members"));
        }
    }
    if has_cycle(config.items_at("proxy-groups")) {
        return Err(fault(
            "proxy-groups".to_owned(),
            "has a group that contains itself",
        ));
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
fn names<'a>(config: &'a Node<'_>) -> Result<HashSet<&'a str>, BadBody> {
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

/// Takes away groups that no other contains, until none is left or each that is left is contained.
fn has_cycle(groups: &[Node<'_>]) -> bool {
    let members = |index: usize| {
        groups[index]
            .items_at("proxies")
            .iter()
            .filter_map(Node::text)
    };
    let indices: HashMap<_, _> = groups.iter().map(super::name).zip(0..).collect();
    let inner = |index| members(index).filter_map(|name| indices.get(name).copied());
    let mut containers = vec![0_usize; groups.len()];
    for index in (0..groups.len()).flat_map(inner) {
        containers[index] += 1;
    }
    let mut free: Vec<_> = (0..groups.len())
        .filter(|it| containers[*it] == 0)
        .collect();
    while let Some(outer) = free.pop() {
        for index in inner(outer) {
            containers[index] -= 1;
            if containers[index] == 0 {
                free.push(index);
            }
        }
    }
    containers.iter().any(|count| *count > 0)
}

/// Clients differ in their variants, such as `REJECT-DROP` and `PASS-RULE`.
fn is_built_in(name: &str) -> bool {
    let family = name.split_once('-').map_or(name, |(family, _)| family);
    matches!(name, "DIRECT" | "COMPATIBLE" | "GLOBAL") || matches!(family, "REJECT" | "PASS")
}

fn fault(at: String, cause: &'static str) -> BadBody {
    BadBody::Clash { at, cause }
}
