//! Token counts, in one form for every API.

use serde::{Deserialize, Serialize};

use crate::Endpoint;
use crate::json::Node;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    /// All input, with what the provider read from or wrote to its prompt cache.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for the longer time, which costs more.
    pub cache_write_1h: u64,
    /// All output, reasoning included.
    pub output: u64,
    pub reasoning: u64,
}

impl Tokens {
    /// Takes the counts that a `usage` object has and keeps the others, as streams require.
    pub(crate) fn update(&mut self, endpoint: Endpoint, usage: Node<'_>) {
        let count = |path: &[&str], old: u64| usage.at(path).and_then(Node::as_u64).unwrap_or(old);
        if endpoint == Endpoint::Messages {
            // Anthropic's `input_tokens` leaves out the cached ones.
            let uncached = count(&["input_tokens"], self.uncached_input());
            self.cache_read = count(&["cache_read_input_tokens"], self.cache_read);
            self.cache_write = count(&["cache_creation_input_tokens"], self.cache_write);
            self.input = uncached
                .saturating_add(self.cache_read)
                .saturating_add(self.cache_write);
            self.output = count(&["output_tokens"], self.output);
            return;
        }
        let [input, input_details, output, output_details] = match endpoint {
            Endpoint::Chat | Endpoint::Embeddings => [
                "prompt_tokens",
                "prompt_tokens_details",
                "completion_tokens",
                "completion_tokens_details",
            ],
            _ => [
                "input_tokens",
                "input_tokens_details",
                "output_tokens",
                "output_tokens_details",
            ],
        };
        self.input = count(&[input], self.input);
        self.cache_read = count(&[input_details, "cached_tokens"], self.cache_read);
        self.cache_write = count(&[input_details, "cache_write_tokens"], self.cache_write);
        self.output = count(&[output], self.output);
        self.reasoning = count(&[output_details, "reasoning_tokens"], self.reasoning);
    }

    pub fn uncached_input(&self) -> u64 {
        self.input
            .saturating_sub(self.cache_read)
            .saturating_sub(self.cache_write)
    }
}
