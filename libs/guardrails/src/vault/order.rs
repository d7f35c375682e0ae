//! Placeholders are counted in the order in which a model reads a prompt, whatever that of the
//! body's members. A new turn then changes no earlier one, and the provider's prompt cache holds.

use std::collections::BTreeMap;

use cachecar_core::json::{Node, Spot};
use cachecar_wire::{Conversation, Format, Text};

pub fn sort_as_read(dialect: &dyn Conversation, fields: Node<'_>, texts: &mut [Text<'_>]) {
    let prompt = dialect.read(fields);
    let schema = match prompt.settings.format {
        Format::Schema { about, .. } => Some(about),
        _ => None,
    };
    let tools = prompt.tools.iter().map(|tool| tool.node);
    let turns = prompt.turns.iter().map(|turn| turn.node);
    let mut ranks = BTreeMap::new();
    for node in tools.chain(schema).chain(turns).chain([fields]) {
        rank(node, &mut ranks);
    }
    let rank_of = |text: &Text<'_>| ranks.get(&text.node?.spot()).copied();
    texts.sort_by_cached_key(|text| rank_of(text).unwrap_or(usize::MAX));
}

fn rank(node: Node<'_>, ranks: &mut BTreeMap<Spot, usize>) {
    if ranks.contains_key(&node.spot()) {
        return;
    }
    ranks.insert(node.spot(), ranks.len());
    let mut members: Vec<_> = node.members().collect();
    members.sort_by_key(|(name, _)| name.raw());
    let inner = members.into_iter().flat_map(<[_; 2]>::from);
    inner.chain(node.items()).for_each(|it| rank(it, ranks));
}
