//! The gateway's own errors, in the shape that each API's SDKs expect.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::sse::Frame;
use crate::{Answer, Api, Endpoint};

/// An error for the app. Its message must hold no prompt, answer or credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: StatusCode,
    /// Stable, and safe as a metric label.
    pub code: &'static str,
    pub message: String,
    /// The request field at fault.
    pub param: Option<String>,
    /// Tells the SDKs not to retry, whatever the status.
    pub is_final: bool,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
            param: None,
            is_final: false,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn with_param(self, param: impl Into<String>) -> Self {
        Self {
            param: Some(param.into()),
            ..self
        }
    }

    pub fn without_retry(self) -> Self {
        Self {
            is_final: true,
            ..self
        }
    }

    pub fn to_answer(&self, api: Api) -> Answer {
        let mut answer = Answer::json(self.status, Bytes::from(self.body(api).to_string()));
        if self.is_final {
            answer
                .headers
                .insert("x-should-retry", HeaderValue::from_static("false"));
        }
        answer
    }

    /// The error as the last event of a stream.
    pub fn to_frame(&self, endpoint: Endpoint) -> Frame {
        let mut body = self.body(endpoint.api());
        if endpoint == Endpoint::Responses {
            // The API's error event is flat, but the SDK raises only on a nested `error`.
            body["type"] = "error".into();
            body["code"] = self.code.into();
            body["message"] = self.message.as_str().into();
            body["param"] = self.param.as_deref().into();
        }
        let event = (endpoint != Endpoint::Chat).then_some("error");
        Frame::new(event, body.to_string().as_bytes())
    }

    fn body(&self, api: Api) -> Value {
        let Self {
            code,
            message,
            param,
            ..
        } = self;
        let kind = self.kind(api);
        match api {
            Api::OpenAi => {
                json!({"error": {"message": message, "type": kind, "param": param, "code": code}})
            }
            Api::Anthropic => {
                json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
            }
        }
    }

    fn kind(&self, api: Api) -> &'static str {
        match (self.status.as_u16(), api) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, Api::Anthropic) => "not_found_error",
            (413, Api::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (504, Api::Anthropic) => "timeout_error",
            (500.., Api::Anthropic) => "api_error",
            (500.., Api::OpenAi) => "server_error",
            _ => "invalid_request_error",
        }
    }
}
