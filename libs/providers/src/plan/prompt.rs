//! What the planner needs to know of a request: its stable prefix, and its own directives.

use cachecar_core::json::{Kind, Node};
use cachecar_core::{Endpoint, Request};

const DIRECTIVES: [&str; 8] = [
    "cache_control",
    "cachePoint",
    "cached_content",
    "cachedContent",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "prompt_cache_breakpoint",
];

/// A request in the order that providers cache it.
#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub fields: Node<'a>,
    list: &'static str,
}

impl<'a> Prompt<'a> {
    pub fn of(request: &'a Request) -> Self {
        let is_responses = request.endpoint == Endpoint::Responses;
        Self {
            fields: request.fields(),
            list: if is_responses { "input" } else { "messages" },
        }
    }

    /// What precedes the messages.
    pub fn head(self) -> impl Iterator<Item = Node<'a>> {
        let names = ["tools", "system", "instructions"].into_iter();
        names.filter_map(move |name| self.fields.get(name))
    }

    pub fn messages(self) -> impl Iterator<Item = Node<'a>> {
        self.fields.list(self.list)
    }

    /// The bytes of all but the last message: what the next call is likely to start with too.
    pub fn prefix_size(self) -> usize {
        let last = self.messages().last();
        size(self.head().chain(self.messages())) - size(last)
    }
}

pub fn size<'a>(nodes: impl IntoIterator<Item = Node<'a>>) -> usize {
    nodes.into_iter().map(|node| node.raw().len()).sum()
}

/// Whether the caller manages some provider's cache itself. Names in its own schemas and data
/// are not directives.
pub fn has_directive(node: Node<'_>) -> bool {
    let in_member = |(name, value): (Node<'_>, Node<'_>)| {
        let name = name.as_str().unwrap_or_default();
        match (&*name, value.kind()) {
            (_, Kind::Null) => false,
            ("parameters" | "input_schema" | "schema" | "metadata" | "input", Kind::Object) => {
                false
            }
            (name, _) => DIRECTIVES.contains(&name) || has_directive(value),
        }
    };
    node.members().any(in_member) || node.items().any(has_directive)
}
