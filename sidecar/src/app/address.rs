//! Which API a path belongs to.

use cachecar_core::{Api, Endpoint};
use http::HeaderMap;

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
            (endpoint.api(), path)
        } else if is_within(path, "/v1/messages") || headers.contains_key("anthropic-version") {
            (Api::Anthropic, path)
        } else {
            (Api::OpenAi, path)
        };
        path.starts_with("/v1/").then_some(Self { api, path })
    }

    pub fn endpoint(&self) -> Option<Endpoint> {
        Endpoint::from_path(self.path).filter(|endpoint| endpoint.api() == self.api)
    }
}

/// Whether `path` is `route` or lies below it.
pub fn is_within(path: &str, route: &str) -> bool {
    path.strip_prefix(route)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a server could read `path` as one outside the route that it starts with.
pub fn could_climb(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    // Servlet containers drop `;parameters`, and a `%` that is left could be decoded again.
    decoded.contains(['%', '\\']) || decoded.split(['/', ';']).any(|segment| segment == "..")
}

/// Whether a lenient server could read `path` as one of the endpoints, as with a slash at its end.
pub fn resembles_an_endpoint(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let segments = decoded.split('/').filter_map(|it| it.split(';').next());
    let kept: Vec<_> = segments.filter(|it| !matches!(*it, "" | ".")).collect();
    Endpoint::from_path(&format!("/{}", kept.join("/").to_lowercase())).is_some()
}
