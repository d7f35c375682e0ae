//! A chat request as an Anthropic Messages request.

mod answer;

pub use answer::{event, stop_reason, whole};

use super::chat::{Block, Chat, Content, Format, Tool, ToolChoice, described, join};
use super::doc::{Doc, object};
use super::{Refusal, refuse};

/// Later versions refuse `temperature` and `top_p`.
pub const VERSION: &str = "2023-06-01";
pub const FIELDS: &[&str] = &["user", "safety_identifier"];
/// The API requires a limit. Every current model allows this one.
const DEFAULT_MAX_TOKENS: u64 = 8192;

pub fn request<'a>(chat: Chat<'a>, model: &'a str) -> Result<Doc<'a>, Refusal> {
    let field = |name| chat.fields.get(name);
    let format = match chat.format {
        Format::Text => Doc::Absent,
        Format::AnyJson => return refuse("response_format", "JSON output needs a schema there"),
        Format::Schema { about, schema } => {
            object! {"type": "json_schema", "schema": described(about, schema)?}
        }
    };
    let options = object! {
        "model": model,
        "max_tokens": chat.max_tokens().map_or(DEFAULT_MAX_TOKENS.into(), Doc::from),
        "stream": field("stream"),
        "temperature": chat.temperature_to_one()?,
        "top_p": field("top_p"),
        "stop_sequences": chat.stop(),
        "tool_choice": tool_choice(&chat),
        "output_config": object! {"effort": chat.effort_from_low()?, "format": format}.unless_empty(),
        "metadata": object! {"user_id": field("safety_identifier").or(field("user"))}.unless_empty(),
        "cache_control": chat.mark,
    };
    let turns = join(chat.turns, |one, next| one.side() == next.side()).into_iter();
    let messages =
        turns.map(|turn| object! {"role": turn.role.side(), "content": blocks(turn.blocks)});
    Ok(options
        .with(
            "tools",
            Doc::list(chat.tools.into_iter().map(tool)).unless_empty(),
        )
        .with("system", blocks(chat.system).unless_empty())
        .with("messages", Doc::list(messages)))
}

fn blocks(blocks: Vec<Block<'_>>) -> Doc<'_> {
    let marked = |block| {
        let Block {
            content: inner,
            mark,
        } = block;
        content(inner).with("cache_control", mark)
    };
    Doc::list(blocks.into_iter().map(marked))
}

fn content(content: Content<'_>) -> Doc<'_> {
    match content {
        Content::Text(text) => object! {"type": "text", "text": text},
        Content::Media(media) => object! {
            "type": if media.is_image() { "image" } else { "document" },
            "source": object! {"type": "base64", "media_type": media.mime, "data": media.base64},
        },
        Content::Link { url, .. } => {
            object! {"type": "image", "source": object! {"type": "url", "url": url}}
        }
        Content::Call {
            id,
            name,
            arguments,
        } => {
            object! {"type": "tool_use", "id": id.plain, "name": name, "input": arguments}
        }
        Content::Result {
            id, blocks: inner, ..
        } => object! {
            "type": "tool_result",
            "tool_use_id": id.plain,
            "content": blocks(inner).unless_empty(),
        },
    }
}

fn tool(tool: Tool<'_>) -> Doc<'_> {
    object! {
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.schema,
        "strict": tool.is_strict.then_some(true),
        "cache_control": tool.mark,
    }
}

fn tool_choice<'a>(chat: &Chat<'a>) -> Doc<'a> {
    let is_single = chat.wants_one_call_at_most();
    let choice = match chat.tool_choice {
        None if !is_single => return Doc::Absent,
        Some(ToolChoice::Auto | ToolChoice::None) if chat.tools.is_empty() => return Doc::Absent,
        None | Some(ToolChoice::Auto) => object! {"type": "auto"},
        Some(ToolChoice::None) => object! {"type": "none"},
        Some(ToolChoice::Required) => object! {"type": "any"},
        Some(ToolChoice::Named(name)) => object! {"type": "tool", "name": name},
    };
    choice.with("disable_parallel_tool_use", is_single.then_some(true))
}
