//! A request at a provider that speaks another dialect.
//!
//! It is read strictly: each member is understood, reported as left out, or refused.

use std::borrow::Cow;
use std::collections::BTreeSet;

use cachecar_core::ApiError;
use cachecar_core::json::{Json, Kind, Node};

use crate::doc::{Doc, object};
use crate::prompt::{Function, NO_EQUIVALENT, Obstacle, ToolChoice};
use crate::{Block, Content, Endpoint, Format, Prompt, Request, Role, Settings, Turn};

/// A dialect that requests in others can be written in.
pub trait Writer: Sync {
    /// What an error calls the provider's API.
    fn title(&self) -> &'static str;

    fn endpoint(&self, streams: bool) -> Endpoint;

    /// The path, and the query if it needs one.
    fn address(
        &self,
        model: &str,
        streams: bool,
    ) -> Result<(String, Option<&'static str>), ApiError>;

    fn headers(&self) -> &'static [(&'static str, &'static str)];

    /// Whether a caller's cache marks have a place. `has_cache` says if the model has a cache.
    fn keeps_marks(&self, has_cache: bool) -> bool;

    fn write<'a>(&self, script: Script<'a>, notes: &mut Notes) -> Result<Doc<'a>, Obstacle<'a>>;
}

pub struct Translated {
    pub endpoint: Endpoint,
    pub path: String,
    pub query: Option<&'static str>,
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Json,
    pub notes: Notes,
}

#[derive(Default)]
pub struct Notes {
    /// The names of the hints that have no place at this provider.
    pub left_out: BTreeSet<String>,
}

/// A prompt in which every part has a meaning outside its own dialect.
pub struct Script<'a> {
    pub model: &'a str,
    pub streams: bool,
    /// The request itself, for an obstacle to point at.
    pub fields: Node<'a>,
    pub settings: Settings<'a>,
    /// The blocks of every system turn.
    pub system: Vec<Block<'a>>,
    /// The other turns. None is empty.
    pub turns: Vec<Turn<'a>>,
    /// Each with its cache mark.
    pub tools: Vec<(Function<'a>, Option<Node<'a>>)>,
    pub tool_choice: Option<ToolChoice<'a>>,
}

