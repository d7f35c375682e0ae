//! The `systemPrompt` step.

use std::borrow::Cow;

use cachecar_core::json::{Edits, Json, JsonError, Node};
use cachecar_crds::chain::spec::Placement;
use cachecar_wire::Conversation;

/// The texts of the system prompt, in order. An empty one is none.
pub fn read<'a>(dialect: &dyn Conversation, body: &'a Json) -> Vec<Cow<'a, str>> {
    let prompt = dialect.read(body.root());
    let texts = prompt.system_texts().filter_map(Node::as_str);
    texts.filter(|text| !text.trim().is_empty()).collect()
}

/// Puts `content` first, and with `Override` removes every other system prompt.
pub fn write(
    dialect: &dyn Conversation,
    body: &Json,
    content: &str,
    placement: Placement,
) -> Result<Json, JsonError> {
    let mut edits = Edits::new(body);
    if placement == Placement::Override {
        dialect.remove_system(body.root(), &mut edits);
        return write(dialect, &edits.into_json()?, content, Placement::Prepend);
    }
    dialect.prepend_system(body.root(), content, &mut edits);
    edits.into_json()
}
