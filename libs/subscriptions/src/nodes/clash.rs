//! `clash.yaml`: removes nodes, and leaves a config that loads and sends nothing direct by accident.

mod check;
mod groups;
mod references;

use std::collections::{HashMap, HashSet};

use super::yaml::{self, Node};
use super::{BadBody, Filter, Prepared, is_notice};

const REJECT: &str = "REJECT";

pub fn prepare(source: &str, filter: &Filter) -> Result<Prepared, BadBody> {
    let document = yaml::parse(source)?;
    let before = document.root;
    check::check(&before)?;

    let gone = Removed::of(&before, filter);
    let mut after = before.clone();
    remove_nodes(&mut after, &gone);
    let kept = servers(&after);
    let removed = servers(&before) - kept;
    let is_self_contained = (after.entries_at("proxy-providers")).all(|it| is_inline(it.1));
    if kept == 0 && is_self_contained {
        return Err(BadBody::nothing_left(removed));
    }

    let text = if after == before && document.is_portable {
        source.to_owned()
    } else {
        groups::clean(&before, &mut after, &gone)?;
        references::clean(&mut after, &gone);
        check::check(&after)?;
        yaml::emit(&after)?
    };
    Ok(Prepared {
        text,
        kept,
        removed,
    })
}

/// What the filter takes out of a config.
struct Removed<'a> {
    filter: &'a Filter,
    /// The names of the nodes in `proxies` that are marked too high, or that dial through one.
    nodes: HashSet<&'a str>,
    /// The names of the providers that have no node left.
    providers: HashSet<&'a str>,
}

impl<'a> Removed<'a> {
    fn of(config: &'a Node<'_>, filter: &'a Filter) -> Self {
        let mut dependants: HashMap<_, Vec<_>> = HashMap::new();
        let mut pending = Vec::new();
        for node in config.items_at("proxies") {
            if let Some(dialer) = node.text_at("dialer-proxy") {
                dependants.entry(dialer).or_default().push(name(node));
            }
            if filter.removes(name(node)) {
                pending.push(name(node));
            }
        }
        let mut removed = Self {
            filter,
            nodes: HashSet::new(),
            providers: HashSet::new(),
        };
        while let Some(name) = pending.pop() {
            removed.nodes.insert(name);
            pending.extend(dependants.remove(name).unwrap_or_default());
        }
        for (name, provider) in config.entries_at("proxy-providers") {
            let payload = provider.items_at("payload");
            let is_emptied = is_inline(provider)
                && !payload.is_empty()
                && payload.iter().all(|node| removed.has_payload_node(node));
            let mut settings = [Some(provider), provider.get("override")]
                .into_iter()
                .flatten();
            if is_emptied || settings.any(|it| removed.is_dialled_by(it)) {
                removed.providers.insert(name);
            }
        }
        removed
    }

    fn is_dialled_by(&self, settings: &Node<'_>) -> bool {
        let dialer = settings.text_at("dialer-proxy");
        dialer.is_some_and(|dialer| self.nodes.contains(dialer))
    }

    fn has_payload_node(&self, node: &Node<'_>) -> bool {
        self.filter.removes(name(node)) || self.is_dialled_by(node)
    }

    /// Whether `reference` is the name of a removed node.
    fn is_named_by(&self, reference: &Node<'_>) -> bool {
        reference.text().is_some_and(|it| self.nodes.contains(it))
    }
}

fn remove_nodes(config: &mut Node<'_>, gone: &Removed<'_>) {
    if let Some(nodes) = config.get_mut("proxies") {
        nodes.retain(|_, node| !gone.nodes.contains(name(node)));
    }
    if let Some(providers) = config.get_mut("proxy-providers") {
        providers.retain(|name, provider| {
            if let Some(payload) = provider.get_mut("payload") {
                payload.retain(|_, node| !gone.has_payload_node(node));
            }
            !name.is_some_and(|name| gone.providers.contains(name))
        });
    }
}

/// How many of the nodes that are written in the config lead to a server.
fn servers(config: &Node<'_>) -> usize {
    let providers = config.entries_at("proxy-providers");
    let inline = providers.flat_map(|(_, provider)| provider.items_at("payload"));
    let nodes = config.items_at("proxies").iter().chain(inline);
    nodes
        .filter(|node| !matches!(kind(node), "direct" | "reject" | "dns") && !is_notice(name(node)))
        .count()
}

fn is_inline(provider: &Node<'_>) -> bool {
    kind(provider) == "inline"
}

fn name<'a>(node: &'a Node<'_>) -> &'a str {
    node.text_at("name").unwrap_or_default()
}

fn kind<'a>(node: &'a Node<'_>) -> &'a str {
    node.text_at("type").unwrap_or_default()
}
