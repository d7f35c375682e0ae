//! A draft as a Gemini answer, or as the events of one.

use serde_json::{Value, json};

use crate::encode::{Draft, Step, Written, with, without};
use crate::{Finish, PartKind};

pub fn answer(draft: &Draft) -> Value {
    finished(draft, |index| {
        draft
            .blocks_of(index)
            .map(|it| part(it, &it.text))
            .collect()
    })
}

/// Text comes as it is written, and all else whole.
pub fn event(draft: &Draft, step: Step<'_>) -> Option<Value> {
    let is_prose =
        |block: &Written| !block.part.kind.is_call() && block.part.kind != PartKind::Other;
    let (block, text) = match step {
        Step::Delta(place, text) if is_prose(&draft.blocks[place]) => (&draft.blocks[place], text),
        Step::Close(place) if !is_prose(&draft.blocks[place]) => (&draft.blocks[place], ""),
        Step::End => return Some(finished(draft, |_| vec![json!({"text": ""})])),
        _ => return None,
    };
    let candidate = candidate(block.part.choice, vec![part(block, text)]);
    let about = without(envelope(draft), &["usageMetadata"]);
    Some(with(&about, json!({"candidates": [candidate]})))
}

fn finished(draft: &Draft, parts: impl Fn(u32) -> Vec<Value>) -> Value {
    let finished = |&index: &u32| {
        let reason = draft.finish(index, |finish| match finish {
            Finish::Stop => "STOP",
            Finish::TokenLimit | Finish::ContextWindow => "MAX_TOKENS",
            Finish::Filtered => "SAFETY",
            Finish::Aborted | Finish::Other => "OTHER",
        });
        with(
            &candidate(index, parts(index)),
            json!({"finishReason": reason}),
        )
    };
    let candidates: Value = draft.finishes.keys().map(finished).collect();
    with(&envelope(draft), json!({"candidates": candidates}))
}

fn envelope(draft: &Draft) -> Value {
    let tokens = draft.tokens;
    draft.envelope_or(|| {
        json!({
            "responseId": draft.nonce,
            "modelVersion": draft.model,
            "usageMetadata": {
                "promptTokenCount": tokens.input,
                "cachedContentTokenCount": tokens.cache_read,
                "candidatesTokenCount": tokens.output.saturating_sub(tokens.reasoning),
                "thoughtsTokenCount": tokens.reasoning,
                "totalTokenCount": tokens.input.saturating_add(tokens.output),
            },
        })
    })
}

fn candidate(index: u32, parts: Vec<Value>) -> Value {
    json!({"index": index, "content": {"role": "model", "parts": parts}})
}

fn part(block: &Written, text: &str) -> Value {
    match block.part.kind {
        PartKind::Other => block.native.clone(),
        PartKind::Thinking => json!({"text": text, "thought": true}),
        PartKind::Call | PartKind::FreeCall => {
            let mut part = json!({"functionCall": {"name": block.name, "args": block.input()}});
            if !block.id.is_empty() {
                part["functionCall"]["id"] = block.id.as_str().into();
            }
            if !block.signature.is_empty() {
                part["thoughtSignature"] = block.signature.as_str().into();
            }
            part
        }
        _ => json!({"text": text}),
    }
}
