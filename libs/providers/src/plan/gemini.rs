//! Gemini's cached-content objects: made once for a prefix, and used while they live.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cachecar_core::json::{Edits, Node};
use cachecar_core::{Key, KeyHasher, Purpose, Tokens};
use cachecar_wire::gemini::cache;
use cachecar_wire::{Api, Event, Request};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Support, size};
use crate::door::Tab;
use crate::observe::Planned;
use crate::{Target, open_tab};

const TTL: Duration = Duration::from_mins(5);
/// An object is retired this much early, so that it can't expire under a request.
const MARGIN: Duration = Duration::from_secs(15);
/// The longest that requests wait for an object, and how long a failure is remembered.
const PATIENCE: Duration = Duration::from_secs(10);
const BACK_OFF: Duration = Duration::from_secs(30);
const MOST_OBJECTS: usize = 1024;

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
    request: &Request,
    body: Node<'a>,
    support: Support,
    headers: HeaderMap,
    edits: &mut Edits<'a>,
) -> Result<Key, Planned> {
    let turns = cache::turns(body);
    let cuts = cuts(target, body, &turns, &headers);
    let create = |cut: Cut| {
        let object = cache::object(body, cut.turns, target.model(), TTL);
        let tab = open_tab(Purpose::CacheObject, target, request, request);
        // A task of its own: the first request may leave while others wait for the name.
        let task = tokio::spawn(create(target.clone(), tab, headers, object, cut.key));
        task.map(|name| name.ok().flatten()).boxed().shared()
    };
    let (cut, name) = target.upstream.objects.choose(&cuts, support, create)?;
    let name = name.await.ok_or(Planned::Failed)?;

    cache::refer(body, cut.turns, &name, edits).ok_or(Planned::TooShort)?;
    Ok(cut.key)
}

/// Every cut that leaves a turn to send, shortest first.
fn cuts(target: &Target, body: Node<'_>, turns: &[Node<'_>], headers: &HeaderMap) -> Vec<Cut> {
    let credential = headers
        .get(Api::Gemini.key_header().0)
        .map(|key| key.as_bytes());
    let head = cache::head(body);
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
    ) -> Result<(Cut, Name), Planned> {
        let longest = *cuts.last().ok_or(Planned::TooShort)?;
        let now = Instant::now();
        let mut objects = self.0.lock();
        objects.retain(|_, object| object.until > now);
        let mut live = cuts.iter().rev();
        let live = live.find_map(|cut| Some((*cut, objects.get_mut(&cut.key)?.reuse())));
        let uncached = longest.size - live.as_ref().map_or(0, |(cut, _)| cut.size);
        if !support.is_reached_by(uncached) {
            return live.ok_or(Planned::TooShort);
        }
        if objects.len() >= MOST_OBJECTS {
            return live.ok_or(Planned::Failed);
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

async fn create(
    target: Target,
    mut tab: Tab,
    headers: HeaderMap,
    object: Bytes,
    key: Key,
) -> Option<Arc<str>> {
    let upstream = &target.upstream;
    let exchange = async {
        let mut request = http::Request::new(object);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = upstream.uri(cache::PATH, None).ok()?;
        *request.headers_mut() = headers;
        let reply = upstream
            .permit(&tab.meter, None)
            .ok()?
            .send(request, 0)
            .await
            .ok()?;
        let (head, begun) = reply.begin().await.ok()?;
        let created = begun.whole(Event::plain).await.ok()?;
        let (name, input) = cache::created(created.json().filter(|_| head.status.is_success())?)?;
        tab.reported(
            None,
            Tokens {
                input,
                ..Tokens::default()
            },
        );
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
