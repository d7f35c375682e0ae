//! A provider's error, in OpenAI's shape.

use bytes::Bytes;
use cachecar_core::json::{Json, Node};
use cachecar_core::{Answer, Api, ApiError};
use http::header::RETRY_AFTER;
use http::{HeaderValue, StatusCode};

use crate::fault::Fault;

pub fn rewrite_error(status: StatusCode, body: Bytes) -> Answer {
    let json = Json::parse(body).ok();
    let error = json
        .as_ref()
        .map(|json| json.root().get("error").unwrap_or(json.root()));
    let status = match status.as_u16() {
        // Bedrock's status for a failure of the model itself.
        424 => StatusCode::BAD_GATEWAY,
        _ => status,
    };
    let message = error.and_then(words);
    let message = message.unwrap_or_else(|| format!("the provider answered {status}"));
    let mut answer = ApiError::new(status, "upstream_error", message).to_answer(Api::OpenAi);
    answer.headers.extend(
        error
            .and_then(retry_delay)
            .map(|delay| (RETRY_AFTER, delay)),
    );
    answer
}

/// The fault for an error that arrived under a good status.
pub fn reported(error: Node<'_>) -> Fault {
    Fault::Reported(words(error).unwrap_or_else(|| "it gave no reason".into()))
}

fn words(error: Node<'_>) -> Option<String> {
    Some(error.text("message").or(error.text("Message"))?.into())
}

/// Gemini says how long to wait in the body, as in `"retryDelay": "30s"`.
fn retry_delay(error: Node<'_>) -> Option<HeaderValue> {
    let delay = error
        .list("details")
        .find_map(|detail| detail.text("retryDelay"))?;
    let seconds: f64 = delay.strip_suffix('s')?.parse().ok()?;
    Some((seconds.ceil() as u64).into())
}
