//! A parsed call to one of the endpoints.

use std::borrow::Cow;

use bytes::Bytes;
use http::HeaderMap;

use crate::json::{Json, Kind, Node};
use crate::{ApiError, Endpoint, UserPath};

#[derive(Clone)]
pub struct Request {
    pub endpoint: Endpoint,
    pub query: Option<String>,
    /// All that the app sent, credentials included.
    pub headers: HeaderMap,
    pub user_path: UserPath,
    /// A JSON object, decompressed.
    pub body: Json,
}

impl Request {
    /// Checks only what the gateway itself relies on; the rest is for the provider to judge.
    pub fn parse(endpoint: Endpoint, body: impl Into<Bytes>) -> Result<Self, ApiError> {
        let body = Json::parse(body)
            .map_err(|error| ApiError::invalid(format!("the body is not valid JSON: {error}")))?;
        if body.root().kind() != Kind::Object {
            return Err(ApiError::invalid("the body must be a JSON object"));
        }
        let request = Self {
            endpoint,
            query: None,
            headers: HeaderMap::new(),
            user_path: UserPath::default(),
            body,
        };
        request.check_type("model", Kind::String, "a string", !endpoint.is_system_one())?;
        request.check_type("stream", Kind::Bool, "true or false", false)?;
        if matches!(endpoint, Endpoint::Chat | Endpoint::Messages) {
            request.check_type("messages", Kind::Array, "an array", true)?;
        }
        request.check_model_spelling()?;
        Ok(request)
    }

    /// Go servers read `Model` as `model`, so it could pick a model whose workflow never ran.
    fn check_model_spelling(&self) -> Result<(), ApiError> {
        let mut names = self.fields().members().map(|(name, _)| name);
        let is_twin = |name: Cow<'_, str>| name != "model" && name.eq_ignore_ascii_case("model");
        if names.any(|name| name.as_str().is_some_and(is_twin)) {
            return Err(
                ApiError::invalid("`model` must be written in lower case").with_param("model")
            );
        }
        Ok(())
    }

    fn check_type(
        &self,
        name: &str,
        kind: Kind,
        what: &str,
        required: bool,
    ) -> Result<(), ApiError> {
        let message = match self.fields().get(name) {
            Some(value) if value.kind() != kind => format!("`{name}` must be {what}"),
            None if required => format!("`{name}` is required"),
            _ => return Ok(()),
        };
        Err(ApiError::invalid(message).with_param(name))
    }

    /// The object that holds `model` and the prompt. `/permute` nests it.
    pub fn fields(&self) -> Node<'_> {
        let root = self.body.root();
        match self.endpoint {
            Endpoint::SystemOnePermute => root.get("request").unwrap_or(root),
            _ => root,
        }
    }

    /// Empty where the endpoint lets the provider choose.
    pub fn model(&self) -> Cow<'_, str> {
        self.fields().text("model").unwrap_or_default()
    }

    pub fn streams(&self) -> bool {
        self.endpoint.generates()
            && self.fields().get("stream").and_then(Node::as_bool) == Some(true)
    }

    /// The same call with an edited body.
    pub fn with_body(&self, body: Json) -> Self {
        Self {
            endpoint: self.endpoint,
            query: self.query.clone(),
            headers: self.headers.clone(),
            user_path: self.user_path.clone(),
            body,
        }
    }
}

/// The configured providers, for the gateway's own calls: judges and remote embedders.
#[async_trait::async_trait]
pub trait Models: Send + Sync {
    /// Sends a request that doesn't stream, and returns the body of a successful answer.
    ///
    /// It goes to the named provider, or else to its model's first target, and never to a backup:
    /// the model that answers is part of a cache key. The credential in `caller` is used only if
    /// the provider has no key of its own and is the one that the caller's request goes to first.
    async fn ask(
        &self,
        provider: Option<&str>,
        request: Request,
        caller: &Request,
    ) -> Result<Bytes, ApiError>;
}
