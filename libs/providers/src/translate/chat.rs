//! Reads a chat request strictly: each field is understood, reported as ignored, or refused.

mod messages;

use std::collections::BTreeSet;

use cachecar_core::json::{Kind, Node};

pub use messages::{Block, Content, Media, Role, Turn, join};

use super::doc::{Doc, object};
use super::{Refusal, refuse};

pub struct Chat<'a> {
    /// The request itself, for the fields that need no reshaping.
    pub fields: Node<'a>,
    /// The text of every system and developer message.
    pub system: Vec<Block<'a>>,
    /// One for each other message.
    pub turns: Vec<Turn<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub tool_choice: Option<ToolChoice<'a>>,
    pub format: Format<'a>,
    /// The top-level `cache_control`.
    pub mark: Option<Node<'a>>,
}

pub struct Tool<'a> {
    pub name: Node<'a>,
    pub description: Option<Node<'a>>,
    pub schema: Doc<'a>,
    pub is_strict: bool,
    pub mark: Option<Node<'a>>,
}

#[derive(Clone, Copy)]
pub enum ToolChoice<'a> {
    Auto,
    None,
    Required,
    Named(Node<'a>),
}

pub enum Format<'a> {
    Text,
    AnyJson,
    /// The `json_schema` object, and the schema in it.
    Schema {
        about: Node<'a>,
        schema: Node<'a>,
    },
}

/// What every dialect translates.
const COMMON: &[&str] = &[
    "model",
    "messages",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "stop",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "reasoning_effort",
];

/// Values that ask for nothing, so the field is as good as absent.
const NEUTRAL: &[(&str, &str)] = &[
    ("n", "1"),
    ("logprobs", "false"),
    ("top_logprobs", "0"),
    ("frequency_penalty", "0"),
    ("frequency_penalty", "0.0"),
    ("presence_penalty", "0"),
    ("presence_penalty", "0.0"),
    ("store", "false"),
    ("modalities", r#"["text"]"#),
    ("service_tier", r#""auto""#),
    ("service_tier", r#""default""#),
    ("verbosity", r#""medium""#),
    ("detail", r#""auto""#),
];

/// Fields for a provider's own cache or records. Refusing them would defeat failover.
const HINTS: &[&str] = &[
    "cache_control",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "prompt_cache_breakpoint",
    "user",
    "safety_identifier",
    "metadata",
    "detail",
    "reasoning_content",
];

pub const NO_EQUIVALENT: &str = "it has no equivalent there";

pub struct Reader {
    keeps_marks: bool,
    pub ignored: BTreeSet<&'static str>,
}

impl Reader {
    pub fn new(keeps_marks: bool) -> Self {
        Self {
            keeps_marks,
            ignored: BTreeSet::new(),
        }
    }

    /// `more` names the top-level fields that only this dialect translates.
    pub fn read<'a>(&mut self, fields: Node<'a>, more: &[&str]) -> Result<Chat<'a>, Refusal> {
        let mark = self.check(fields, "", &[COMMON, more].concat())?;
        let (system, turns) = self.messages(fields)?;
        let tools = items(fields, "", "tools")?.map(|(at, tool)| self.tool(tool, &at));
        Ok(Chat {
            fields,
            system,
            turns,
            tools: tools.collect::<Result<_, _>>()?,
            tool_choice: fields.get("tool_choice").map(tool_choice).transpose()?,
            format: fields
                .get("response_format")
                .map_or(Ok(Format::Text), format)?,
            mark,
        })
    }

    /// Accounts for each member of an object that is not `known`. Returns its cache mark.
    fn check<'a>(
        &mut self,
        object: Node<'a>,
        at: &str,
        known: &[&str],
    ) -> Result<Option<Node<'a>>, Refusal> {
        if object.kind() != Kind::Object {
            return refuse(at, "it must be an object");
        }
        let mut mark = None;
        for (name, value) in object.members() {
            let name = name.as_str().unwrap_or_default();
            let is_neutral =
                |&(field, raw): &(&str, &str)| field == name && value.raw() == raw.as_bytes();
            if known.contains(&&*name) || is_unset(&name, value) || NEUTRAL.iter().any(is_neutral) {
                continue;
            }
            match HINTS.iter().find(|hint| **hint == name) {
                Some(&"cache_control") if self.keeps_marks => mark = Some(value),
                Some(hint) => drop(self.ignored.insert(hint)),
                None => return refuse(path(at, &name), NO_EQUIVALENT),
            }
        }
        Ok(mark)
    }

    fn tool<'a>(&mut self, tool: Node<'a>, at: &str) -> Result<Tool<'a>, Refusal> {
        let function = function_of(tool, at)?;
        let mark = self.check(tool, at, &["type", "function"])?;
        let at = path(at, "function");
        let known = ["name", "description", "parameters", "strict"];
        let inner_mark = self.check(function, &at, &known)?;
        let no_parameters = || object! {"type": "object", "properties": object! {}};
        let schema = function.get("parameters").filter(|it| it.raw() != b"{}");
        Ok(Tool {
            name: string(function, &at, "name")?,
            description: function.get("description").filter(|text| !text.is("")),
            schema: schema.map_or_else(no_parameters, Doc::from),
            is_strict: function.get("strict").and_then(Node::as_bool) == Some(true),
            mark: mark.or(inner_mark),
        })
    }
}

