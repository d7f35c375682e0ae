//! Where a body keeps its text.
//!
//! Providers keep adding fields, so this lists what is *not* text: the protocol's own words and
//! encoded media, in the places where the APIs put them. Every other string is text.

use std::borrow::Cow;

use cachecar_core::json::{Kind, Node};

pub struct Text<'a> {
    /// A string, a member's name or a number.
    pub node: Node<'a>,
    pub value: Cow<'a, str>,
    pub place: Place,
    /// The role of the message that it is in.
    pub speaker: Option<Node<'a>>,
    /// For the text of a content part: where its list begins. The model reads such parts as one.
    pub list: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Prose,
    /// A name, or a value in the app's own JSON: tool input, metadata, System One's `state`.
    Data,
    /// What an answer repeats from its request, and the tokens that the model passed over.
    Echo,
}

#[derive(Default)]
pub struct Texts<'a> {
    /// In the order of the source.
    pub texts: Vec<Text<'a>>,
    /// Lists of tokens, such as `logprobs`. They spell the text out again, so an edit drops them.
    pub token_lists: Vec<Node<'a>>,
}

impl<'a> Texts<'a> {
    pub fn of(root: Node<'a>, is_answer: bool) -> Self {
        let mut texts = Self::default();
        let site = Site {
            zone: Zone::Protocol,
            name: "",
            is_answer,
            is_echo: false,
            is_result: false,
            speaker: None,
            list: None,
        };
        texts.walk(root, site);
        texts
    }

    fn walk(&mut self, node: Node<'a>, site: Site<'a, '_>) {
        match node.kind() {
            Kind::String => self.add(node, site),
            Kind::Number if site.zone == Zone::Data => self.add(node, site),
            Kind::Array => node.items().for_each(|item| {
                let list = (item.kind() == Kind::Object).then_some(node.span().start);
                let is_data = site.is_result && item.kind() != Kind::String && !is_part(item);
                let zone = if is_data { Zone::Data } else { site.zone };
                self.walk(item, Site { zone, list, ..site });
            }),
            Kind::Object => self.members(node, site),
            _ => {}
        }
    }

