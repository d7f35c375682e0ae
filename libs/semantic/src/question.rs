//! Splits a request into its question, which may be reworded, and the rest, which may not.

use cachecar_core::json::{Edits, Kind, Node, Order, write_canonical};
use cachecar_core::{Endpoint, KeyHasher, Request};

/// In bytes. It is within the window of common remote embedders, and bounds the verifier's work.
const LONGEST: usize = 2048;

/// The text of the last user message.
pub struct Question<'a> {
    pub text: String,
    request: &'a Request,
    /// The strings in the body that make up `text`.
    sources: Vec<Node<'a>>,
}

impl<'a> Question<'a> {
    /// The error says why this request is not for the semantic tier.
    pub fn of(request: &'a Request) -> Result<Self, &'static str> {
        let fields = request.fields();
        let turns = match request.endpoint {
            Endpoint::Chat | Endpoint::Messages => fields.get("messages"),
            Endpoint::Responses if fields.get("store").and_then(Node::as_bool) == Some(false) => {
                fields.get("input")
            }
            // The replayed id would open another prompt's conversation.
            Endpoint::Responses => return Err("stored_response"),
            _ => return Err("unsupported_endpoint"),
        };
        let sources = match turns.ok_or("no_question")? {
            input if input.kind() == Kind::String => vec![input],
            turns => last_user_text(turns)?,
        };
        // An escape takes at most six bytes for one.
        if sources.iter().map(|node| node.raw().len()).sum::<usize>() > 6 * LONGEST {
            return Err("too_long");
        }
        let texts: Vec<_> = sources.iter().filter_map(|node| node.as_str()).collect();
        let text = texts.join("\n");
        if text.len() > LONGEST {
            return Err("too_long");
        }
        // Not every store can hold a NUL, and half a surrogate pair has lost its identity.
        if text.trim().is_empty() || text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err("no_question");
        }
        Ok(Self {
            text,
            request,
            sources,
        })
    }

    /// Hashes the body with the question blanked, so that whatever else it holds must match.
    pub fn hash_the_rest(
        &self,
        ignored: &[String],
        hasher: &mut KeyHasher,
    ) -> Result<(), &'static str> {
        let mut edits = Edits::new(&self.request.body);
        for &source in &self.sources {
            edits.replace(source, r#""""#);
        }
        let rest = edits.into_json().map_err(|_| "no_question")?;
        let mut write = |piece: &[u8]| hasher.tail(piece);
        write_canonical(rest.root(), Order::Generation, ignored, &mut write);
        Ok(())
    }
}

fn last_user_text(turns: Node<'_>) -> Result<Vec<Node<'_>>, &'static str> {
    let has_role = |turn: Node<'_>, role| turn.get("role").is_some_and(|it| it.is(role));
    let turns: Vec<_> = turns.items().collect();
    let since_answer = turns.iter().rev().copied();
    let mut since_answer = since_answer.take_while(|&turn| !has_role(turn, "assistant"));
    if since_answer.clone().any(carries_tool_result) {
        return Err("tool_turn");
    }
    let content = since_answer
        .find(|&turn| has_role(turn, "user"))
        .and_then(|turn| turn.get("content"))
        .ok_or("no_question")?;
    if content.kind() == Kind::String {
        return Ok(vec![content]);
    }
    let is_text =
        |part: &Node<'_>| matches!(part.text("type").as_deref(), Some("text" | "input_text"));
    let texts = content.items().filter(is_text);
    let texts = texts.filter_map(|part| part.get("text"));
    Ok(texts.filter(|text| text.kind() == Kind::String).collect())
}

fn carries_tool_result(turn: Node<'_>) -> bool {
    // In the Responses API, every item but a message belongs to some tool's exchange.
    let is_item = turn.get("type").is_some_and(|kind| !kind.is("message"));
    let is_result = |part: Node<'_>| {
        part.text("type")
            .is_some_and(|it| it.ends_with("tool_result"))
    };
    is_item
        || matches!(turn.text("role").as_deref(), Some("tool" | "function"))
        || turn.list("content").any(is_result)
}
