//! The canonical form: bytes that are equal exactly when two bodies mean the same.
//!
//! Member order, whitespace and string escapes don't matter. A number stays as written, since
//! `1.10` in a tool result is not `1.1` to a model. The form is only ever hashed.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Kind, Node, string};

/// No UTF-8 text holds this byte, so it can end a string without a length in front.
const END: &[u8] = &[0xff];

/// Where in a request a value sits, as far as that decides whether member order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Order counts nowhere below.
    Free,
    /// The root of a chat, Responses or Messages request.
    Generation,
    /// The root of a System One request.
    SystemOne,
    Tools,
    /// Within a structured-output schema.
    Schema,
    /// A schema's `properties`: the model writes its fields in this order.
    Properties,
    Questions,
    Question,
    Criteria,
}

impl Order {
    fn counts(self) -> bool {
        matches!(self, Self::Properties | Self::Questions | Self::Criteria)
    }

    fn of_member(self, name: &[u8]) -> Self {
        match (self, name) {
            (Self::Generation, b"tools" | b"functions") => Self::Tools,
            (
                Self::Generation,
                // OpenAI's and Anthropic's names, then those of vLLM and llama.cpp.
                b"response_format"
                | b"text"
                | b"output_config"
                | b"output_format"
                | b"guided_json"
                | b"structured_outputs"
                | b"json_schema",
            ) => Self::Schema,
            (Self::Schema, b"properties") => Self::Properties,
            (Self::Schema | Self::Properties, _) => Self::Schema,
            (Self::SystemOne, b"request") => Self::SystemOne,
            (Self::SystemOne, b"questions") => Self::Questions,
            (Self::Questions, _) => Self::Question,
            (Self::Question, b"criteria") => Self::Criteria,
            _ => Self::Free,
        }
    }

    fn of_item(self, item: Node<'_>) -> Self {
        match self {
            Self::Schema => Self::Schema,
            Self::Questions => Self::Question,
            // A strict tool's arguments are structured output.
            Self::Tools if is_strict(item.get("function").unwrap_or(item)) => Self::Schema,
            _ => Self::Free,
        }
    }
}

fn is_strict(tool: Node<'_>) -> bool {
    tool.get("strict").and_then(Node::as_bool) == Some(true)
}

/// Writes the canonical form of `node`, without its own members named in `ignored`.
pub fn write_canonical(
    node: Node<'_>,
    order: Order,
    ignored: &[String],
    write: &mut impl FnMut(&[u8]),
) {
    match node.kind() {
        Kind::String => {
            write(b"\"");
            let inner = node.slot().inner(&node.json.text);
            if node.slot().has_escapes {
                string::decode(inner, write)
            } else {
                write(inner)
            }
            write(END);
        }
        Kind::Null | Kind::Bool | Kind::Number => {
            write(node.raw());
            write(END);
        }
        Kind::Array => {
            write(b"[");
            for item in node.items() {
                write_canonical(item, order.of_item(item), &[], write);
            }
            write(b"]");
        }
        Kind::Object => {
            let mut members: SmallVec<[(Cow<'_, [u8]>, Node<'_>); 8]> = node
                .members()
                .filter(|(name, _)| !ignored.iter().any(|field| name.is(field)))
                .map(|(name, value)| (name.decoded(), value))
                .collect();
            if !order.counts() {
                members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            }
            write(b"{");
            for (name, value) in &members {
                write(b"\"");
                write(name);
                write(END);
                write_canonical(*value, order.of_member(name), &[], write);
            }
            write(b"}");
        }
    }
}
