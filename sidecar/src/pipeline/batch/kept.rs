//! Vectors as the exact tier keeps them, and the answer that a list of them makes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use cachecar_core::{Entry, Key, Tokens};
use cachecar_exact::Absence;
use cachecar_wire::embeddings::{self, Vector};
use futures_util::stream;

use crate::gateway::Loaded;
use crate::pipeline::Call;
use crate::pipeline::detail::Source;
use crate::pipeline::lookup::Hit;

/// One input's entry. Its body is `origin`, then `vector`.
#[derive(Clone)]
pub struct Kept {
    pub entry: Arc<Entry>,
    /// The key of the request that bought it.
    origin: Key,
    pub vector: Vector,
}

/// One for each input of a request, all alike.
#[derive(Clone)]
pub struct Vectors(Arc<[Kept]>);

impl Kept {
    /// `request` is the entry that the whole answer would have been.
    pub fn new(request: &Entry, key: Key, vector: &Vector, tokens: u64) -> Self {
        let body = Bytes::from([&request.key.0, &vector.0[..]].concat());
        Self {
            origin: request.key,
            vector: Vector(body.slice(size_of::<Key>()..)),
            entry: Arc::new(Entry {
                key,
                body,
                tokens: input(tokens),
                ..request.clone()
            }),
        }
    }

    pub fn read(loaded: &Loaded, call: &Call, entry: Arc<Entry>) -> Result<Self, Absence> {
        let (origin, vector) = (entry.body.split_first_chunk()).ok_or(Absence::Unreadable)?;
        let kept = Self {
            origin: Key(*origin),
            vector: Vector(entry.body.slice_ref(vector)),
            entry,
        };
        match kept.is_purged(loaded, call) {
            true => Err(Absence::Purged),
            false => Ok(kept),
        }
    }

    /// `Cache-Status` shows a request's key. A purge of that voids what the request bought, for
    /// everyone, and all that the request itself could be served.
    fn is_purged(&self, loaded: &Loaded, call: &Call) -> bool {
        let mut alias = Entry::clone(&self.entry);
        [self.entry.key, self.origin, call.key]
            .into_iter()
            .any(|key| {
                alias.key = key;
                loaded.exact.is_purged(&alias)
            })
    }

    /// An entry that holds the answer to this input alone.
    pub fn alone(&self) -> Entry {
        let pieces = embeddings::join(vec![self.vector.clone()], self.entry.tokens.input, None);
        Entry {
            body: pieces.flatten().collect(),
            ..Entry::clone(&self.entry)
        }
    }
}

impl Vectors {
    pub(super) fn new(kept: Vec<Kept>) -> Option<Self> {
        let first = &kept.first()?.vector;
        (kept.iter().all(|it| it.vector.is_like(first))).then(|| Self(kept.into()))
    }

    /// What the inputs cost when they were bought.
    pub(super) fn tokens(&self) -> u64 {
        let each = self.0.iter().map(|it| it.entry.tokens.input);
        each.fold(0, u64::saturating_add)
    }

    /// Its entry has no body. It is as old as the oldest vector, and ends with the first to expire.
    pub(super) fn hit(self, call: &Call, source: Source) -> Hit {
        let entries = || self.0.iter().map(|it| &*it.entry);
        let oldest = entries().min_by_key(|it| it.stored_at);
        let mut entry = oldest.expect("there is at least one vector").clone();
        for other in entries() {
            let later = other.stored_at.duration_since(entry.stored_at);
            let end = later.unwrap_or_default().saturating_add(other.ttl);
            entry.ttl = entry.ttl.min(end);
            entry.purge_epoch = entry.purge_epoch.min(other.purge_epoch);
        }
        (entry.key, entry.body, entry.tokens) = (call.key, Bytes::new(), input(self.tokens()));
        Hit {
            vectors: Some(self),
            ..Hit::exact(Arc::new(entry), source)
        }
    }

    pub fn are_purged(&self, loaded: &Loaded, call: &Call) -> bool {
        self.0.iter().any(|it| it.is_purged(loaded, call))
    }

    /// It is written as the app reads it, so however large it is it takes no memory.
    pub fn body(&self, cached: Option<u64>) -> Body {
        let vectors = self.0.iter().map(|it| it.vector.clone()).collect();
        let pieces = embeddings::join(vectors, self.tokens(), cached);
        Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)))
    }

    pub(super) fn first(&self) -> &Kept {
        &self.0[0]
    }
}

pub fn input(tokens: u64) -> Tokens {
    Tokens {
        input: tokens,
        ..Tokens::default()
    }
}
