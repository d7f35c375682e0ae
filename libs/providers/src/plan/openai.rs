//! OpenAI's `prompt_cache_key`, and a breakpoint for the models that take one.

use cachecar_core::KeyHasher;
use cachecar_core::json::{Edits, Node};
use cachecar_wire::{Conversation, Directive, Place, Prompt, Role};

use super::{Support, prefix, size};
use crate::Target;

pub fn plan<'a>(
    target: &Target,
    dialect: &dyn Conversation,
    fields: Node<'a>,
    support: Support,
    edits: &mut Edits<'a>,
) {
    let prompt = dialect.read(fields);
    let key = format!("cachecar-{}", &key(target, &prompt, support)[..32]);
    dialect.direct(fields, Directive::Key(&key), edits);

    let is_long_enough = |&turns: &usize| support.is_reached_by(size(prefix(&prompt, turns)));
    let mut ends = (1..prompt.turns.len()).rev().take_while(is_long_enough);
    let mut mark = |turns: usize| {
        let turn = &prompt.turns[turns - 1];
        (turn.blocks.last()).is_some_and(|block| dialect.mark(Place::Block(turn, block), edits))
    };
    // Explicit mode with no breakpoint would turn the cache off.
    if support.breakpoints && ends.any(&mut mark) {
        dialect.direct(fields, Directive::Explicit, edits);
    }
}

/// Hashes only what no later turn changes. Tools and system messages that are long enough to be
/// cached make a key that conversations share; otherwise the opening message sets this one apart.
fn key(target: &Target, prompt: &Prompt<'_>, support: Support) -> String {
    let head = prompt
        .turns
        .iter()
        .take_while(|it| it.role == Role::System)
        .count();
    let turns = head + usize::from(!support.is_reached_by(size(prefix(prompt, head))));
    let mut hasher = KeyHasher::default();
    hasher.part(&**target.provider()).part(&**target.model());
    for node in prefix(prompt, turns) {
        hasher.part(node.raw());
    }
    hasher.finish().to_string()
}