impl<'a> Chat<'a> {
    pub fn max_tokens(&self) -> Option<Node<'a>> {
        let newer = self.fields.get("max_completion_tokens");
        newer.or(self.fields.get("max_tokens"))
    }

    pub fn stop(&self) -> Doc<'a> {
        match self.fields.get("stop") {
            Some(text) if text.kind() == Kind::String => Doc::list([text.into()]),
            list => list.into(),
        }
    }

    /// For an API whose scale ends at 1, where OpenAI's goes on to 2.
    pub fn temperature_to_one(&self) -> Result<Option<Node<'a>>, Refusal> {
        let temperature = self.fields.get("temperature");
        match temperature.and_then(Node::as_f64) {
            Some(value) if value > 1.0 => refuse("temperature", "it must be at most 1 there"),
            _ => Ok(temperature),
        }
    }

    /// For an API whose scale of effort starts at `low`.
    pub fn effort_from_low(&self) -> Result<Option<Node<'a>>, Refusal> {
        match self.fields.get("reasoning_effort") {
            Some(effort) if effort.is("none") || effort.is("minimal") => {
                refuse("reasoning_effort", "it must be at least `low` there")
            }
            effort => Ok(effort),
        }
    }

    pub fn wants_one_call_at_most(&self) -> bool {
        let parallel = self
            .fields
            .get("parallel_tool_calls")
            .and_then(Node::as_bool);
        let may_call =
            !self.tools.is_empty() && !matches!(self.tool_choice, Some(ToolChoice::None));
        may_call && parallel == Some(false)
    }
}

/// An empty `web_search_options` turns the search on; any other empty value asks for nothing.
fn is_unset(name: &str, value: Node<'_>) -> bool {
    match value.raw() {
        b"{}" => name != "web_search_options",
        raw => matches!(raw, b"null" | b"[]" | b"\"\""),
    }
}

fn tool_choice(choice: Node<'_>) -> Result<ToolChoice<'_>, Refusal> {
    Ok(match choice.as_str().as_deref() {
        Some("auto") => ToolChoice::Auto,
        Some("none") => ToolChoice::None,
        Some("required") => ToolChoice::Required,
        Some(_) => return refuse("tool_choice", NO_EQUIVALENT),
        None => {
            let function = function_of(choice, "tool_choice")?;
            ToolChoice::Named(string(function, "tool_choice.function", "name")?)
        }
    })
}

/// A schema with the description that chat keeps beside it, for an API that has no such place.
pub fn described<'a>(about: Node<'a>, schema: Node<'a>) -> Result<Doc<'a>, Refusal> {
    let Some(description) = about.get("description").filter(|text| !text.is("")) else {
        return Ok(schema.into());
    };
    match schema.members().find(|(name, _)| name.is("description")) {
        Some((_, own)) if own.raw() == description.raw() => Ok(schema.into()),
        None if schema.members().next().is_some() => {
            let parts = [
                br#"{"description":"#,
                description.raw(),
                b",",
                &schema.raw()[1..],
            ];
            Ok(Doc::Raw(parts.concat().into()))
        }
        _ => refuse(
            "response_format.json_schema.description",
            "it must be inside the schema there",
        ),
    }
}

fn format(format: Node<'_>) -> Result<Format<'_>, Refusal> {
    let about = format.get("json_schema");
    match (
        format.text("type").as_deref(),
        about,
        about.and_then(|it| it.get("schema")),
    ) {
        (Some("text"), ..) => Ok(Format::Text),
        (Some("json_object"), ..) => Ok(Format::AnyJson),
        (Some("json_schema"), Some(about), Some(schema)) => Ok(Format::Schema { about, schema }),
        (Some("json_schema"), ..) => refuse("response_format.json_schema.schema", "it is missing"),
        _ => refuse("response_format.type", NO_EQUIVALENT),
    }
}

/// The `function` of a tool, a tool call or a tool choice.
fn function_of<'a>(holder: Node<'a>, at: &str) -> Result<Node<'a>, Refusal> {
    match (holder.text("type").as_deref(), holder.get("function")) {
        (None | Some("function"), Some(function)) => Ok(function),
        (None | Some("function"), None) => refuse(path(at, "function"), "it is missing"),
        _ => refuse(path(at, "type"), "only functions can be"),
    }
}

fn string<'a>(object: Node<'a>, at: &str, name: &str) -> Result<Node<'a>, Refusal> {
    match object.get(name) {
        Some(text) if text.kind() == Kind::String => Ok(text),
        _ => refuse(path(at, name), "it must be a string"),
    }
}

/// The items of an optional array, each with its path.
fn items<'a>(
    object: Node<'a>,
    at: &str,
    name: &str,
) -> Result<impl Iterator<Item = (String, Node<'a>)> + use<'a>, Refusal> {
    let at = path(at, name);
    if object.get(name).is_some_and(|it| it.kind() != Kind::Array) {
        return refuse(at, "it must be an array");
    }
    let items = object.list(name).enumerate();
    Ok(items.map(move |(index, item)| (format!("{at}[{index}]"), item)))
}

fn path(at: &str, name: &str) -> String {
    let dot = if at.is_empty() { "" } else { "." };
    [at, dot, name].concat()
}
