//! A chat request as a Gemini `generateContent` request.

mod answer;

use std::collections::HashMap;

use cachecar_core::json::Node;

pub use answer::pieces;

use super::chat::{
    Block, Chat, Content, Format, NO_EQUIVALENT, Role, ToolChoice, Turn, described, join,
};
use super::doc::{Doc, object};
use super::{Refusal, refuse};

pub const FIELDS: &[&str] = &[
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "cached_content",
];
/// Gemini 3 refuses a call with no signature. Google names this one for another model's calls.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
/// Starts the ids that Gemini did not make: OpenAI's, and this gateway's own.
const FOREIGN_ID: &str = "call_";

/// Google writes a model's name both with and without its collection.
pub fn model_name(model: &str) -> &str {
    model.strip_prefix("models/").unwrap_or(model)
}

pub fn request<'a>(chat: Chat<'a>, model: &str) -> Result<Doc<'a>, Refusal> {
    if chat.wants_one_call_at_most() {
        return refuse("parallel_tool_calls", NO_EQUIVALENT);
    }
    let is_early = ["gemini-1", "gemini-2"]
        .iter()
        .any(|it| model_name(model).starts_with(it));
    let config = generation_config(&chat, is_early)?;
    let tool_config = tool_config(&chat);
    let functions = chat.tools.into_iter().map(|tool| {
        object! {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
    });
    let functions = object! {"functionDeclarations": Doc::list(functions).unless_empty()};
    let mut writer = Writer {
        wants_signatures: !is_early,
        calls: HashMap::new(),
    };
    // The results of parallel calls must come as one turn.
    let turns = join(chat.turns, |one, next| one == next && one != Role::User);
    let contents = turns.into_iter().map(|turn| writer.turn(turn));
    Ok(object! {
        "contents": Doc::List(contents.collect::<Result<_, _>>()?),
        "systemInstruction": object! {"parts": writer.parts(chat.system)?.unless_empty()}.unless_empty(),
        "tools": Doc::list([functions.unless_empty()]).unless_empty(),
        "toolConfig": tool_config,
        "generationConfig": config.unless_empty(),
        "cachedContent": chat.fields.get("cached_content"),
    })
}

struct Writer<'a> {
    wants_signatures: bool,
    /// By id: each call's place in its turn, and its function. A result must name that.
    calls: HashMap<String, (usize, Node<'a>)>,
}

impl<'a> Writer<'a> {
    fn turn(&mut self, mut turn: Turn<'a>) -> Result<Doc<'a>, Refusal> {
        // Without ids, results pair with calls by their order.
        turn.blocks.sort_by_key(|block| match &block.content {
            Content::Result { id, .. } => self.calls.get(&id.plain).map(|call| call.0),
            _ => None,
        });
        let role = if turn.role == Role::Assistant {
            "model"
        } else {
            "user"
        };
        Ok(object! {"role": role, "parts": self.parts(turn.blocks)?})
    }

    fn parts(&mut self, blocks: Vec<Block<'a>>) -> Result<Doc<'a>, Refusal> {
        let mut calls = 0;
        let own = |id: String| (!id.starts_with(FOREIGN_ID)).then_some(id);
        let parts = blocks.into_iter().map(|block| {
            Ok(match block.content {
                Content::Text(text) => object! {"text": text},
                Content::Media(media) => {
                    object! {"inlineData": object! {"mimeType": media.mime, "data": media.base64}}
                }
                Content::Link { url, at } => match image_type(url) {
                    Some(mime) => object! {"fileData": object! {"mimeType": mime, "fileUri": url}},
                    None => return refuse(at, "its path must end in .png, .jpg or .webp there"),
                },
                Content::Call { id, name, arguments } => {
                    self.calls.insert(id.plain.clone(), (calls, name));
                    // Of parallel calls, only the first is signed.
                    let stand_in = (self.wants_signatures && calls == 0).then_some(FOREIGN_SIGNATURE);
                    calls += 1;
                    object! {
                        "functionCall": object! {"id": own(id.plain), "name": name, "args": arguments},
                        "thoughtSignature": id.signature.map_or(stand_in.into(), Doc::from),
                    }
                }
                Content::Result { id, blocks, at } => {
                    let Some(&(_, name)) = self.calls.get(&id.plain) else {
                        return refuse(at, "no earlier tool call has this id");
                    };
                    let response = object! {"output": output(blocks)};
                    let result = object! {"id": own(id.plain), "name": name, "response": response};
                    object! {"functionResponse": result}
                }
            })
        });
        parts.collect::<Result<_, _>>().map(Doc::List)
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

fn generation_config<'a>(chat: &Chat<'a>, is_early: bool) -> Result<Doc<'a>, Refusal> {
    let field = |name| chat.fields.get(name);
    // Some models refuse any penalty, even one of zero.
    let penalty = |name| field(name).filter(|it| it.as_f64() != Some(0.0));
    let (is_json, schema) = match chat.format {
        Format::Text => (false, None),
        Format::AnyJson => (true, None),
        Format::Schema { about, schema } => (true, Some(described(about, schema)?)),
    };
    let effort = field("reasoning_effort").map(|effort| thinking(effort, is_early));
    Ok(object! {
        "maxOutputTokens": chat.max_tokens(),
        "temperature": field("temperature"),
        "topP": field("top_p"),
        "seed": field("seed"),
        "frequencyPenalty": penalty("frequency_penalty"),
        "presencePenalty": penalty("presence_penalty"),
        "stopSequences": chat.stop(),
        "responseMimeType": is_json.then_some("application/json"),
        "responseJsonSchema": schema,
        "thinkingConfig": effort.transpose()?,
    })
}

/// Before Gemini 3, effort is a budget of tokens.
fn thinking(effort: Node<'_>, is_early: bool) -> Result<Doc<'static>, Refusal> {
    let (level, budget) = match effort.as_str().as_deref() {
        Some("none") => return Ok(object! {"thinkingBudget": 0}),
        Some("minimal") => ("MINIMAL", 1024),
        Some("low") => ("LOW", 1024),
        Some("medium") => ("MEDIUM", 8192),
        Some("high") => ("HIGH", 24_576),
        Some("xhigh") if !is_early => ("XHIGH", 0),
        _ => return refuse("reasoning_effort", NO_EQUIVALENT),
    };
    Ok(match is_early {
        true => object! {"thinkingBudget": budget},
        false => object! {"thinkingLevel": level},
    })
}

fn tool_config<'a>(chat: &Chat<'a>) -> Doc<'a> {
    let is_strict = chat.tools.iter().any(|tool| tool.is_strict);
    let config = match chat.tool_choice {
        None | Some(ToolChoice::Auto) if is_strict => object! {"mode": "VALIDATED"},
        None | Some(ToolChoice::Auto) => return Doc::Absent,
        Some(ToolChoice::None) if chat.tools.is_empty() => return Doc::Absent,
        Some(ToolChoice::None) => object! {"mode": "NONE"},
        Some(ToolChoice::Required) => object! {"mode": "ANY"},
        Some(ToolChoice::Named(name)) => {
            object! {"mode": "ANY", "allowedFunctionNames": Doc::list([name.into()])}
        }
    };
    object! {"functionCallingConfig": config}
}
