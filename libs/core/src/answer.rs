//! An answer on its way from a provider to the app.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::ApiError;
use crate::sse::Frame;

pub struct Answer {
    pub status: StatusCode,
    /// End-to-end headers only: no length, encoding or connection header.
    pub headers: HeaderMap,
    /// Never compressed, and always in the API that the app spoke.
    pub body: Body,
}

pub enum Body {
    Whole(Bytes),
    Events(Events),
}

/// Whole frames as they arrive. An error is the last item; dropping the stream cancels the call.
pub type Events = BoxStream<'static, Result<Frame, Broken>>;

/// Why a stream stops early. The app gets this as an error event, then a closed connection.
pub type Broken = ApiError;

impl Answer {
    pub fn json(status: StatusCode, body: Bytes) -> Self {
        Self::new(status, "application/json", Body::Whole(body))
    }

    pub fn events(events: Events) -> Self {
        Self::new(StatusCode::OK, "text/event-stream", Body::Events(events))
    }

    fn new(status: StatusCode, content_type: &'static str, body: Body) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self {
            status,
            headers,
            body,
        }
    }
}
