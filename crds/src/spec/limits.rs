//! `spec.limits`: bounds on what the sidecar holds in memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CacheConfigSpec;
use crate::Problems;
use crate::value::ByteSize;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// The largest request body, before and after decompression. Default: 32Mi.
    pub request_body: Option<ByteSize>,
    /// The largest answer that does not stream. A larger one is a fault of its target. Default:
    /// 128Mi.
    pub answer: Option<ByteSize>,
    /// The largest answer that is stored. A larger one is still delivered. Default: 4Mi.
    pub stored_answer: Option<ByteSize>,
    /// The largest stream that guardrails hold back to check it whole. A larger one is a fault of
    /// the steps that wait for it. Default: 16Mi.
    pub held_answer: Option<ByteSize>,
    /// The total of request bodies held at once; past it, new requests get 503. Streams that are
    /// held for a guardrail may take as much again, and so may those recorded for storing.
    /// Default: 48Mi, or one and a half times `requestBody` if that is more.
    pub buffered: Option<ByteSize>,
}

impl Limits {
    pub fn request_body(&self) -> usize {
        self.request_body.map_or(32 << 20, |size| size.0)
    }

    pub fn answer(&self) -> usize {
        self.answer.map_or(128 << 20, |size| size.0)
    }

    pub fn stored_answer(&self) -> usize {
        self.stored_answer.map_or(4 << 20, |size| size.0)
    }

    pub fn held_answer(&self) -> usize {
        self.held_answer.map_or(16 << 20, |size| size.0)
    }

    pub fn buffered(&self) -> usize {
        let default = (self.request_body() / 2).saturating_mul(3).max(48 << 20);
        self.buffered.map_or(default, |size| size.0)
    }
}

pub(super) fn validate(spec: &CacheConfigSpec, problems: &mut Problems<'_>) {
    let limits = spec.limits.unwrap_or_default();
    if limits.buffered() < limits.request_body() {
        problems.invalid("spec.limits.buffered", "must be at least `requestBody`");
    }
}
