//! Which dialect a path belongs to.

use std::fmt;

use cachecar_core::ApiError;
use http::HeaderMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::dialect::DIALECTS;
use crate::{Api, Conversation, Dialect};

/// A route whose answers can be checked and cached.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub(crate) dialect: &'static dyn Dialect,
    pub(crate) path: &'static str,
}

impl Endpoint {
    pub fn all() -> impl Iterator<Item = Self> {
        DIALECTS.iter().flat_map(|&dialect| {
            let routes = dialect.routes().iter();
            routes.map(move |&path| Self { dialect, path })
        })
    }

    pub fn from_path(path: &str) -> Option<Self> {
        Self::all().find(|endpoint| endpoint.path == path)
    }

    pub fn path(self) -> &'static str {
        self.path
    }

    pub fn dialect(self) -> &'static dyn Dialect {
        self.dialect
    }

    pub fn conversation(self) -> Option<&'static dyn Conversation> {
        self.dialect.conversation()
    }

    pub fn api(self) -> Api {
        self.dialect.api()
    }

    /// Whether a lenient server could read `path` as an endpoint, as with a slash at its end.
    pub fn resembles_one(path: &str) -> bool {
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let segments = decoded.split('/').filter_map(|it| it.split(';').next());
        let kept: Vec<_> = segments.filter(|it| !matches!(*it, "" | ".")).collect();
        Self::from_path(&format!("/{}", kept.join("/").to_lowercase())).is_some()
    }

    /// A model's name as exactly one segment of a path.
    pub fn segment(model: &str) -> Result<String, ApiError> {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
        if matches!(model, "" | "." | "..") {
            return Err(ApiError::invalid("`model` is not a model's name").with_param("model"));
        }
        Ok(utf8_percent_encode(model, RESERVED).collect())
    }
}

impl PartialEq for Endpoint {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path)
    }
}

/// Where an app has sent a request.
pub struct Address<'a> {
    pub api: Api,
    /// Starts with `/v1/`.
    pub path: &'a str,
}

impl<'a> Address<'a> {
    /// Both SDKs have routes such as `/v1/models`. A prefix settles whose is meant, so that one
    /// provider's key never goes to another; without one, Anthropic's SDK is known by its header.
    pub fn of(path: &'a str, headers: &HeaderMap) -> Option<Self> {
        let (api, path) = if let Some(path) = path.strip_prefix("/openai") {
            (Api::OpenAi, path)
        } else if let Some(path) = path.strip_prefix("/anthropic") {
            (Api::Anthropic, path)
        } else if let Some(endpoint) = Endpoint::from_path(path) {
            (endpoint.api().served_as(), path)
        } else if is_within(path, "/v1/messages") || headers.contains_key("anthropic-version") {
            (Api::Anthropic, path)
        } else {
            (Api::OpenAi, path)
        };
        // Vercel's SDK takes the version to be part of a base URL, and Anthropic's own does not.
        let unversioned = || {
            Endpoint::all().find(|it| it.api() == api && it.path.strip_prefix("/v1") == Some(path))
        };
        let path = match api == Api::Anthropic && !path.starts_with("/v1/") {
            true => unversioned()?.path,
            false => path,
        };
        path.starts_with("/v1/").then_some(Self { api, path })
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        Endpoint::from_path(self.path).filter(|endpoint| endpoint.api().served_as() == self.api)
    }
}

/// Whether `path` is `route` or lies below it.
pub fn is_within(path: &str, route: &str) -> bool {
    path.strip_prefix(route)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a server could read `path` as another route, with the provider's key attached.
pub fn could_climb(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    // Servlet containers drop `;parameters`, and a `%` that is left could be decoded again.
    let mut segments = decoded.split(['/', ';']);
    decoded.contains(['%', '\\']) || segments.any(|segment| matches!(segment, "." | ".."))
}