/// Values that ask for nothing, so the member is as good as absent.
const NEUTRAL: &[(&str, &str)] = &[
    ("n", "1"),
    ("logprobs", "false"),
    ("top_logprobs", "0"),
    ("store", "false"),
    ("modalities", r#"["text"]"#),
    ("service_tier", r#""auto""#),
    ("service_tier", r#""default""#),
    ("verbosity", r#""medium""#),
    ("detail", r#""auto""#),
];

/// Members for a provider's own cache or records. Refusing them would defeat failover.
const HINTS: &[&str] = &[
    "cache_control",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
    "prompt_cache_breakpoint",
    "metadata",
    "detail",
    "reasoning_content",
];

/// `has_cache`: whether the model has a prompt cache.
pub fn translate(
    request: &Request,
    writer: &dyn Writer,
    model: &str,
    has_cache: bool,
) -> Result<Translated, ApiError> {
    let (streams, title) = (request.streams(), writer.title());
    let (path, query) = writer.address(model, streams)?;
    let mut notes = Notes::default();
    let keeps_marks = writer.keeps_marks(has_cache);
    let written = Script::new(request, model, keeps_marks, &mut notes)
        .and_then(|script| writer.write(script, &mut notes));
    let doc = written.map_err(|Obstacle { at, member, cause }| {
        let field = [&at.path(), member].join(".");
        let field = format!("{:.200}", field.trim_matches('.'));
        let message = format!("`{field}` can't be translated for {title}: {cause}");
        ApiError {
            code: "untranslatable",
            ..ApiError::invalid(message).with_param(field)
        }
    })?;
    let body = Json::parse(doc.to_bytes(request.body.bytes().len())).map_err(|error| {
        ApiError::invalid(format!("the request is too complex for {title}: {error}"))
    })?;
    Ok(Translated {
        endpoint: writer.endpoint(streams),
        path,
        query,
        headers: writer.headers(),
        body,
        notes,
    })
}

pub fn refuse<'a, T>(
    at: Node<'a>,
    member: &'static str,
    cause: &'static str,
) -> Result<T, Obstacle<'a>> {
    Err(Obstacle { at, member, cause })
}

impl Notes {
    /// Notes a hint that this provider has no place for, unless it asks for nothing.
    pub(crate) fn leave_out(&mut self, hint: Option<Node<'_>>) {
        let hint = hint.filter(|it| !it.is_empty() && it.as_f64() != Some(0.0));
        self.left_out.extend(hint.map(Node::path));
    }

    fn account<'a>(
        &mut self,
        object: Node<'a>,
        known: &[&str],
        keeps_marks: bool,
    ) -> Result<(), Obstacle<'a>> {
        if object.kind() != Kind::Object {
            return refuse(object, "", "it must be an object");
        }
        for (name, value) in object.members() {
            let name = name.as_str().unwrap_or_default();
            // An empty `web_search_options` turns the search on.
            let is_unset =
                value.is_empty() && (name != "web_search_options" || value.kind() == Kind::Null);
            let is_neutral =
                |&(field, raw): &(&str, &str)| field == name && value.raw() == raw.as_bytes();
            let is_kept = known.contains(&&*name) || (keeps_marks && name == "cache_control");
            if is_kept || is_unset || NEUTRAL.iter().any(is_neutral) {
                continue;
            }
            if !HINTS.contains(&&*name) {
                return refuse(value, "", NO_EQUIVALENT);
            }
            self.left_out.insert(name.into());
        }
        Ok(())
    }
}

impl<'a> Script<'a> {
    fn new(
        request: &'a Request,
        model: &'a str,
        keeps_marks: bool,
        notes: &mut Notes,
    ) -> Result<Self, Obstacle<'a>> {
        let fields = request.fields();
        let Some(Prompt {
            mut settings,
            tools,
            turns,
            tool_choice,
            accounts,
            obstacle,
        }) = request.prompt()
        else {
            return refuse(
                fields,
                Request::MODEL,
                "it leads to a provider that only chats",
            );
        };
        for (object, known) in accounts {
            notes.account(object, known, keeps_marks)?;
        }
        obstacle.map_or(Ok(()), Err)?;

        let (mut system, mut kept) = (Vec::new(), Vec::new());
        for mut turn in turns {
            turn.blocks.retain(|block| match block.content {
                // Models often write a bare newline before a tool call, and Claude refuses it back.
                Content::Text(text) if turn.role == Role::Assistant => !is_blank(text),
                Content::Thinking => false,
                _ => true,
            });
            turn.blocks
                .iter_mut()
                .for_each(|it| it.mark = it.mark.filter(|_| keeps_marks));
            match turn.role {
                Role::System => system.extend(turn.blocks),
                _ if turn.blocks.is_empty() => {}
                _ => kept.push(turn),
            }
        }
        if kept.is_empty() {
            return refuse(
                fields,
                "messages",
                "it needs more than system messages there",
            );
        }
        let tools = tools.into_iter().map(|tool| match tool.function {
            Some(function) => Ok((function, tool.mark.filter(|_| keeps_marks))),
            None => refuse(tool.node, "type", "only functions can be"),
        });
        settings.mark = settings.mark.filter(|_| keeps_marks);
        Ok(Self {
            model,
            streams: request.streams(),
            fields,
            settings,
            system,
            turns: kept,
            tools: tools.collect::<Result<_, _>>()?,
            tool_choice,
        })
    }

    pub fn stop(&self) -> Doc<'a> {
        match self.settings.stop {
            Some(text) if text.kind() == Kind::String => Doc::list([text.into()]),
            list => list.into(),
        }
    }

    /// For an API whose scale ends at 1, where OpenAI's goes on to 2.
    pub fn temperature_to_one(&self) -> Result<Option<Node<'a>>, Obstacle<'a>> {
        match self.settings.temperature {
            Some(it) if it.as_f64() > Some(1.0) => refuse(it, "", "it must be at most 1 there"),
            temperature => Ok(temperature),
        }
    }

    /// For an API whose scale of effort starts at `low`.
    pub fn effort_from_low(&self) -> Result<Option<Node<'a>>, Obstacle<'a>> {
        match self.settings.effort {
            Some(effort) if effort.is("none") || effort.is("minimal") => {
                refuse(effort, "", "it must be at least `low` there")
            }
            effort => Ok(effort),
        }
    }

    /// The setting that allows one call at most, if it has any effect.
    pub fn single_call(&self) -> Option<Node<'a>> {
        let may_call =
            !self.tools.is_empty() && !matches!(self.tool_choice, Some(ToolChoice::None));
        (self.settings.parallel_calls).filter(|it| may_call && it.as_bool() == Some(false))
    }

    /// For an API with none of the sampling settings that only Gemini shares with OpenAI.
    pub fn leave_out_sampling(&self, notes: &mut Notes) -> Result<(), Obstacle<'a>> {
        let settings = &self.settings;
        notes.left_out.extend(settings.seed.map(Node::path));
        notes.leave_out(settings.frequency_penalty);
        notes.leave_out(settings.presence_penalty);
        (settings.cached_content).map_or(Ok(()), |it| refuse(it, "", NO_EQUIVALENT))
    }

    /// The schema of the answer, for an API that has no JSON mode without one.
    pub fn schema(&self) -> Result<Option<(Node<'a>, Node<'a>)>, Obstacle<'a>> {
        match self.settings.format {
            Format::Text => Ok(None),
            Format::Schema { about, schema } => Ok(Some((about, schema))),
            Format::AnyJson(format) => refuse(format, "", "JSON output needs a schema there"),
            Format::Other(format) => refuse(format, "type", NO_EQUIVALENT),
        }
    }
}

