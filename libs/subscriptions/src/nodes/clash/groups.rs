//! Cleans `proxy-groups`. A group that sent traffic through a node never sends it direct instead.
//!
//! There are two ways that it could: a client uses the first member by default, which may now be
//! `DIRECT`, and mihomo takes a group that has no member at all for `DIRECT`.

use std::collections::{HashMap, HashSet};

use fancy_regex::{Regex, RegexBuilder};

use super::{REJECT, Removed, kind, name};
use crate::nodes::BadBody;
use crate::nodes::yaml::Node;

/// The keys through which a group gains members that it does not list, or loses ones that it does.
const DYNAMIC: [&str; 7] = [
    "use",
    "include-all",
    "include-all-proxies",
    "include-all-providers",
    "filter",
    "exclude-filter",
    "exclude-type",
];
/// Bounds on the work that a provider's groups and their regular expressions can cause.
const MOST_PAIRS: usize = 2_000_000;
const MOST_BACKTRACKS: usize = 10_000;
const LARGEST_PATTERN: usize = 1 << 20;
const DEEPEST_GROUP: usize = 32;

pub fn clean(before: &Node<'_>, after: &mut Node<'_>, gone: &Removed<'_>) -> Result<(), BadBody> {
    let listed = before.items_at("proxy-groups");
    let providers = before.entries_at("proxy-providers");
    let candidates = before.entries().count()
        + before.items_at("proxies").len()
        + providers
            .map(|it| 1 + it.1.entries().count() + it.1.items_at("payload").len())
            .sum::<usize>();
    if listed.len() * candidates > MOST_PAIRS {
        return Err(BadBody::Clash {
            at: "proxy-groups".to_owned(),
            cause: "has too many groups for this many nodes",
        });
    }
    let by_name = before.items_at("proxies").iter().chain(listed);
    let original = Original {
        config: before,
        by_name: by_name.map(|node| (name(node), node)).collect(),
        gone,
    };
    if let Some(groups) = after.get_mut("proxy-groups") {
        groups.edit(|_, group| original.clean(group));
        original.close_fallbacks(groups);
    }
    Ok(())
}

/// The config as it was before any removal.
struct Original<'a> {
    config: &'a Node<'a>,
    by_name: HashMap<&'a str, &'a Node<'a>>,
    gone: &'a Removed<'a>,
}

impl Original<'_> {
    fn clean(&self, group: &mut Node<'_>) {
        let selector = Selector::of(group);
        let listed = group.items_at("proxies");
        let was_direct = listed.first().is_some_and(|it| self.goes_direct(it));
        let (lost, mut members): (Vec<_>, Vec<_>) = listed
            .iter()
            .cloned()
            .partition(|it| self.gone.is_named_by(it));
        let (loses_unlisted, keeps_unlisted) = self.unlisted(group, &selector);
        if let Some(providers) = group.get_mut("use") {
            providers.retain(|_, it| !it.text().is_some_and(|it| self.gone.providers.contains(it)));
        }
        if lost.is_empty() && !loses_unlisted {
            return;
        }

        let is_usable = |member: &Node<'_>| {
            let name = member.text().unwrap_or_default();
            let kind = self.by_name.get(name).map_or("", |node| kind(node));
            !selector.excludes(name, kind) && (was_direct || !self.goes_direct(member))
        };
        match members.iter().position(is_usable) {
            // A shorter chain would leave through another country, or show the client's address.
            _ if kind(group) == "relay" => reject(group, Vec::new(), true),
            Some(first) => {
                members[..=first].rotate_right(1);
                group.set("proxies", Node::list(members));
            }
            None if keeps_unlisted => group.retain(|key, _| key != Some("proxies")),
            None => {
                // A person may still choose `DIRECT`, but a health check must not.
                members.retain(|_| kind(group) == "select");
                reject(group, members, selector.excludes(REJECT, "reject"));
            }
        }
    }

    /// Takes the direct members out of each group that has nothing else left but emptied groups.
    fn close_fallbacks(&self, groups: &mut Node<'_>) {
        let rejects = |group: &Node<'_>| {
            let first = group.items_at("proxies").first();
            first.and_then(Node::text) == Some(REJECT)
        };
        let mut emptied: HashSet<_> = (groups.items().iter())
            .filter(|group| rejects(group) && !rejects(self.by_name[name(group)]))
            .map(|group| name(group).to_owned())
            .collect();
        for _ in 0..DEEPEST_GROUP {
            let known = emptied.len();
            groups.edit(|_, group| {
                let is_emptied = |it: &Node<'_>| it.text().is_some_and(|it| emptied.contains(it));
                let members = group.items_at("proxies");
                let is_select = kind(group) == "select";
                if members.first().is_some_and(is_emptied)
                    && (is_select
                        || members
                            .iter()
                            .all(|it| is_emptied(it) || self.goes_direct(it)))
                {
                    if let Some(members) = group.get_mut("proxies") {
                        members.retain(|_, member| is_select || is_emptied(member));
                    }
                    emptied.insert(name(group).to_owned());
                }
            });
            if emptied.len() == known {
                break;
            }
        }
    }

    /// Whether a member is direct, or is a group whose default is.
    fn goes_direct(&self, member: &Node<'_>) -> bool {
        let mut name = member.text().unwrap_or_default();
        for _ in 0..DEEPEST_GROUP {
            let Some(node) = self.by_name.get(name) else {
                return matches!(name, "DIRECT" | "COMPATIBLE" | "PASS");
            };
            match node.items_at("proxies").first().and_then(Node::text) {
                Some(first) => name = first,
                None => return kind(node) == "direct",
            }
        }
        false
    }

    /// Whether the group loses any member that it does not list, and whether it surely keeps one.
    /// What a remote provider will hold is unknown, so it never counts as kept.
    fn unlisted(&self, group: &Node<'_>, selector: &Selector) -> (bool, bool) {
        let is_on = |key| {
            let value = group.text_at(key).or(group.text_at("include-all"));
            value.is_some_and(|it| ["true", "yes", "on"].contains(&&*it.to_lowercase()))
        };
        let (mut loses, mut keeps) = (false, false);
        let mut consider = |node: &Node<'_>, is_gone: bool| {
            if is_gone {
                loses = loses || selector.includes(node).unwrap_or(true);
            } else if kind(node) != "direct" {
                keeps = keeps || selector.includes(node).unwrap_or(false);
            }
        };
        if is_on("include-all-proxies") {
            for node in self.config.items_at("proxies") {
                consider(node, self.gone.nodes.contains(name(node)));
            }
        }
        let used: HashSet<_> = group
            .items_at("use")
            .iter()
            .filter_map(Node::text)
            .collect();
        let (uses_all, mut loses_provider) = (is_on("include-all-providers"), false);
        for (name, provider) in self.config.entries_at("proxy-providers") {
            if uses_all || used.contains(name) {
                let is_gone = self.gone.providers.contains(name);
                loses_provider |= is_gone;
                for node in provider.items_at("payload") {
                    consider(node, is_gone || self.gone.has_payload_node(node));
                }
            }
        }
        (loses || loses_provider, keeps)
    }
}

