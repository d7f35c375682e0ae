//! Another dialect's request as a Gemini request.

use std::collections::HashMap;

use cachecar_core::ApiError;
use cachecar_core::json::Node;

use super::{ENDPOINT, Gemini, STREAM, model_name};
use crate::call_id::CallId;
use crate::doc::{Doc, object};
use crate::prompt::{NO_EQUIVALENT, Obstacle, ToolChoice};
use crate::translate::{self, Media, Script, described, join, refuse};
use crate::{Block, Content, Endpoint, Format, Notes, Role, Turn, Writer};

/// Gemini 3 refuses a call with no signature. Google names this one for another model's calls.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
/// Starts the ids that Gemini did not make: OpenAI's, and this gateway's own.
const FOREIGN_ID: &str = "call_";

impl Writer for Gemini {
    fn title(&self) -> &'static str {
        "Gemini"
    }

    fn endpoint(&self, streams: bool) -> Endpoint {
        if streams { STREAM } else { ENDPOINT }
    }

    fn address(
        &self,
        model: &str,
        streams: bool,
    ) -> Result<(String, Option<&'static str>), ApiError> {
        let (route, model) = (
            self.endpoint(streams).path,
            Endpoint::segment(model_name(model))?,
        );
        Ok((
            route.replace("{model}", &model),
            streams.then_some("alt=sse"),
        ))
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn keeps_marks(&self, _: bool) -> bool {
        false
    }

    fn write<'a>(&self, script: Script<'a>, notes: &mut Notes) -> Result<Doc<'a>, Obstacle<'a>> {
        if let Some(setting) = script.single_call() {
            return refuse(setting, "", NO_EQUIVALENT);
        }
        notes.leave_out(script.settings.user);
        let mut early = ["gemini-1", "gemini-2"].iter();
        let is_early = early.any(|it| model_name(script.model).starts_with(it));
        let config = generation_config(&script, is_early)?;
        let tool_config = tool_config(&script);
        let functions = script.tools.iter().map(|(it, _)| {
            object! {"name": it.name, "description": it.description, "parametersJsonSchema": it.parameters()}
        });
        let functions = object! {"functionDeclarations": Doc::list(functions).unless_empty()};
        let mut parts = Parts {
            wants_signatures: !is_early,
            calls: HashMap::new(),
        };
        // The results of parallel calls must come as one turn.
        let turns = join(script.turns, |one, next| one == next && one != Role::User);
        let contents = turns.into_iter().map(|turn| parts.turn(turn));
        Ok(object! {
            "contents": Doc::List(contents.collect::<Result<_, _>>()?),
            "systemInstruction": object! {"parts": parts.write(script.system)?.unless_empty()}.unless_empty(),
            "tools": Doc::list([functions.unless_empty()]).unless_empty(),
            "toolConfig": tool_config,
            "generationConfig": config.unless_empty(),
            "cachedContent": script.settings.cached_content,
        })
    }
}

struct Parts<'a> {
    wants_signatures: bool,
    /// By id: each call's place in its turn, and its function. A result must name that.
    calls: HashMap<String, (usize, Node<'a>)>,
}

impl<'a> Parts<'a> {
    fn turn(&mut self, mut turn: Turn<'a>) -> Result<Doc<'a>, Obstacle<'a>> {
        // Without ids, results pair with calls by their order.
        turn.blocks.sort_by_key(|block| match block.content {
            Content::Result { id, .. } => {
                self.calls.get(&CallId::read(id, None).plain).map(|it| it.0)
            }
            _ => None,
        });
        let role = if turn.role == Role::Assistant {
            "model"
        } else {
            "user"
        };
        Ok(object! {"role": role, "parts": self.write(turn.blocks)?})
    }

    fn write(&mut self, blocks: Vec<Block<'a>>) -> Result<Doc<'a>, Obstacle<'a>> {
        let mut calls = 0;
        let own = |id: String| (!id.starts_with(FOREIGN_ID)).then_some(id);
        let parts = blocks.into_iter().map(|block| {
            Ok(match block.content {
                Content::Text(text) => object! {"text": text},
                Content::Media { url } => media(url)?,
                Content::Call { id, name, arguments, signature } => {
                    let (id, args) = (CallId::read(id, signature), translate::arguments(arguments)?);
                    self.calls.insert(id.plain.clone(), (calls, name));
                    // Of parallel calls, only the first is signed.
                    let stand_in = (self.wants_signatures && calls == 0).then_some(FOREIGN_SIGNATURE);
                    calls += 1;
                    object! {
                        "functionCall": object! {"id": own(id.plain), "name": name, "args": args},
                        "thoughtSignature": id.signature.map_or(stand_in.into(), Doc::from),
                    }
                }
                Content::Result { id, blocks } => {
                    let plain = CallId::read(id, None).plain;
                    let Some(&(_, name)) = self.calls.get(&plain) else {
                        return refuse(id, "", "no earlier tool call has this id");
                    };
                    let response = object! {"output": output(blocks)};
                    object! {"functionResponse": object! {"id": own(plain), "name": name, "response": response}}
                }
                Content::Thinking | Content::Other => return refuse(block.node, "type", NO_EQUIVALENT),
            })
        });
        parts.collect::<Result<_, _>>().map(Doc::List)
    }
}

