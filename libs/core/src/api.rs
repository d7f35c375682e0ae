//! The APIs and endpoints that the gateway understands.

use serde::{Deserialize, Serialize};

/// A family of routes with one error shape and one kind of credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    OpenAi,
    Anthropic,
}

/// A route whose answers can be checked and cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Endpoint {
    Chat,
    Responses,
    Messages,
    Embeddings,
    SystemOne,
    SystemOnePermute,
    SystemOneSeparate,
}

impl Endpoint {
    pub const ALL: [Self; 7] = [
        Self::Chat,
        Self::Responses,
        Self::Messages,
        Self::Embeddings,
        Self::SystemOne,
        Self::SystemOnePermute,
        Self::SystemOneSeparate,
    ];

    pub fn from_path(path: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|endpoint| endpoint.path() == path)
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::Embeddings => "/v1/embeddings",
            Self::SystemOne => "/v1/systemone",
            Self::SystemOnePermute => "/v1/systemone/permute",
            Self::SystemOneSeparate => "/v1/systemone/separate",
        }
    }

    pub fn api(self) -> Api {
        if self == Self::Messages {
            Api::Anthropic
        } else {
            Api::OpenAi
        }
    }

    pub fn operation(self) -> &'static str {
        match self {
            Self::Embeddings => "embeddings",
            _ if self.is_system_one() => "decide",
            _ => "chat",
        }
    }

    /// Whether the model writes text, which can be streamed.
    pub fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Responses | Self::Messages)
    }

    pub fn is_system_one(self) -> bool {
        matches!(
            self,
            Self::SystemOne | Self::SystemOnePermute | Self::SystemOneSeparate
        )
    }
}
