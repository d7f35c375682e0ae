//! An answer as the app saw it.

use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Seen {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the connection broke before the body ended.
    pub broke: bool,
}

pub trait SendExt {
    /// Sends the request and reads the whole answer.
    fn seen(self) -> impl Future<Output = Seen> + Send + 'static;
}

impl SendExt for RequestBuilder {
    async fn seen(self) -> Seen {
        Seen::read(self.send().await.unwrap()).await
    }
}

impl Seen {
    /// Reads what is left of a response.
    pub async fn read(mut response: Response) -> Self {
        let mut body = Vec::new();
        let broke = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend(chunk),
                end => break end.is_err(),
            }
        };
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self {
            status,
            headers,
            body: body.into(),
            broke,
        }
    }

    /// Empty if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// `X-Cache`.
    pub fn cache(&self) -> &str {
        self.header("x-cache")
    }

    /// A parameter of `Cache-Status`, such as `key` or `detail`. Empty if it is absent.
    pub fn cache_status(&self, parameter: &str) -> &str {
        let mut parameters = self
            .header("cache-status")
            .split("; ")
            .filter_map(|it| it.split_once('='));
        parameters
            .find(|(name, _)| *name == parameter)
            .map_or("", |(_, value)| value.trim_matches('"'))
    }

    pub fn body_text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The JSON events of a stream.
    pub fn events(&self) -> Vec<Value> {
        let body = self.body_text();
        let data = body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter_map(|data| serde_json::from_str(data).ok())
            .collect()
    }

    /// What the model said, in any of the three APIs, streamed or not.
    pub fn text(&self) -> String {
        let (values, places) = if self.header("content-type").starts_with("text/event-stream") {
            (
                self.events(),
                ["/choices/0/delta/content", "/delta", "/delta/text"],
            )
        } else {
            (
                vec![self.json()],
                [
                    "/choices/0/message/content",
                    "/output/0/content/0/text",
                    "/content/0/text",
                ],
            )
        };
        values
            .iter()
            .filter_map(|value| places.iter().find_map(|at| value.pointer(at)?.as_str()))
            .collect()
    }
}
