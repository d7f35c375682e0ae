//! Gemini's cached-content objects: made once for a prefix, and used while they live.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cachecar_core::json::{Edits, Json, Node, quote};
use cachecar_core::{Key, KeyHasher};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Support;
use super::prompt::size;
use crate::Target;
use crate::body::Chunks;
use crate::headers::X_GOOG_API_KEY;
use crate::translate::model_name;

const TTL: Duration = Duration::from_mins(5);
/// An object is retired this much early, so that it can't expire under a request.
const MARGIN: Duration = Duration::from_secs(15);
/// The longest that requests wait for an object, and how long a failure is remembered.
const PATIENCE: Duration = Duration::from_secs(10);
const BACK_OFF: Duration = Duration::from_secs(30);
const MOST_OBJECTS: usize = 1024;
const LARGEST_ANSWER: usize = 1 << 20;
/// These move into the object: a request that repeats them is refused.
const HEAD: [&str; 3] = ["systemInstruction", "tools", "toolConfig"];

/// An object's name once it has been created; `None` if that failed.
type Name = Shared<BoxFuture<'static, Option<Arc<str>>>>;

/// The objects of one provider, by the hash of their model, credential and content.
#[derive(Default)]
pub struct Objects(Mutex<HashMap<Key, Object>>);

struct Object {
    name: Name,
    until: Instant,
    is_reused: bool,
}

impl Object {
    fn new(name: Name, life: Duration) -> Self {
        Self {
            name,
            until: Instant::now() + life,
            is_reused: false,
        }
    }

    fn reuse(&mut self) -> Name {
        self.is_reused = true;
        self.name.clone()
    }

    /// Keeps requests from making this object again for a while.
    fn failed() -> Self {
        Self::new(std::future::ready(None).boxed().shared(), BACK_OFF)
    }
}

/// One way to cut a request: the head and this many turns go into an object.
#[derive(Clone, Copy)]
struct Cut {
    turns: usize,
    size: usize,
    key: Key,
}

pub async fn plan<'a>(
    target: &Target,
    body: Node<'a>,
    support: Support,
    headers: HeaderMap,
    edits: &mut Edits<'a>,
) -> Result<Key, &'static str> {
    let turns: Vec<_> = body.list("contents").collect();
    let cuts = cuts(target, body, &turns, &headers);
    let create = |cut: Cut| {
        let object = object(target, body, &turns[..cut.turns]);
        // A task of its own: the first request may leave while others wait for the name.
        let task = tokio::spawn(create(target.clone(), headers, object, cut.key));
        task.map(|name| name.ok().flatten()).boxed().shared()
    };
    let (cut, name) = target.upstream.objects.choose(&cuts, support, create)?;
    let name = name.await.ok_or("failed")?;

    let (contents, first_sent) = body
        .get("contents")
        .zip(turns.get(cut.turns))
        .ok_or("too_short")?;
    edits.remove_items(contents, |turn| turn.span().start < first_sent.span().start);
    edits.remove_members(body, |name| HEAD.iter().any(|it| name.is(it)));
    edits.set(body, "cachedContent", &quote(&name));
    Ok(cut.key)
}

/// Every cut that leaves a turn to send, shortest first.
fn cuts(target: &Target, body: Node<'_>, turns: &[Node<'_>], headers: &HeaderMap) -> Vec<Cut> {
    let credential = headers.get(X_GOOG_API_KEY).map(|key| key.as_bytes());
    let head = HEAD.map(|name| body.get(name));
    let mut hasher = KeyHasher::default();
    hasher
        .part(&**target.model())
        .part(credential.unwrap_or_default());
    for part in head {
        hasher.part(part.map(Node::raw).unwrap_or_default());
    }
    let mut next = Cut {
        turns: 0,
        size: size(head.into_iter().flatten()),
        key: hasher.finish(),
    };
    let before = |turn: &Node<'_>| {
        let cut = next;
        next = Cut {
            turns: cut.turns + 1,
            size: cut.size + turn.raw().len(),
            key: KeyHasher::default()
                .part(cut.key.0)
                .part(turn.raw())
                .finish(),
        };
        cut
    };
    turns.iter().map(before).collect()
}

impl Objects {
    /// An object is billed while it lives, so a conversation keeps the one that it has until the
    /// turns since then are worth caching by themselves.
    fn choose(
        &self,
        cuts: &[Cut],
        support: Support,
        create: impl FnOnce(Cut) -> Name,
    ) -> Result<(Cut, Name), &'static str> {
        let longest = *cuts.last().ok_or("too_short")?;
        let now = Instant::now();
        let mut objects = self.0.lock();
        objects.retain(|_, object| object.until > now);
        let mut live = cuts.iter().rev();
        let live = live.find_map(|cut| Some((*cut, objects.get_mut(&cut.key)?.reuse())));
        let uncached = longest.size - live.as_ref().map_or(0, |(cut, _)| cut.size);
        if !support.is_reached_by(uncached) {
            return live.ok_or("too_short");
        }
        if objects.len() >= MOST_OBJECTS {
            return live.ok_or("failed");
        }
        let name = create(longest);
        objects.insert(longest.key, Object::new(name.clone(), TTL - MARGIN));
        Ok((longest, name))
    }

    /// After a request that named an object failed with this status.
    pub fn failed(&self, key: Key, status: StatusCode) {
        let mut objects = self.0.lock();
        let Some(object) = objects.get_mut(&key) else {
            return;
        };
        match status.as_u16() {
            // It has gone, so the next request makes another.
            403 | 404 if object.is_reused => drop(objects.remove(&key)),
            // The provider's trouble, not the object's.
            408 | 429 | 500.. => {}
            _ => *object = Object::failed(),
        }
    }
}

fn object(target: &Target, body: Node<'_>, turns: &[Node<'_>]) -> Bytes {
    let model = quote(&format!("models/{}", model_name(target.model())));
    let mut object = Vec::with_capacity(body.raw().len() + model.len() + 64);
    object.extend(format!(r#"{{"model":{model},"ttl":"{}s""#, TTL.as_secs()).bytes());
    for (name, part) in HEAD.iter().filter_map(|name| Some((name, body.get(name)?))) {
        object.extend(format!(r#","{name}":"#).bytes());
        object.extend_from_slice(part.raw());
    }
    for (index, turn) in turns.iter().enumerate() {
        object.extend(if index == 0 { r#","contents":["# } else { "," }.bytes());
        object.extend_from_slice(turn.raw());
    }
    object.extend(if turns.is_empty() { "}" } else { "]}" }.bytes());
    object.into()
}

async fn create(target: Target, headers: HeaderMap, object: Bytes, key: Key) -> Option<Arc<str>> {
    let upstream = &target.upstream;
    let exchange = async {
        let mut request = http::Request::new(object.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = upstream.uri("/v1beta/cachedContents", None).ok()?;
        *request.headers_mut() = headers;
        let (mut head, body) = upstream.client.send(request).await.ok()?.into_parts();
        let chunks = Chunks::new(&mut head.headers, body, PATIENCE).ok()?;
        let created = Json::parse(chunks.whole(None, LARGEST_ANSWER).await.ok()?).ok()?;
        let name = created
            .root()
            .text("name")
            .filter(|_| head.status.is_success())?;
        Some(Arc::from(name))
    };
    let patience = PATIENCE.min(upstream.settings.failover.first_byte_timeout());
    let name = tokio::time::timeout(patience, exchange)
        .await
        .ok()
        .flatten();
    if name.is_none() {
        upstream.objects.0.lock().insert(key, Object::failed());
    }
    name
}
