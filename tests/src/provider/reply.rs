//! What the scripted provider does with one call.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Call, shapes};

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    content: Content,
    before_headers: Option<Gate>,
    before_chunk: Option<(usize, Gate)>,
    cut_after: Option<usize>,
    keeps_alive: bool,
}

#[derive(Clone)]
enum Content {
    Numbered,
    Deltas(Vec<String>),
    Raw(String, Vec<Bytes>),
}

impl Reply {
    fn new(status: u16, content: Content) -> Self {
        Self {
            status,
            headers: Vec::new(),
            content,
            before_headers: None,
            before_chunk: None,
            cut_after: None,
            keeps_alive: false,
        }
    }

    /// `answer N`, for the Nth call.
    pub fn numbered() -> Self {
        Self::new(200, Content::Numbered)
    }

    /// A complete answer in the shape of the endpoint, streamed if asked.
    pub fn text(text: &str) -> Self {
        Self::deltas([text])
    }

    /// The same, with one event for each piece if it is streamed.
    pub fn deltas(pieces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(
            200,
            Content::Deltas(pieces.into_iter().map(Into::into).collect()),
        )
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::raw(status, "application/json", [body.to_string()])
    }

    pub fn error(status: u16) -> Self {
        Self::json(
            status,
            json!({"error": {"message": "scripted failure", "type": "server_error"}}),
        )
    }

    /// An event stream of exactly these chunks.
    pub fn sse(chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        Self::raw(200, "text/event-stream", chunks)
    }

    /// Each chunk is flushed by itself.
    pub fn raw(
        status: u16,
        content_type: &str,
        chunks: impl IntoIterator<Item = impl Into<Bytes>>,
    ) -> Self {
        Self::new(
            status,
            Content::Raw(
                content_type.into(),
                chunks.into_iter().map(Into::into).collect(),
            ),
        )
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends nothing until the gate opens.
    pub fn after(self, gate: &Gate) -> Self {
        Self {
            before_headers: Some(gate.clone()),
            ..self
        }
    }

    /// Sends this many chunks, and the rest when the gate opens. Before its first text, a stream
    /// has one chunk in chat, two in Messages and three in Responses.
    pub fn pause_after(self, chunks: usize, gate: &Gate) -> Self {
        Self {
            before_chunk: Some((chunks, gate.clone())),
            ..self
        }
    }

    /// Sends comments for as long as it pauses.
    pub fn keeping_alive(self) -> Self {
        Self {
            keeps_alive: true,
            ..self
        }
    }

    /// Sends this many chunks, then drops the connection.
    pub fn cut_after(self, chunks: usize) -> Self {
        Self {
            cut_after: Some(chunks),
            ..self
        }
    }

    pub(super) async fn send(self, call: &Call, on_cancel: OnCancel) -> Response {
        if let Some(gate) = &self.before_headers {
            gate.pass(&on_cancel).await;
        }
        let (content_type, chunks) = match self.content {
            Content::Numbered => shapes::answer(call, &["answer ".into(), call.number.to_string()]),
            Content::Deltas(pieces) => shapes::answer(call, &pieces),
            Content::Raw(content_type, chunks) => (content_type, chunks),
        };
        let mut response = Response::builder()
            .status(self.status)
            .header("content-type", content_type);
        for (name, value) in self.headers {
            response = response.header(name, value.as_bytes());
        }
        if let ([whole], None, None) = (&chunks[..], &self.before_chunk, self.cut_after) {
            return response.body(whole.clone().into()).unwrap();
        }

        let sent = chunks
            .into_iter()
            .take(self.cut_after.unwrap_or(usize::MAX))
            .map(Ok);
        let cut = self
            .cut_after
            .map(|_| Err(std::io::Error::other("scripted cut")));
        let body = stream::iter(sent.chain(cut).enumerate()).then(move |(index, chunk)| {
            let gate = self.before_chunk.clone().filter(|(at, _)| *at == index);
            let on_cancel = on_cancel.clone();
            async move {
                // Yielding lets the server flush what came before.
                tokio::task::yield_now().await;
                if let Some((_, gate)) = gate {
                    gate.pass(&on_cancel).await;
                }
                chunk
            }
        });
        let body = stream::unfold(body.boxed(), move |mut body| async move {
            let pause = Duration::from_millis(if self.keeps_alive {
                200
            } else {
                u32::MAX.into()
            });
            let next = tokio::time::timeout(pause, body.next()).await;
            Some((next.unwrap_or(Some(Ok(": waiting\n\n".into())))?, body))
        });
        response.body(Body::from_stream(body)).unwrap()
    }
}

type OnCancel = Arc<dyn Fn() + Send + Sync>;

/// Holds replies until a test lets them go, so that no test has to guess at timing.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    async fn pass(&self, on_cancel: &OnCancel) {
        struct Waiting<'a>(&'a Gate, &'a OnCancel);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                if !*self.0.0.borrow() {
                    self.1();
                }
            }
        }

        let _waiting = Waiting(self, on_cancel);
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}
