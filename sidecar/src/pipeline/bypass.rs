//! Which requests must not be answered from a cache, by their caller's wish or by their nature.

use std::time::Duration;

use cachecar_core::json::{Kind, Node};
use cachecar_core::{Endpoint, Request};
use http::HeaderMap;
use http::header::CACHE_CONTROL;

pub struct CacheControl {
    pub bypass: Option<&'static str>,
    pub max_age: Duration,
}

impl CacheControl {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut control = Self {
            bypass: None,
            max_age: Duration::MAX,
        };
        for value in headers.get_all(CACHE_CONTROL) {
            let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
            for directive in value.split(',') {
                let (name, argument) = directive.split_once('=').unwrap_or((directive, ""));
                match name.trim() {
                    "no-cache" => control.bypass = Some("no_cache"),
                    "no-store" => control.bypass = Some("no_store"),
                    "max-age" => {
                        // RFC 9111 reads an age that makes no sense as "stale".
                        let seconds = argument.trim().trim_matches('"').parse().unwrap_or(0);
                        control.max_age = control.max_age.min(Duration::from_secs(seconds));
                    }
                    _ => {}
                }
            }
        }
        control
    }
}

const STATE: &str = "provider_state";
const SERVER_TOOL: &str = "server_tool";

/// Why the answer depends on more than the request, or why the call matters beyond its answer.
pub fn unsafe_to_replay(request: &Request, model: &str) -> Option<&'static str> {
    let endpoint = request.endpoint;
    if endpoint == Endpoint::Chat && model.contains("-search-") {
        return Some(SERVER_TOOL);
    }
    let members = request.body.root().members();
    members
        .filter(|(_, value)| value.kind() != Kind::Null)
        .find_map(|(name, value)| field(endpoint, &name.as_str()?, value))
}

fn field(endpoint: Endpoint, name: &str, value: Node<'_>) -> Option<&'static str> {
    use Endpoint::{Chat, Messages, Responses};

    let is_on = value.as_bool() == Some(true);
    let has = |name| {
        value
            .get(name)
            .is_some_and(|it| it.as_bool() != Some(false))
    };
    match (endpoint, name) {
        (_, "background") if is_on => Some("background"),
        (Chat | Responses | Messages, "tools") => value
            .items()
            .any(|tool| !is_run_by_the_app(endpoint, tool))
            .then_some(SERVER_TOOL),
        (Chat, "web_search_options" | "data_sources") | (Messages, "mcp_servers") => {
            Some(SERVER_TOOL)
        }
        (Chat | Responses | Messages, "messages" | "input") => value.items().find_map(|item| {
            (is_reference(item).then_some(STATE))
                .or_else(|| has_remote_content(item).then_some("remote_content"))
        }),
        // A stored completion is the point of the call, and audio has an id that expires.
        (Chat, "store") if is_on => Some(STATE),
        (Chat, "audio") => Some(STATE),
        (Chat, "modalities") if value.items().any(|it| it.is("audio")) => Some(STATE),
        (Responses, "previous_response_id" | "conversation" | "prompt") => Some(STATE),
        (Chat | Responses, "prompt_cache_options")
            if has("prewarm") || has("comparison_response_id") =>
        {
            Some(STATE)
        }
        // With no output asked for, the call is made to warm the provider's cache.
        (Messages, "max_tokens") if value.as_u64() == Some(0) => Some(STATE),
        (
            Messages,
            "container"
            | "diagnostics"
            | "thread"
            | "resumption"
            | "compaction"
            | "fallbacks"
            | "fallback_credit_token",
        ) => Some(STATE),
        _ => None,
    }
}

/// Providers keep adding tools of their own, so a type that is not listed counts as one.
fn is_run_by_the_app(endpoint: Endpoint, tool: Node<'_>) -> bool {
    const ANTHROPIC_CLIENT_TOOLS: [&str; 4] = ["bash_", "computer_", "memory_", "text_editor_"];
    match tool.text("type").as_deref() {
        None | Some("function" | "custom") => true,
        Some(kind) => {
            endpoint == Endpoint::Messages
                && ANTHROPIC_CLIENT_TOOLS.iter().any(|it| kind.starts_with(it))
        }
    }
}

/// Whether an item stands for one that the provider holds. Its type may be left out.
fn is_reference(item: Node<'_>) -> bool {
    match item.get("type") {
        Some(kind) => kind.is("item_reference"),
        None if item.get("role").is_some() => item.at(&["audio", "id"]).is_some(),
        None => item.get("id").is_some(),
    }
}

/// Whether a message or part names a file or URL, whose content can change or vanish.
fn has_remote_content(node: Node<'_>) -> bool {
    let is_remote = |url: Node<'_>| url.kind() == Kind::String && !is_data_url(url);
    node.items().any(has_remote_content)
        || node.members().any(
            |(name, value)| match name.as_str().as_deref().unwrap_or_default() {
                "content" | "output" | "file" => has_remote_content(value),
                "source" => value.get("url").is_some_and(is_remote) || has_remote_content(value),
                "file_id" => value.kind() == Kind::String,
                "image_url" | "file_url" | "video_url" | "audio_url" => {
                    is_remote(value.get("url").unwrap_or(value))
                }
                _ => false,
            },
        )
}

/// Looks at the text as written, as decoding megabytes of Base64 to read five bytes would be waste.
fn is_data_url(url: Node<'_>) -> bool {
    let start = url.raw().get(1..6);
    start.is_some_and(|start| start.eq_ignore_ascii_case(b"data:"))
}
