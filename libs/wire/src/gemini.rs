//! Google's `generateContent`.

pub mod cache;
mod decode;
mod encode;
mod read;
mod write;

use bytes::Bytes;
use cachecar_core::ApiError;
use cachecar_core::json::{Edits, Kind, Node, Spot, quote};
use cachecar_core::sse::Frame;
use serde_json::{Value, json};

use crate::decode::Reading;
use crate::encode::{Draft, Step};
use crate::framing::Framing;
use crate::meaning::{Meaning, Member};
use crate::request::require;
use crate::{Api, Conversation, Dialect, Directive, Endpoint, Event, Place, Prompt, Reliance};
use crate::{Life, Settings, Streaming, prompt, system};

pub const ENDPOINT: Endpoint = Endpoint {
    dialect: &Gemini,
    path: "/v1beta/models/{model}:generateContent",
};
const STREAM: Endpoint = Endpoint {
    dialect: &Gemini,
    path: "/v1beta/models/{model}:streamGenerateContent",
};

pub(crate) struct Gemini;

impl Dialect for Gemini {
    fn api(&self) -> Api {
        Api::Gemini
    }

    fn operation(&self) -> &'static str {
        "generate_content"
    }

    fn routes(&self) -> &'static [&'static str] {
        &[ENDPOINT.path, STREAM.path]
    }

    fn fields<'a>(&self, _: &str, body: Node<'a>) -> Node<'a> {
        body
    }

    fn check(&self, fields: Node<'_>) -> Result<(), ApiError> {
        require(fields, "contents", Kind::Array, true)
    }

    fn find_ordered(&self, fields: Node<'_>, ordered: &mut Vec<Spot>) {
        prompt::find_schemas(fields, &["generationConfig"], ordered);
    }

    fn reliance(&self, fields: Node<'_>, _: &str) -> Option<Reliance> {
        read::reliance(fields)
    }

    #[rustfmt::skip]
    fn meaning(&self, member: Member<'_>) -> Meaning {
        match member.name {
            "args" | "labels" | "response" => Meaning::Data,
            "parameters" | "parametersJsonSchema" | "responseJsonSchema" | "responseSchema" => Meaning::Schema,
            "data" | "thoughtSignature" => member.encoded(),
            "logprobsResult" => member.token_list(),
            "name" if member.parent.starts_with("function") => member.keyword(),
            "allowedFunctionNames" | "cachedContent" | "finishReason" | "id" | "mimeType" | "mode"
            | "modelVersion" | "responseId" | "responseMimeType" | "role" => member.keyword(),
            "candidates" | "content" | "contents" | "error" | "functionCall" | "functionCallingConfig"
            | "functionDeclarations" | "functionResponse" | "generationConfig" | "inlineData"
            | "parts" | "systemInstruction" | "toolConfig" | "tools" => Meaning::Protocol,
            "usageMetadata" => Meaning::NotText,
            _ => Meaning::Unknown,
        }
    }

    /// A thought signature seals the model's own state, and not the text beside it.
    fn is_signed(&self, _: Node<'_>) -> bool {
        false
    }

    fn decode(&self, body: Bytes) -> Event {
        Reading::whole(body, decode::answer)
    }

    fn conversation(&self) -> Option<&dyn Conversation> {
        Some(self)
    }
}

impl Conversation for Gemini {
    fn settings<'a>(&self, fields: Node<'a>) -> Settings<'a> {
        read::settings(fields)
    }

    fn read<'a>(&self, fields: Node<'a>) -> Prompt<'a> {
        read::prompt(fields)
    }

    fn prepend_system<'a>(&self, fields: Node<'a>, text: &str, edits: &mut Edits<'a>) {
        let part = format!(r#"{{"text":{}}}"#, quote(text));
        match fields
            .get("systemInstruction")
            .filter(|it| it.kind() == Kind::Object)
        {
            Some(old) => system::push_front(old, "parts", &part, edits),
            None => edits.set(
                fields,
                "systemInstruction",
                &format!(r#"{{"parts":[{part}]}}"#),
            ),
        }
    }

    fn remove_system<'a>(&self, fields: Node<'a>, edits: &mut Edits<'a>) {
        system::remove(fields, "contents", Some("systemInstruction"), edits);
    }

    /// Gemini caches by objects instead: see [`cache`].
    fn takes_mark(&self, _: Place<'_, '_>) -> bool {
        false
    }

    fn mark<'a>(&self, _: Place<'_, 'a>, _: Life, _: &mut Edits<'a>) {}

    fn direct<'a>(&self, _: Node<'a>, _: Directive<'_>, _: &mut Edits<'a>) -> bool {
        false
    }

    fn takes_thinking_back(&self) -> bool {
        false
    }

    fn streaming(&self) -> Streaming {
        Streaming {
            framing: Framing::Sse,
            terminator: None,
            sequence: None,
            block_index: None,
            addresses: [
                &["responseId", "modelVersion"],
                &["index", "role", "thought"],
            ],
            companions: &[],
        }
    }

    fn decode_event(&self, _: &str, event: Node<'_>, reading: &mut Reading) {
        decode::event(event, reading);
    }

    fn encode_step(&self, draft: &Draft, step: Step<'_>, frames: &mut Vec<(&'static str, Value)>) {
        frames.extend(encode::event(draft, step).map(|it| ("", it)));
    }

    fn encode(&self, draft: &Draft) -> Value {
        encode::answer(draft)
    }

    fn error_frame(&self, error: &ApiError) -> Frame {
        Frame::new(None, error_body(error).to_string().as_bytes())
    }
}

pub(crate) fn error_body(error: &ApiError) -> Value {
    let code = error.status.as_u16();
    let status = match code {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    json!({"error": {"code": code, "message": error.message, "status": status}})
}

/// Google writes a model's name both with and without its collection.
fn model_name(model: &str) -> &str {
    model.strip_prefix("models/").unwrap_or(model)
}
