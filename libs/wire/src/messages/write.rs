//! Another dialect's request as a Messages request.

use cachecar_core::ApiError;
use cachecar_core::json::Node;

use super::{ENDPOINT, Messages};
use crate::call_id::CallId;
use crate::doc::{Doc, object};
use crate::prompt::{Function, NO_EQUIVALENT, Obstacle, ToolChoice};
use crate::translate::{self, Media, Script, described, join, refuse};
use crate::{Block, Content, Endpoint, Notes, Writer};

/// The API requires a limit. Every current model allows this one.
const DEFAULT_MAX_TOKENS: u64 = 8192;

impl Writer for Messages {
    fn title(&self) -> &'static str {
        "Anthropic"
    }

    fn endpoint(&self, _: bool) -> Endpoint {
        ENDPOINT
    }

    fn address(&self, _: &str, _: bool) -> Result<(String, Option<&'static str>), ApiError> {
        Ok((ENDPOINT.path.into(), None))
    }

    /// Later versions refuse `temperature` and `top_p`.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn keeps_marks(&self, _: bool) -> bool {
        true
    }

    fn write<'a>(&self, script: Script<'a>, notes: &mut Notes) -> Result<Doc<'a>, Obstacle<'a>> {
        script.leave_out_sampling(notes)?;
        let settings = &script.settings;
        let schema = script.schema()?.map(|(about, it)| described(about, it));
        let format = schema
            .transpose()?
            .map(|it| object! {"type": "json_schema", "schema": it});
        let options = object! {
            "model": script.model,
            "max_tokens": settings.limit().map_or(DEFAULT_MAX_TOKENS.into(), Doc::from),
            "stream": script.streams.then_some(true),
            "temperature": script.temperature_to_one()?,
            "top_p": settings.top_p,
            "stop_sequences": script.stop(),
            "tool_choice": tool_choice(&script),
            "output_config": object! {"effort": script.effort_from_low()?, "format": format}.unless_empty(),
            "metadata": object! {"user_id": settings.user}.unless_empty(),
            "cache_control": settings.mark,
        };
        let turns = join(script.turns, |one, next| one.side() == next.side()).into_iter();
        let messages =
            turns.map(|it| Ok(object! {"role": it.role.side(), "content": blocks(it.blocks)?}));
        Ok(options
            .with(
                "tools",
                Doc::list(script.tools.into_iter().map(tool)).unless_empty(),
            )
            .with("system", blocks(script.system)?.unless_empty())
            .with("messages", Doc::List(messages.collect::<Result<_, _>>()?)))
    }
}

fn blocks(blocks: Vec<Block<'_>>) -> Result<Doc<'_>, Obstacle<'_>> {
    let blocks = blocks.into_iter().map(block);
    blocks.collect::<Result<_, _>>().map(Doc::List)
}

fn block(block: Block<'_>) -> Result<Doc<'_>, Obstacle<'_>> {
    let doc = match block.content {
        Content::Text(text) => object! {"type": "text", "text": text},
        Content::Media { url } => match Media::of(url)? {
            Media::Remote => {
                object! {"type": "image", "source": object! {"type": "url", "url": url}}
            }
            Media::Inline { mime, base64 } => object! {
                "type": if mime.starts_with("image/") { "image" } else { "document" },
                "source": object! {"type": "base64", "media_type": mime, "data": base64},
            },
        },
        Content::Call {
            id,
            name,
            arguments,
            ..
        } => object! {
            "type": "tool_use",
            "id": CallId::read(id, None).plain,
            "name": name,
            "input": translate::arguments(arguments)?,
        },
        Content::Result { id, blocks: inner } => object! {
            "type": "tool_result",
            "tool_use_id": CallId::read(id, None).plain,
            "content": blocks(inner)?.unless_empty(),
        },
        Content::Thinking | Content::Other => return refuse(block.node, "type", NO_EQUIVALENT),
    };
    Ok(doc.with("cache_control", block.mark))
}

fn tool<'a>((function, mark): (Function<'a>, Option<Node<'a>>)) -> Doc<'a> {
    object! {
        "name": function.name,
        "description": function.description,
        "input_schema": function.parameters(),
        "strict": function.is_strict.then_some(true),
        "cache_control": mark,
    }
}

fn tool_choice<'a>(script: &Script<'a>) -> Doc<'a> {
    let is_single = script.single_call().is_some();
    let choice = match script.tool_choice {
        None if !is_single => return Doc::Absent,
        Some(ToolChoice::Auto | ToolChoice::None) if script.tools.is_empty() => return Doc::Absent,
        None | Some(ToolChoice::Auto) => object! {"type": "auto"},
        Some(ToolChoice::None) => object! {"type": "none"},
        Some(ToolChoice::Required) => object! {"type": "any"},
        Some(ToolChoice::Named(name)) => object! {"type": "tool", "name": name},
    };
    choice.with("disable_parallel_tool_use", is_single.then_some(true))
}