    fn members(&mut self, object: Node<'a>, mut site: Site<'a, '_>) {
        let is_protocol = site.zone == Zone::Protocol;
        let is = |name, value| is_protocol && object.get(name).is_some_and(|it| it.is(value));
        let has_echoes = site.is_answer && is("object", "response");
        if is_protocol && let Some(role) = object.get("role") {
            site.speaker = Some(role);
        }
        for (key, value) in object.members() {
            let name = key.as_str().unwrap_or_default();
            let is_identifier = name
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'_');
            if site.zone == Zone::Data || !is_identifier {
                let (zone, list) = (Zone::Data, None);
                self.add(key, Site { zone, list, ..site });
            }
            if site.passes_over(object, &name, value) {
                continue;
            }
            let lists_tokens = is_protocol
                && matches!(value.kind(), Kind::Array | Kind::Object)
                && matches!(
                    &*name,
                    "logprobs" | "prompt_logprobs" | "token_ids" | "prompt_token_ids"
                );
            self.token_lists.extend(lists_tokens.then_some(value));
            let inner = Site {
                zone: site.zone_of(object, &name, value),
                name: &name,
                is_result: is_protocol
                    && matches!(&*name, "content" | "output")
                    && is_tool_result(object),
                is_echo: site.is_echo || lists_tokens || (has_echoes && is_echoed(&name)),
                list: site.list.filter(|_| is_protocol && name == "text"),
                ..site
            };
            self.walk(value, inner);
        }
    }

    fn add(&mut self, node: Node<'a>, site: Site<'a, '_>) {
        let value = node.as_str();
        self.texts.push(Text {
            node,
            value: value.unwrap_or_else(|| String::from_utf8_lossy(node.raw())),
            place: match site.zone {
                _ if site.is_echo && site.is_answer => Place::Echo,
                Zone::Data => Place::Data,
                _ => Place::Prose,
            },
            speaker: site.speaker,
            list: site.list,
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Zone {
    /// Objects that the APIs define.
    Protocol,
    Schema,
    /// Fields that this release does not know.
    Unknown,
    /// The app's own JSON, in which names and numbers are text too.
    Data,
}

#[derive(Clone, Copy)]
struct Site<'a, 'n> {
    zone: Zone,
    /// The member that leads here.
    name: &'n str,
    is_answer: bool,
    is_echo: bool,
    /// This is what a tool returned: content parts, or JSON of its own.
    is_result: bool,
    speaker: Option<Node<'a>>,
    list: Option<usize>,
}

impl Site<'_, '_> {
    fn zone_of(self, object: Node<'_>, name: &str, value: Node<'_>) -> Zone {
        let is_object = value.kind() == Kind::Object;
        match (self.zone, name) {
            (Zone::Schema | Zone::Unknown | Zone::Data, _) => self.zone,
            (_, "parameters" | "input_schema" | "output_schema" | "schema") => Zone::Schema,
            (_, "state" | "metadata" | "variables") => Zone::Data,
            (_, "input" | "arguments" | "content" | "output") if is_object => Zone::Data,
            (_, "input") if value.kind() == Kind::Array && object.get("id").is_some() => Zone::Data,
            _ if holds_protocol(name) => Zone::Protocol,
            _ => Zone::Unknown,
        }
    }

    fn passes_over(self, object: Node<'_>, name: &str, value: Node<'_>) -> bool {
        let has_form = |test: fn(&str) -> bool| {
            let fits = |node: Node<'_>| node.as_str().is_some_and(|text| test(&text));
            fits(value) || (value.kind() == Kind::Array && value.items().all(fits))
        };
        let kind = || object.text("type").unwrap_or_default();
        match (self.zone, name) {
            (Zone::Data, _) => false,
            (Zone::Schema, "type" | "format" | "required" | "$ref" | "$schema") => {
                has_form(is_keyword)
            }
            (Zone::Schema, _) => false,
            (Zone::Unknown, "type") => has_form(is_snake_case),
            (Zone::Unknown, "thought_signature") => has_form(is_base64),
            (_, "url" | "image_url" | "file_data") => has_form(is_encoded_url),
            (Zone::Unknown, _) => false,
            (_, "signature" | "thought_signature" | "encrypted_content" | "encrypted_index") => {
                has_form(is_base64)
            }
            (_, "model") if matches!(self.name, "" | "request") => value.kind() == Kind::String,
            (_, "data") => kind() != "text" && has_form(is_base64),
            (_, "result") => kind() == "image_generation_call" && has_form(is_base64),
            (_, "delta") => value.kind() == Kind::String && kind().ends_with("audio.delta"),
            (_, "partial_image_b64" | "obfuscation") => has_form(is_base64),
            (_, "name") => {
                let names_tool = object.get("role").is_none()
                    && (object.get("type").is_some() || holds_tool(self.name));
                names_tool && has_form(is_keyword)
            }
            _ => takes_keyword(name) && has_form(is_keyword),
        }
    }
}

fn is_tool_result(object: Node<'_>) -> bool {
    let kind = object.text("type").unwrap_or_default();
    matches!(object.text("role").as_deref(), Some("tool" | "function"))
        || matches!(
            &*kind,
            "tool_result" | "function_call_output" | "custom_tool_call_output"
        )
}

#[rustfmt::skip]
fn is_part(item: Node<'_>) -> bool {
    matches!(&*item.text("type").unwrap_or_default(),
        "document" | "file" | "image" | "image_url" | "input_audio" | "input_file" | "input_image"
        | "input_text" | "output_text" | "search_result" | "text" | "tool_reference")
}

#[rustfmt::skip]
fn holds_protocol(name: &str) -> bool {
    holds_tool(name) || matches!(name,
        "annotations" | "audio" | "cache_control" | "caller" | "choices" | "citation" | "citations"
        | "container" | "content" | "content_block" | "conversation" | "delta" | "error" | "file"
        | "format" | "image_url" | "incomplete_details" | "input" | "input_audio" | "item"
        | "message" | "messages" | "output" | "output_config" | "part" | "prompt"
        | "prompt_cache_breakpoint" | "prompt_cache_options" | "reasoning" | "reasoning_details"
        | "request" | "response" | "response_format" | "source" | "summary" | "system" | "text"
        | "thinking" | "tool_calls" | "tool_choice" | "usage")
}

#[rustfmt::skip]
fn holds_tool(name: &str) -> bool {
    matches!(name, "custom" | "function" | "function_call" | "functions" | "json_schema" | "tools")
}

#[rustfmt::skip]
fn takes_keyword(name: &str) -> bool {
    matches!(name,
        "call_id" | "channel" | "detail" | "effort" | "encoding_format" | "file_id" | "finish_reason"
        | "format" | "function_call" | "id" | "include" | "inference_geo" | "item_id"
        | "media_type" | "modalities" | "mode" | "model" | "object" | "phase" | "previous_response_id"
        | "prompt_cache_retention" | "question" | "reasoning_effort" | "role" | "service_tier"
        | "status" | "stop_reason" | "system_fingerprint" | "tool_call_id" | "tool_choice"
        | "tool_use_id" | "truncation" | "ttl" | "type" | "verbosity" | "voice")
}

#[rustfmt::skip]
fn is_echoed(name: &str) -> bool {
    matches!(name,
        "instructions" | "metadata" | "prompt" | "prompt_cache_key" | "safety_identifier" | "text"
        | "tools" | "user")
}

/// Whether a value could be an id or one of the protocol's words. A sentence there is text.
pub fn is_keyword(text: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/+=#$".contains(&byte);
    text.len() <= 256 && text.bytes().all(fits)
}

fn is_snake_case(text: &str) -> bool {
    text.bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

fn is_base64(text: &str) -> bool {
    let fits =
        |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'=' | b'-' | b'_');
    // With no early exit, this is compiled to vector instructions. Images have megabytes.
    text.bytes().fold(true, |all, byte| all & fits(byte))
}

fn is_encoded_url(text: &str) -> bool {
    let parts = text
        .strip_prefix("data:")
        .and_then(|it| it.split_once(";base64,"));
    parts.is_some_and(|(media_type, data)| is_keyword(media_type) && is_base64(data))
}
