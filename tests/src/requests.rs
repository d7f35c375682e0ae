//! The smallest valid request for each endpoint.

use serde_json::{Value, json};

pub const CHAT: &str = "/v1/chat/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";
pub const EMBEDDINGS: &str = "/v1/embeddings";
pub const SYSTEM_ONE: &str = "/v1/systemone";

/// The endpoints at which a model writes text.
pub const GENERATING: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

/// Asks model `m` one thing, in the shape that `path` takes.
pub fn ask(path: &str, text: &str) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    let questions = json!({"q": {"type": "noul", "instructions": "Is it true?"}});
    match path {
        CHAT => json!({"model": "m", "messages": messages}),
        MESSAGES => json!({"model": "m", "max_tokens": 100, "messages": messages}),
        RESPONSES | EMBEDDINGS => json!({"model": "m", "input": text}),
        "/v1/systemone/permute" => json!({"request": ask(SYSTEM_ONE, text), "question": "q"}),
        _ => json!({"model": "m", "state": text, "questions": questions}),
    }
}

pub fn chat(text: &str) -> Value {
    ask(CHAT, text)
}

pub fn streamed(request: Value) -> Value {
    with(request, json!({"stream": true}))
}

/// The request with more top-level fields.
pub fn with(mut request: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        request[name] = value.clone();
    }
    request
}
