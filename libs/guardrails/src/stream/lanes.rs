//! A lane is one text that a stream sends in pieces: a choice's content, a tool call's arguments,
//! a block's thinking. Lanes interleave, so each is followed by itself.

use std::fmt::Write;

use cachecar_core::Endpoint;
use cachecar_core::json::{Json, Kind, Node, quote};

use crate::texts::{Place, Text, is_keyword};

/// The choice, block or output item that a lane belongs to, then its part and summary.
pub type Scope = [Option<u64>; 3];

pub const EVERYTHING: Scope = [None; 3];

pub struct LaneId {
    pub name: String,
    pub scope: Scope,
}

/// One step down from a container: by a member's name, or else by position.
struct Hop<'a> {
    from: Node<'a>,
    name: Option<Node<'a>>,
    position: usize,
    to: Node<'a>,
}

impl Hop<'_> {
    fn is(&self, name: &str) -> bool {
        self.name.is_some_and(|it| it.is(name))
    }

    fn index(&self) -> u64 {
        number(self.to, "index").unwrap_or(self.position as u64)
    }
}

/// The way to the value that starts at `at`.
fn path(root: Node<'_>, at: usize) -> Vec<Hop<'_>> {
    let step = |from| {
        let members = Node::members(from).map(|(name, to)| (Some(name), to));
        let mut children = members.chain(from.items().map(|to| (None, to))).enumerate();
        let (position, (name, to)) = children.find(|(_, (_, to))| to.span().contains(&at))?;
        Some(Hop {
            from,
            name,
            position,
            to,
        })
    };
    std::iter::successors(step(root), |hop| step(hop.to)).collect()
}

fn number(object: Node<'_>, name: &str) -> Option<u64> {
    object.get(name)?.as_u64()
}

fn item_scope(event: Node<'_>) -> Scope {
    ["output_index", "content_index", "summary_index"].map(|name| number(event, name))
}

/// The lane that a text is a piece of. `None` for a text that the event gives whole.
pub fn lane_of(endpoint: Endpoint, event: Node<'_>, text: &Text<'_>) -> Option<LaneId> {
    let at = text.node.span().start;
    let holder = event.get(if endpoint == Endpoint::Chat {
        "choices"
    } else {
        "delta"
    })?;
    if text.place != Place::Prose || !holder.span().contains(&at) {
        return None;
    }
    let path = path(event, at);
    let (scope, mut name, rest) = match (endpoint, &path[..]) {
        (Endpoint::Chat, [_, choice, delta, rest @ ..]) if delta.is("delta") => {
            ([Some(choice.index()), None, None], String::new(), rest)
        }
        (Endpoint::Messages, [_, _]) => (
            [Some(number(event, "index")?), None, None],
            String::new(),
            &path[1..],
        ),
        (Endpoint::Responses, [_]) => {
            let scope = item_scope(event);
            let item = event.text("item_id").filter(|_| scope[0].is_none());
            let name = format!("{} {}", event.text("type")?, item.unwrap_or_default());
            (scope, name, &path[1..])
        }
        _ => return None,
    };
    // An item with no index is appended to its list, as an annotation is, unless it holds a piece.
    let is_piece = |hop: &Hop<'_>| {
        ["text", "arguments", "input", "summary"]
            .iter()
            .any(|it| hop.is(it))
    };
    let is_appended = |hop: &Hop<'_>| hop.name.is_none() && number(hop.to, "index").is_none();
    if rest.iter().any(is_appended) && !rest.last().is_some_and(is_piece) {
        return None;
    }
    write!(name, "{scope:?}").ok()?;
    for hop in rest {
        match hop.name.and_then(Node::as_str) {
            Some(member) => write!(name, ".{member}").ok()?,
            None => write!(name, "[{}]", hop.index()).ok()?,
        }
    }
    Some(LaneId { name, scope })
}

/// The lane that `lane_of` gives the text of this Messages block.
pub fn text_block(index: u64) -> LaneId {
    let scope = [Some(index), None, None];
    let name = format!("{scope:?}.text");
    LaneId { name, scope }
}

/// The scopes whose lanes this event ends. `None` in one stands for any.
pub fn ended_by(endpoint: Endpoint, event: Node<'_>) -> Vec<Scope> {
    if endpoint == Endpoint::Chat {
        let choices = event.list("choices").zip(0..);
        let has_ended = |choice: Node<'_>| {
            choice
                .text("finish_reason")
                .is_some_and(|it| !it.is_empty())
        };
        return choices
            .filter(|(choice, _)| has_ended(*choice))
            .map(|(choice, position)| [number(choice, "index").or(Some(position)), None, None])
            .collect();
    }
    match &*event.text("type").unwrap_or_default() {
        "content_block_stop" => vec![[number(event, "index"), None, None]],
        "message_delta" | "message_stop" | "response.completed" | "response.incomplete" => {
            vec![EVERYTHING]
        }
        kind if kind.ends_with(".done") => vec![item_scope(event)],
        _ => Vec::new(),
    }
}

pub fn covers(ended: &Scope, lane: &Scope) -> bool {
    let mut pairs = ended.iter().zip(lane);
    pairs.all(|(ended, lane)| ended.is_none() || lane.is_none() || ended == lane)
}

/// An event like `event` that carries only `text`, in the place of the value that starts at `at`.
pub fn carrier(event: &Json, at: usize, text: &str) -> String {
    #[rustfmt::skip]
    const AT_THE_TOP: [&str; 11] = [
        "id", "object", "created", "model", "type", "index", "item_id", "output_index",
        "content_index", "summary_index", "sequence_number",
    ];
    let mut value = quote(text);
    for (depth, hop) in path(event.root(), at).iter().enumerate().rev() {
        let Some(name) = hop.name.and_then(Node::as_str) else {
            value = format!("[{value}]");
            continue;
        };
        // Clients add up every other member, so a second `name` would spoil the first.
        let kept: &[&str] = if depth == 0 {
            &AT_THE_TOP
        } else {
            &["index", "type"]
        };
        let is_plain = |it: &Node<'_>| {
            it.kind() == Kind::Number || it.as_str().is_some_and(|it| is_keyword(&it))
        };
        let mut members = Vec::new();
        for other in kept.iter().filter(|other| **other != name) {
            if let Some(node) = hop.from.get(other).filter(is_plain) {
                members.push(format!(
                    r#""{other}":{}"#,
                    String::from_utf8_lossy(node.raw())
                ));
            }
        }
        members.push(format!("{}:{value}", quote(&name)));
        match (depth, &*name) {
            (0, "delta") if hop.from.get("logprobs").is_some() => {
                members.push(r#""logprobs":[]"#.into())
            }
            (2, "delta") => members.push(r#""finish_reason":null"#.into()),
            _ => {}
        }
        value = format!("{{{}}}", members.join(","));
    }
    value
}