fn media(url: Node<'_>) -> Result<Doc<'_>, Obstacle<'_>> {
    match Media::of(url)? {
        Media::Inline { mime, base64 } => {
            Ok(object! {"inlineData": object! {"mimeType": mime, "data": base64}})
        }
        Media::Remote => match image_type(url) {
            Some(mime) => Ok(object! {"fileData": object! {"mimeType": mime, "fileUri": url}}),
            None => refuse(url, "", "its path must end in .png, .jpg or .webp there"),
        },
    }
}

fn output(blocks: Vec<Block<'_>>) -> Doc<'_> {
    let texts = blocks.into_iter().filter_map(|block| match block.content {
        Content::Text(text) => Some(Doc::from(text)),
        _ => None,
    });
    let mut texts: Vec<_> = texts.collect();
    match texts.len() {
        0 => "".into(),
        1 => texts.remove(0),
        _ => Doc::List(texts),
    }
}

fn image_type(url: Node<'_>) -> Option<&'static str> {
    let url = url.as_str()?.to_ascii_lowercase();
    match url.split(['?', '#']).next()?.rsplit('.').next()? {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

fn generation_config<'a>(script: &Script<'a>, is_early: bool) -> Result<Doc<'a>, Obstacle<'a>> {
    let settings = &script.settings;
    // Some models refuse any penalty, even one of zero.
    let penalty = |it: Option<Node<'a>>| it.filter(|it| it.as_f64() != Some(0.0));
    let schema = match settings.format {
        Format::AnyJson(_) => None,
        _ => script.schema()?.map(|(about, it)| described(about, it)),
    };
    let effort = settings.effort.map(|effort| thinking(effort, is_early));
    Ok(object! {
        "maxOutputTokens": settings.limit(),
        "temperature": settings.temperature,
        "topP": settings.top_p,
        "seed": settings.seed,
        "frequencyPenalty": penalty(settings.frequency_penalty),
        "presencePenalty": penalty(settings.presence_penalty),
        "stopSequences": script.stop(),
        "responseMimeType": settings.wants_json().then_some("application/json"),
        "responseJsonSchema": schema.transpose()?,
        "thinkingConfig": effort.transpose()?,
    })
}

/// Before Gemini 3, effort is a budget of tokens.
fn thinking(effort: Node<'_>, is_early: bool) -> Result<Doc<'_>, Obstacle<'_>> {
    let (level, budget) = match effort.as_str().as_deref() {
        Some("none") => return Ok(object! {"thinkingBudget": 0}),
        Some("minimal") => ("MINIMAL", 1024),
        Some("low") => ("LOW", 1024),
        Some("medium") => ("MEDIUM", 8192),
        Some("high") => ("HIGH", 24_576),
        Some("xhigh") if !is_early => ("XHIGH", 0),
        _ => return refuse(effort, "", NO_EQUIVALENT),
    };
    Ok(match is_early {
        true => object! {"thinkingBudget": budget},
        false => object! {"thinkingLevel": level},
    })
}

fn tool_config<'a>(script: &Script<'a>) -> Doc<'a> {
    let is_strict = script.tools.iter().any(|(it, _)| it.is_strict);
    let config = match script.tool_choice {
        None | Some(ToolChoice::Auto) if is_strict => object! {"mode": "VALIDATED"},
        None | Some(ToolChoice::Auto) => return Doc::Absent,
        Some(ToolChoice::None) if script.tools.is_empty() => return Doc::Absent,
        Some(ToolChoice::None) => object! {"mode": "NONE"},
        Some(ToolChoice::Required) => object! {"mode": "ANY"},
        Some(ToolChoice::Named(name)) => {
            object! {"mode": "ANY", "allowedFunctionNames": Doc::list([name.into()])}
        }
    };
    object! {"functionCallingConfig": config}
}
