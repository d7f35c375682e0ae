//! The answer so far, from which each dialect's encoder writes.

use std::collections::BTreeMap;

use cachecar_core::Tokens;
use cachecar_core::json::Json;
use serde_json::{Value, json};

use crate::call_id::CallId;
use crate::{Finish, Part};

pub struct Draft {
    /// Whether the pieces come from this same dialect.
    pub is_native: bool,
    /// What a native answer says about itself. Otherwise null.
    pub envelope: Value,
    /// Makes the ids of an answer that brings none.
    pub nonce: String,
    pub created: u64,
    pub model: String,
    pub blocks: Vec<Written>,
    /// By choice, with the provider's own word.
    pub finishes: BTreeMap<u32, (Finish, String)>,
    pub tokens: Tokens,
    /// Whether a stream has its usage, where the request decides that.
    pub reports_usage: bool,
}

pub struct Written {
    pub part: Part,
    /// Of a call.
    pub id: String,
    pub name: String,
    /// The block as this same dialect wrote it. Otherwise null.
    pub native: Value,
    pub namespace: Option<String>,
    /// The arguments so far of a function that stands for a tool of free text.
    pub(super) wrapped: Option<String>,
    pub text: String,
    pub signature: String,
    pub citations: Vec<Value>,
    /// Its place among the blocks that have been opened, once it has been.
    pub position: Option<usize>,
}

impl Draft {
    /// The blocks of a choice that have been opened.
    pub fn blocks_of(&self, choice: u32) -> impl Iterator<Item = &Written> {
        let blocks = self.blocks.iter();
        blocks.filter(move |it| it.part.choice == choice && it.position.is_some())
    }

    pub fn has_calls(&self, choice: u32) -> bool {
        self.blocks_of(choice).any(|it| it.part.kind.is_call())
    }

    /// Why a choice stopped: a native answer's own word, or else what `word` makes of it.
    pub fn finish(&self, choice: u32, word: impl FnOnce(Finish) -> &'static str) -> Value {
        match self.finishes.get(&choice) {
            Some((_, own)) if self.is_native => own.as_str().into(),
            finish => finish.map(|(finish, _)| word(*finish)).into(),
        }
    }

    /// A native answer's own envelope, or else this one.
    pub fn envelope_or(&self, fresh: impl FnOnce() -> Value) -> Value {
        match self.envelope.is_object() {
            true => self.envelope.clone(),
            false => fresh(),
        }
    }
}

impl Written {
    pub(super) fn needs_no_text(&self) -> bool {
        self.part.kind.is_call() || !self.native.is_null() || !self.signature.is_empty()
    }

    /// A call's id, which is made up if the provider gave none.
    pub fn call_id(&self, draft: &Draft) -> String {
        match self.id.is_empty() {
            true => format!("call_{}{}", &draft.nonce[..16], self.part.number),
            false => self.id.clone(),
        }
    }

    /// That id with the call's signature inside, for a dialect that has no other place for one.
    pub fn signed_call_id(&self, draft: &Draft) -> String {
        CallId::write(&self.call_id(draft), &self.signature)
    }

    /// A call's input as an object. What is cut short or names a member twice stays text, so
    /// that none of it is lost.
    pub fn input(&self) -> Value {
        let json = Json::parse(self.text.clone()).ok();
        let value = json.and_then(|it| serde_json::from_slice(it.bytes()).ok());
        match value.filter(Value::is_object) {
            None if self.text.is_empty() => json!({}),
            value => value.unwrap_or_else(|| self.text.as_str().into()),
        }
    }
}