impl<'a> Function<'a> {
    pub fn parameters(&self) -> Doc<'a> {
        let none = || object! {"type": "object", "properties": object! {}};
        self.schema.map_or_else(none, Doc::from)
    }
}

impl Role {
    /// The name in an API where tool results are the user's.
    pub(crate) fn side(self) -> &'static str {
        match self {
            Self::Assistant => "assistant",
            Self::System | Self::User | Self::Tool => "user",
        }
    }
}

fn is_blank(text: Node<'_>) -> bool {
    text.as_str().is_some_and(|it| it.trim().is_empty())
}

/// Joins each turn to the one before it where `belong_together` says so of their roles.
pub fn join(turns: Vec<Turn<'_>>, belong_together: fn(Role, Role) -> bool) -> Vec<Turn<'_>> {
    let mut joined: Vec<Turn<'_>> = Vec::with_capacity(turns.len());
    for turn in turns {
        match joined.last_mut() {
            Some(last) if belong_together(last.role, turn.role) => last.blocks.extend(turn.blocks),
            _ => joined.push(turn),
        }
    }
    joined
}

/// A call's arguments as an object.
pub fn arguments(arguments: Node<'_>) -> Result<Doc<'_>, Obstacle<'_>> {
    let Some(text) = arguments.as_str() else {
        return Ok(arguments.into());
    };
    match Json::parse(text.to_string()) {
        Ok(json) if json.root().kind() == Kind::Object => {
            Ok(Doc::Raw(text.into_owned().into_bytes().into()))
        }
        _ if text.trim().is_empty() => Ok(object! {}),
        _ => refuse(arguments, "", "it must hold a JSON object"),
    }
}

/// A schema with the description that chat keeps beside it, for an API that has no such place.
pub fn described<'a>(about: Node<'a>, schema: Node<'a>) -> Result<Doc<'a>, Obstacle<'a>> {
    let Some(description) = about.get("description").filter(|text| !text.is_empty()) else {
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
        _ => refuse(description, "", "it must be inside the schema there"),
    }
}

pub enum Media<'a> {
    /// An image that the provider must fetch.
    Remote,
    Inline {
        mime: &'static str,
        base64: Cow<'a, str>,
    },
}

impl<'a> Media<'a> {
    pub fn of(url: Node<'a>) -> Result<Self, Obstacle<'a>> {
        const TYPES: [(&str, &str); 6] = [
            ("data:image/png;base64,", "image/png"),
            ("data:image/jpeg;base64,", "image/jpeg"),
            ("data:image/jpg;base64,", "image/jpeg"),
            ("data:image/gif;base64,", "image/gif"),
            ("data:image/webp;base64,", "image/webp"),
            ("data:application/pdf;base64,", "application/pdf"),
        ];
        if url.raw().starts_with(b"\"http") {
            return Ok(Self::Remote);
        }
        let text = url.as_str().unwrap_or_default();
        let Some((start, mime)) = TYPES.into_iter().find(|(start, _)| text.starts_with(start))
        else {
            return refuse(
                url,
                "",
                "it must be a base64 data URL of a PNG, JPEG, GIF, WebP or PDF",
            );
        };
        let base64 = match text {
            Cow::Borrowed(text) => Cow::Borrowed(&text[start.len()..]),
            Cow::Owned(mut text) => {
                text.drain(..start.len());
                Cow::Owned(text)
            }
        };
        Ok(Self::Inline { mime, base64 })
    }
}