/// Puts `REJECT` before `rest`. `is_sealed` also takes away whatever would add to or hide from that.
fn reject<'a>(group: &mut Node<'a>, mut rest: Vec<Node<'a>>, is_sealed: bool) {
    rest.insert(0, Node::word(REJECT));
    group.set("proxies", Node::list(rest));
    group.retain(|key, _| !(is_sealed && key.is_some_and(|key| DYNAMIC.contains(&key))));
}

/// A group's `filter`, `exclude-filter` and `exclude-type`.
struct Selector {
    filter: Option<Patterns>,
    exclude: Option<Patterns>,
    excluded_types: String,
}

impl Selector {
    fn of(group: &Node<'_>) -> Self {
        let patterns = |key| {
            group
                .text_at(key)
                .filter(|it| !it.is_empty())
                .map(Patterns::new)
        };
        Self {
            filter: patterns("filter"),
            exclude: patterns("exclude-filter"),
            excluded_types: group
                .text_at("exclude-type")
                .unwrap_or_default()
                .to_lowercase(),
        }
    }

    /// `None` if there is no telling.
    fn includes(&self, node: &Node<'_>) -> Option<bool> {
        let matches = |patterns: &Option<Patterns>, otherwise| {
            patterns
                .as_ref()
                .map_or(Some(otherwise), |it| it.matches(name(node)))
        };
        let is_included = matches(&self.filter, true)? && !matches(&self.exclude, false)?;
        Some(is_included && !self.excludes_type(kind(node)))
    }

    /// Exclusions apply to listed members too. In doubt, a member counts as excluded.
    fn excludes(&self, name: &str, kind: &str) -> bool {
        let by_name = self.exclude.as_ref().map(|it| it.matches(name));
        by_name.is_some_and(|matches| matches != Some(false)) || self.excludes_type(kind)
    }

    fn excludes_type(&self, kind: &str) -> bool {
        let long_name = match kind {
            "ss" => "shadowsocks",
            "ssr" => "shadowsocksr",
            other => other,
        };
        let mut types = self.excluded_types.split('|');
        !kind.is_empty() && types.any(|it| it == kind || it == long_name)
    }
}

/// mihomo's regular expressions, which have look-around and are separated by backticks.
struct Patterns(Option<Vec<Regex>>);

impl Patterns {
    fn new(text: &str) -> Self {
        let compile = |it| {
            RegexBuilder::new(it)
                .backtrack_limit(MOST_BACKTRACKS)
                .delegate_size_limit(LARGEST_PATTERN)
                .build()
                .ok()
        };
        Self(text.split('`').map(compile).collect())
    }

    /// `None` if a pattern is not understood here, or takes too long.
    fn matches(&self, name: &str) -> Option<bool> {
        let mut patterns = self.0.as_ref()?.iter();
        patterns.try_fold(false, |found, it| Some(found || it.is_match(name).ok()?))
    }
}
