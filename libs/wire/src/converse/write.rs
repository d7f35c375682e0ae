//! Another dialect's request as a Converse request.

use cachecar_core::ApiError;
use cachecar_core::json::Node;

use super::{Converse, ENDPOINT, STREAM};
use crate::call_id::CallId;
use crate::doc::{Doc, object};
use crate::prompt::{NO_EQUIVALENT, Obstacle, ToolChoice};
use crate::translate::{self, Media, Script, join, refuse};
use crate::{Block, Content, Endpoint, Notes, Turn, Writer};

impl Writer for Converse {
    fn title(&self) -> &'static str {
        "Bedrock"
    }

    fn endpoint(&self, streams: bool) -> Endpoint {
        if streams { STREAM } else { ENDPOINT }
    }

    fn address(
        &self,
        model: &str,
        streams: bool,
    ) -> Result<(String, Option<&'static str>), ApiError> {
        let route = self.endpoint(streams).path;
        Ok((route.replace("{model}", &Endpoint::segment(model)?), None))
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Bedrock refuses a cache point for a model that has no cache.
    fn keeps_marks(&self, has_cache: bool) -> bool {
        has_cache
    }

    fn write<'a>(
        &self,
        mut script: Script<'a>,
        notes: &mut Notes,
    ) -> Result<Doc<'a>, Obstacle<'a>> {
        if let Some(setting) = script.single_call() {
            return refuse(setting, "", NO_EQUIVALENT);
        }
        script.leave_out_sampling(notes)?;
        notes.leave_out(script.settings.user);
        let inference = object! {
            "maxTokens": script.settings.limit(),
            "temperature": script.temperature_to_one()?,
            "topP": script.settings.top_p,
            "stopSequences": script.stop(),
        };
        let output = object! {"textFormat": script.schema()?.map(format), "effort": script.effort_from_low()?};
        let tools = tool_config(&script)?;

        let last_block = script
            .turns
            .last_mut()
            .and_then(|turn| turn.blocks.last_mut());
        if let Some(block) = last_block {
            block.mark = block.mark.or(script.settings.mark);
        }
        // Converse wants the two sides to alternate.
        let turns = join(script.turns, |one, next| one.side() == next.side());

        let mut blocks = Blocks::default();
        let messages = turns.into_iter().map(|turn| {
            Ok(object! {"role": turn.role.side(), "content": blocks.write(turn.blocks)?})
        });
        Ok(object! {
            "messages": Doc::List(messages.collect::<Result<_, _>>()?),
            "system": blocks.write(script.system)?.unless_empty(),
            "inferenceConfig": inference.unless_empty(),
            "toolConfig": tools,
            "outputConfig": output.unless_empty(),
        })
    }
}

#[derive(Default)]
struct Blocks {
    /// Each document needs a name of its own.
    documents: u64,
}

impl Blocks {
    fn write<'a>(&mut self, blocks: Vec<Block<'a>>) -> Result<Doc<'a>, Obstacle<'a>> {
        let mut written = Vec::new();
        for Block {
            node,
            content,
            mark,
        } in blocks
        {
            written.extend([self.content(node, content)?, cache_point(mark)]);
        }
        Ok(Doc::List(written))
    }

    fn content<'a>(
        &mut self,
        node: Node<'a>,
        content: Content<'a>,
    ) -> Result<Doc<'a>, Obstacle<'a>> {
        let plain = |id| CallId::read(id, None).plain;
        Ok(match content {
            Content::Text(text) => object! {"text": text},
            Content::Media { url } => self.media(url)?,
            Content::Call {
                id,
                name,
                arguments,
                ..
            } => {
                let input = translate::arguments(arguments)?;
                object! {"toolUse": object! {"toolUseId": plain(id), "name": name, "input": input}}
            }
            Content::Result { id, blocks } => object! {
                "toolResult": object! {"toolUseId": plain(id), "content": self.write(blocks)?},
            },
            Content::Thinking | Content::Other => return refuse(node, "type", NO_EQUIVALENT),
        })
    }

    fn media<'a>(&mut self, url: Node<'a>) -> Result<Doc<'a>, Obstacle<'a>> {
        let Media::Inline { mime, base64 } = Media::of(url)? else {
            return refuse(url, "", "an image must be a data URL there");
        };
        let block =
            object! {"format": mime.rsplit('/').next(), "source": object! {"bytes": base64}};
        if mime.starts_with("image/") {
            return Ok(object! {"image": block});
        }
        self.documents += 1;
        Ok(object! {"document": block.with("name", format!("document {}", self.documents))})
    }
}

fn cache_point(mark: Option<Node<'_>>) -> Doc<'_> {
    let point = mark.map(|mark| object! {"type": "default", "ttl": mark.get("ttl")});
    object! {"cachePoint": point}.unless_empty()
}

fn format<'a>((about, schema): (Node<'a>, Node<'a>)) -> Doc<'a> {
    let definition = object! {
        "schema": String::from_utf8_lossy(schema.raw()),
        "name": about.get("name"),
        "description": about.get("description"),
    };
    object! {"type": "json_schema", "structure": object! {"jsonSchema": definition}}
}

fn tool_config<'a>(script: &Script<'a>) -> Result<Doc<'a>, Obstacle<'a>> {
    // Converse has no way to show past calls without offering the tools again.
    let has_history = script.turns.iter().any(Turn::has_tool_result);
    let choice = match script.tool_choice {
        Some(ToolChoice::None) if has_history => {
            return refuse(
                script.fields,
                "tool_choice",
                "`none` can't follow tool calls there",
            );
        }
        Some(ToolChoice::None) => return Ok(Doc::Absent),
        None | Some(ToolChoice::Auto) if script.tools.is_empty() && !has_history => {
            return Ok(Doc::Absent);
        }
        _ if script.tools.is_empty() => {
            return refuse(script.fields, "tools", "this request needs its tools there");
        }
        None | Some(ToolChoice::Auto) => Doc::Absent,
        Some(ToolChoice::Required) => object! {"any": object! {}},
        Some(ToolChoice::Named(name)) => object! {"tool": object! {"name": name}},
    };
    let tools = script.tools.iter().flat_map(|(function, mark)| {
        let spec = object! {
            "name": function.name,
            "description": function.description,
            "inputSchema": object! {"json": function.parameters()},
            "strict": function.is_strict.then_some(true),
        };
        [object! {"toolSpec": spec}, cache_point(*mark)]
    });
    Ok(object! {"tools": Doc::list(tools), "toolChoice": choice})
}
