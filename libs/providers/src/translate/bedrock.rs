//! A chat request as a Bedrock Converse request.

mod answer;

use cachecar_core::json::Node;

pub use answer::{Decoder, event, whole};

use super::chat::{Block, Chat, Content, Format, Media, NO_EQUIVALENT, Role, ToolChoice, join};
use super::doc::{Doc, object};
use super::{Notes, Refusal, refuse};

pub const FIELDS: &[&str] = &[];

pub fn request<'a>(mut chat: Chat<'a>, notes: &mut Notes) -> Result<Doc<'a>, Refusal> {
    if chat.wants_one_call_at_most() {
        return refuse("parallel_tool_calls", NO_EQUIVALENT);
    }
    let inference = object! {
        "maxTokens": chat.max_tokens(),
        "temperature": chat.temperature_to_one()?,
        "topP": chat.fields.get("top_p"),
        "stopSequences": chat.stop(),
    };
    let output = object! {"textFormat": format(&chat.format)?, "effort": chat.effort_from_low()?};
    let tools = tool_config(&chat)?;

    let last_block = chat
        .turns
        .last_mut()
        .and_then(|turn| turn.blocks.last_mut());
    if let Some(block) = last_block {
        block.mark = block.mark.or(chat.mark);
    }
    let last_message = chat.turns.last().filter(|turn| turn.role == Role::User);
    let last_size = last_message.map(|turn| turn.blocks.len());
    // Converse wants the two sides to alternate.
    let turns = join(chat.turns, |one, next| one.side() == next.side());
    let start = turns
        .last()
        .zip(last_size)
        .map(|(turn, size)| turn.blocks.len() - size);
    notes.last_message_at = start.filter(|&start| start > 0);

    let mut writer = Writer::default();
    let messages = turns
        .into_iter()
        .map(|turn| Ok(object! {"role": turn.role.side(), "content": writer.blocks(turn.blocks)?}));
    Ok(object! {
        "messages": Doc::List(messages.collect::<Result<_, _>>()?),
        "system": writer.blocks(chat.system)?.unless_empty(),
        "inferenceConfig": inference.unless_empty(),
        "toolConfig": tools,
        "outputConfig": output.unless_empty(),
    })
}

#[derive(Default)]
struct Writer {
    /// Each document needs a name of its own.
    documents: u64,
}

impl Writer {
    fn blocks<'a>(&mut self, blocks: Vec<Block<'a>>) -> Result<Doc<'a>, Refusal> {
        let mut written = Vec::new();
        for Block { content, mark } in blocks {
            written.extend([self.content(content)?, cache_point(mark)]);
        }
        Ok(Doc::List(written))
    }

    fn content<'a>(&mut self, content: Content<'a>) -> Result<Doc<'a>, Refusal> {
        Ok(match content {
            Content::Text(text) => object! {"text": text},
            Content::Media(media) => self.media(media),
            Content::Link { at, .. } => return refuse(at, "an image must be a data URL there"),
            Content::Call {
                id,
                name,
                arguments,
            } => object! {
                "toolUse": object! {"toolUseId": id.plain, "name": name, "input": arguments},
            },
            Content::Result { id, blocks, .. } => object! {
                "toolResult": object! {"toolUseId": id.plain, "content": self.blocks(blocks)?},
            },
        })
    }

    fn media<'a>(&mut self, media: Media<'a>) -> Doc<'a> {
        let (is_image, format) = (media.is_image(), media.mime.rsplit('/').next());
        let block = object! {"format": format, "source": object! {"bytes": media.base64}};
        if is_image {
            return object! {"image": block};
        }
        self.documents += 1;
        object! {"document": block.with("name", format!("document {}", self.documents))}
    }
}

fn cache_point(mark: Option<Node<'_>>) -> Doc<'_> {
    let point = mark.map(|mark| object! {"type": "default", "ttl": mark.get("ttl")});
    object! {"cachePoint": point}.unless_empty()
}

fn format<'a>(format: &Format<'a>) -> Result<Doc<'a>, Refusal> {
    match *format {
        Format::Text => Ok(Doc::Absent),
        Format::AnyJson => refuse("response_format", "JSON output needs a schema there"),
        Format::Schema { about, schema } => {
            let definition = object! {
                "schema": String::from_utf8_lossy(schema.raw()),
                "name": about.get("name"),
                "description": about.get("description"),
            };
            Ok(object! {"type": "json_schema", "structure": object! {"jsonSchema": definition}})
        }
    }
}

fn tool_config<'a>(chat: &Chat<'a>) -> Result<Doc<'a>, Refusal> {
    // Converse has no way to show past calls without offering the tools again.
    let has_history = chat.turns.iter().any(|turn| turn.role == Role::Tool);
    let choice = match chat.tool_choice {
        Some(ToolChoice::None) if has_history => {
            return refuse("tool_choice", "`none` can't follow tool calls there");
        }
        Some(ToolChoice::None) => return Ok(Doc::Absent),
        None | Some(ToolChoice::Auto) if chat.tools.is_empty() && !has_history => {
            return Ok(Doc::Absent);
        }
        _ if chat.tools.is_empty() => return refuse("tools", "this request needs its tools there"),
        None | Some(ToolChoice::Auto) => Doc::Absent,
        Some(ToolChoice::Required) => object! {"any": object! {}},
        Some(ToolChoice::Named(name)) => object! {"tool": object! {"name": name}},
    };
    let tools = chat.tools.iter().flat_map(|tool| {
        let spec = object! {
            "name": tool.name,
            "description": tool.description,
            "inputSchema": object! {"json": tool.schema.clone()},
            "strict": tool.is_strict.then_some(true),
        };
        [object! {"toolSpec": spec}, cache_point(tool.mark)]
    });
    Ok(object! {"tools": Doc::list(tools), "toolChoice": choice})
}
