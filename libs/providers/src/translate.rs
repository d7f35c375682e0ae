//! Chat completions at providers that speak something else.
//!
//! ```text
//! chat request ─► Chat ─► a provider's request     its answer ─► Pieces ─► completion or chunks
//! ```

mod anthropic;
mod bedrock;
mod call_id;
mod chat;
mod completion;
mod doc;
mod error;
mod gemini;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use bytes::Bytes;
use cachecar_core::ApiError;
use cachecar_core::json::{Json, Node};
use cachecar_crds::spec::providers::ProviderType;
use http::{HeaderMap, HeaderValue};

pub use call_id::shorten_ids;
use chat::{Chat, Reader};
use completion::{Completion, Piece};
pub use error::rewrite_error;
pub use gemini::model_name;

use crate::fault::Fault;
use crate::headers::ANTHROPIC_VERSION;
use crate::upstream::segment;

/// An API that chat completions can be translated to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Anthropic,
    Bedrock,
    Gemini,
}

pub struct Translated {
    pub path: String,
    pub query: Option<&'static str>,
    pub body: Json,
    pub notes: Notes,
}

#[derive(Default)]
pub struct Notes {
    /// Fields that can't change the answer and have no place at this provider.
    pub ignored: BTreeSet<&'static str>,
    /// Where the app's last message starts within the last turn, if it was joined to others.
    pub last_message_at: Option<usize>,
}

/// Why a request can't be translated.
#[derive(Debug)]
struct Refusal {
    field: String,
    cause: &'static str,
}

fn refuse<T>(field: impl Into<String>, cause: &'static str) -> Result<T, Refusal> {
    let field = field.into();
    Err(Refusal { field, cause })
}

impl Dialect {
    pub fn of(kind: ProviderType) -> Option<Self> {
        match kind {
            ProviderType::Anthropic => Some(Self::Anthropic),
            ProviderType::Bedrock => Some(Self::Bedrock),
            ProviderType::Gemini => Some(Self::Gemini),
            ProviderType::OpenAi | ProviderType::SystemOne => None,
        }
    }

    /// `has_cache`: whether the model takes the caller's `cache_control` marks in some form.
    pub fn request(
        self,
        request: Node<'_>,
        model: &str,
        has_cache: bool,
    ) -> Result<Translated, ApiError> {
        let streams = request.get("stream").and_then(Node::as_bool) == Some(true);
        let (path, query) = self.address(model, streams)?;
        let (body, notes) = self.body(request, model, has_cache).map_err(|refusal| {
            let Refusal { field, cause } = refusal;
            let message = format!("`{field:.200}` can't be translated for {self:?}: {cause}");
            let error = ApiError::invalid(message).with_param(format!("{field:.200}"));
            ApiError {
                code: "untranslatable",
                ..error
            }
        })?;
        let body = Json::parse(body).map_err(|error| {
            ApiError::invalid(format!("the request is too complex for {self:?}: {error}"))
        })?;
        Ok(Translated {
            path,
            query,
            body,
            notes,
        })
    }

    fn address(
        self,
        model: &str,
        streams: bool,
    ) -> Result<(String, Option<&'static str>), ApiError> {
        let gemini = |method| {
            segment(model_name(model)).map(|model| format!("/v1beta/models/{model}:{method}"))
        };
        Ok(match (self, streams) {
            (Self::Anthropic, _) => ("/v1/messages".into(), None),
            (Self::Bedrock, false) => (format!("/model/{}/converse", segment(model)?), None),
            (Self::Bedrock, true) => (format!("/model/{}/converse-stream", segment(model)?), None),
            (Self::Gemini, false) => (gemini("generateContent")?, None),
            (Self::Gemini, true) => (gemini("streamGenerateContent")?, Some("alt=sse")),
        })
    }

    fn body(
        self,
        request: Node<'_>,
        model: &str,
        has_cache: bool,
    ) -> Result<(Bytes, Notes), Refusal> {
        let (fields, keeps_marks) = match self {
            Self::Anthropic => (anthropic::FIELDS, true),
            Self::Bedrock => (bedrock::FIELDS, has_cache),
            Self::Gemini => (gemini::FIELDS, false),
        };
        let mut reader = Reader::new(keeps_marks);
        let chat: Chat<'_> = reader.read(request, fields)?;
        let mut notes = Notes {
            ignored: reader.ignored,
            last_message_at: None,
        };
        let doc = match self {
            Self::Anthropic => anthropic::request(chat, model)?,
            Self::Bedrock => bedrock::request(chat, &mut notes)?,
            Self::Gemini => gemini::request(chat, model)?,
        };
        Ok((doc.to_bytes(request.raw().len()), notes))
    }

    pub fn add_headers(self, headers: &mut HeaderMap) {
        if self == Self::Anthropic {
            headers.insert(
                ANTHROPIC_VERSION,
                HeaderValue::from_static(anthropic::VERSION),
            );
        }
    }

    /// A successful answer as a chat completion.
    pub fn completion(self, body: Bytes, model: &str) -> Result<Bytes, Fault> {
        let json = Json::parse(body).map_err(|_| Fault::Unreadable("it is not JSON"))?;
        let pieces: Vec<Piece<'_>> = match self {
            Self::Anthropic => anthropic::whole(json.root()),
            Self::Bedrock => bedrock::whole(json.root()),
            Self::Gemini => gemini::pieces(json.root()),
        }?;
        Completion::whole(model, pieces)
    }
}
