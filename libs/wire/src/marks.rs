//! What a request can tell a provider's prompt cache.

use cachecar_core::json::{Edits, Kind, Node, quote};

use crate::{Block, Tool, Turn};

/// The end of a prefix.
#[derive(Clone, Copy)]
pub enum Place<'p, 'a> {
    Tool(&'p Tool<'a>),
    Block(&'p Turn<'a>, &'p Block<'a>),
}

#[derive(Clone, Copy)]
pub enum Directive<'d> {
    /// Mark the last block.
    Automatic,
    /// Send requests with this key to the same machines.
    Key(&'d str),
    /// Cache at this request's marks, and nowhere else.
    Explicit,
}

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

/// Gives a part a member. A string that stands for a part becomes one of type `kind`.
pub fn set_on_part<'a>(part: Node<'a>, kind: &str, member: (&str, &str), edits: &mut Edits<'a>) {
    let (name, value) = member;
    if part.kind() == Kind::String {
        let before = format!(r#"[{{"type":"{kind}","text":"#);
        edits.wrap(part, &before, &format!(r#","{name}":{value}}}]"#));
    } else {
        edits.set(part, name, value);
    }
}

const EXPLICIT: &str = r#"{"mode":"explicit"}"#;

/// OpenAI's mark, in both of its dialects. `text` is the dialect's type for a part of text.
pub fn set_breakpoint<'a>(part: Node<'a>, text: &str, edits: &mut Edits<'a>) -> bool {
    let takes_one = part.kind() == Kind::String
        || matches!(
            &*part.text("type").unwrap_or_default(),
            "text" | "image_url" | "file" | "input_text" | "input_image" | "input_file"
        );
    if takes_one {
        set_on_part(part, text, ("prompt_cache_breakpoint", EXPLICIT), edits);
    }
    takes_one
}

/// OpenAI's orders, in both of its dialects.
pub fn direct_openai<'a>(fields: Node<'a>, order: Directive<'_>, edits: &mut Edits<'a>) -> bool {
    match order {
        Directive::Key(key) => edits.set(fields, "prompt_cache_key", &quote(key)),
        Directive::Explicit => edits.set(fields, "prompt_cache_options", EXPLICIT),
        Directive::Automatic => return false,
    }
    true
}

impl<'a> Place<'_, 'a> {
    /// The block that takes a mark for this place: for a tool's result, the last one inside it.
    pub(crate) fn innermost(self) -> Option<Node<'a>> {
        match self {
            Self::Tool(_) => None,
            Self::Block(_, block) => match &block.content {
                crate::Content::Result { blocks, .. } => blocks.last().map(|it| it.node),
                _ => Some(block.node),
            },
        }
    }
}
