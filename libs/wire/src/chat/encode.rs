//! A draft as a chat completion, or as the chunks of one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::encode::{Draft, Step, Written, with, without};
use crate::thought::is_labelled;
use crate::usage::PROMPT_AND_COMPLETION;
use crate::{Finish, PartKind};

/// Tells a full context window from the request's own limit, since only that may be stored.
pub const WINDOW: &str = "model_context_window_exceeded";

pub fn completion(draft: &Draft) -> Value {
    let choice = |index| {
        let mut message = json!({"role": "assistant", "content": null});
        let (calls, texts): (Vec<_>, _) = draft
            .blocks_of(index)
            .partition(|it| it.part.kind.is_call());
        for (name, text) in texts.iter().filter_map(|it| Some((member(it)?, &it.text))) {
            message[name] = [message[name].as_str().unwrap_or_default(), text]
                .concat()
                .into();
        }
        let details: Vec<_> = texts.iter().filter_map(|it| detail(draft, it)).collect();
        if !details.is_empty() {
            message["reasoning_details"] = details.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().map(|it| call(draft, it)).collect();
        } else if message["content"].is_null() {
            message["content"] = "".into();
        }
        finished(draft, index, json!({"index": index, "message": message}))
    };
    let choices = choices(draft).map(choice).collect();
    let answer = envelope(draft, "chat.completion", choices);
    with(&answer, json!({"usage": usage(draft)}))
}

pub fn chunks(draft: &Draft, step: Step<'_>) -> Vec<Value> {
    let chunk = |choices| envelope(draft, "chat.completion.chunk", choices);
    let (block, mut delta) = match step {
        Step::Close(place) if let Some(detail) = detail(draft, &draft.blocks[place]) => {
            (&draft.blocks[place], json!({"reasoning_details": [detail]}))
        }
        Step::Begin | Step::Close(_) => return Vec::new(),
        Step::End => {
            let last = |index| {
                let role = (!draft.blocks_of(index).any(has_been_told))
                    .then(|| json!({"role": "assistant"}));
                let choice = json!({"index": index, "delta": role.unwrap_or(json!({}))});
                chunk(vec![finished(draft, index, choice)])
            };
            let usage = usage(draft);
            let reports = draft.reports_usage || (draft.is_native && !usage.is_null());
            let usage = reports.then(|| with(&chunk(Vec::new()), json!({"usage": usage})));
            return choices(draft).map(last).chain(usage).collect();
        }
        Step::Open(place) => {
            let block = &draft.blocks[place];
            let is_call = block.part.kind.is_call();
            (
                block,
                if is_call {
                    in_calls(draft, block, call(draft, block))
                } else {
                    json!({})
                },
            )
        }
        Step::Delta(place, text) => {
            let block = &draft.blocks[place];
            match member(block) {
                Some(name) => (block, json!({name: text})),
                None if block.part.kind.is_call() => {
                    let [holder, input] = call_members(block);
                    (
                        block,
                        in_calls(draft, block, json!({holder: {input: text}})),
                    )
                }
                None => return Vec::new(),
            }
        }
    };
    let index = block.part.choice;
    let says_something = delta != json!({});
    let begins_block = match step {
        Step::Delta(_, text) => !block.part.kind.is_call() && text.len() == block.text.len(),
        _ => block.text.is_empty(),
    };
    let mut others = draft
        .blocks_of(index)
        .filter(|it| it.position != block.position);
    if begins_block && !others.any(has_been_told) {
        delta["role"] = "assistant".into();
    }
    let choice = json!({"index": index, "delta": delta, "finish_reason": null});
    says_something
        .then(|| chunk(vec![choice]))
        .into_iter()
        .collect()
}

fn has_been_told(block: &Written) -> bool {
    let has_text = member(block).is_some() && !block.text.is_empty();
    has_text || block.part.kind.is_call() || is_labelled(&block.signature)
}

fn choices(draft: &Draft) -> impl Iterator<Item = u32> {
    let begun = draft.blocks.iter().map(|it| it.part.choice);
    BTreeSet::from_iter(begun.chain(draft.finishes.keys().copied())).into_iter()
}

fn envelope(draft: &Draft, kind: &str, choices: Vec<Value>) -> Value {
    let fresh = || {
        let id = format!("chatcmpl-{}", draft.nonce);
        json!({"id": id, "object": kind, "created": draft.created, "model": draft.model})
    };
    let about = without(draft.envelope_or(fresh), &["obfuscation", "usage"]);
    with(&about, json!({"object": kind, "choices": choices}))
}

fn usage(draft: &Draft) -> Value {
    match draft.is_native {
        true => draft.envelope["usage"].clone(),
        false => PROMPT_AND_COMPLETION.write(draft.tokens),
    }
}

fn member(block: &Written) -> Option<&'static str> {
    match block.part.kind {
        PartKind::Text => Some("content"),
        PartKind::Thinking => Some("reasoning_content"),
        PartKind::Refusal => Some("refusal"),
        _ => None,
    }
}

/// Thinking that its provider wants back, in the form that OpenRouter made common.
fn detail(draft: &Draft, block: &Written) -> Option<Value> {
    let earlier = draft
        .blocks_of(block.part.choice)
        .filter(|it| it.position < block.position);
    is_labelled(&block.signature).then(|| {
        let index = earlier.filter(|it| is_labelled(&it.signature)).count();
        json!({"type": "reasoning.text", "index": index, "text": block.text, "signature": block.signature})
    })
}

fn call_members(block: &Written) -> [&'static str; 2] {
    match block.part.kind {
        PartKind::FreeCall => ["custom", "input"],
        _ => ["function", "arguments"],
    }
}

fn call(draft: &Draft, block: &Written) -> Value {
    let [holder, input] = call_members(block);
    let id = block.signed_call_id(draft);
    let call = json!({"id": id, "type": holder, holder: {"name": block.name, input: block.text}});
    with(&block.native, call)
}

fn in_calls(draft: &Draft, block: &Written, call: Value) -> Value {
    let calls = draft
        .blocks_of(block.part.choice)
        .filter(|it| it.part.kind.is_call());
    let index = calls.filter(|it| it.position < block.position).count();
    json!({"tool_calls": [with(&call, json!({"index": index}))]})
}

fn finished(draft: &Draft, index: u32, mut choice: Value) -> Value {
    choice["finish_reason"] = draft.finish(index, |finish| match finish {
        Finish::Stop if draft.has_calls(index) => "tool_calls",
        Finish::Stop => "stop",
        Finish::TokenLimit | Finish::ContextWindow => "length",
        Finish::Filtered | Finish::Aborted | Finish::Other => "content_filter",
    });
    if matches!(draft.finishes.get(&index), Some((Finish::ContextWindow, _))) {
        choice["native_finish_reason"] = WINDOW.into();
    }
    choice
}
