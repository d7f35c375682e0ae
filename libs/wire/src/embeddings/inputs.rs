//! The inputs of a request, where each one's vector depends on no other.

use cachecar_core::json::{Edits, Kind, Node, Spot};

use super::ENDPOINT;
use crate::{BYTES_PER_TOKEN, Request};

/// OpenAI's limit. It bounds the work that one request can ask of the cache.
const MOST_INPUTS: usize = 2048;

pub struct Inputs<'a> {
    request: &'a Request,
    member: Node<'a>,
    /// Each is a text, or a list of token ids.
    pub items: Vec<Node<'a>>,
}

impl<'a> Inputs<'a> {
    /// `None` for a request that must be taken whole.
    pub fn of(request: &'a Request) -> Option<Self> {
        let fields = (request.endpoint == ENDPOINT).then(|| request.fields())?;
        let member = fields.get("input")?;
        let items = match is_text(member) || is_ids(member) {
            true => vec![member],
            false => member.items().take(MOST_INPUTS + 1).collect(),
        };
        // A provider refuses a mixture, and might take any part of it.
        let is_uniform = items.iter().all(|it| is_text(*it)) || items.iter().all(|it| is_ids(*it));
        // Another list may have an item for each input. Jina's late chunking reads them as one text.
        let mut others = fields.members().filter(|it| it.1.spot() != member.spot());
        let are_tied = others.any(|it| it.1.kind() == Kind::Array) || fields.flag("late_chunking");
        (is_uniform && !are_tied && (1..=MOST_INPUTS).contains(&items.len())).then_some(Self {
            request,
            member,
            items,
        })
    }

    /// Of the member that holds them all.
    pub fn spot(&self) -> Spot {
        self.member.spot()
    }

    /// An input's size in bytes of text, by which a request's tokens can be shared out. Never 0.
    pub fn size(input: Node<'_>) -> usize {
        match input.as_str() {
            Some(text) => text.len().max(1),
            None => input.items().count() * BYTES_PER_TOKEN,
        }
    }

    /// The same request, for the inputs at these positions.
    pub fn only(&self, positions: impl Iterator<Item = usize>) -> Request {
        let items = Vec::from_iter(positions.map(|it| self.items[it].raw()));
        let mut edits = Edits::new(&self.request.body);
        edits.replace(self.member, [b"[", &*items.join(&b','), b"]"].concat());
        let body = edits.into_json();
        (self.request).with_body(body.expect("a part of a valid body is valid"))
    }
}

fn is_text(input: Node<'_>) -> bool {
    input.kind() == Kind::String
}

fn is_ids(input: Node<'_>) -> bool {
    let is_list = input.kind() == Kind::Array && !input.is_empty();
    is_list && input.items().all(|it| it.kind() == Kind::Number)
}
