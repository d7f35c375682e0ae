//! Where a prompt can take marks, and how the chosen ones are put there.

use cachecar_core::json::{Edits, Node};
use cachecar_wire::{Block, Content, Conversation, Directive, Place, Prompt, Role};

use super::Support;
use super::choose::Choice;
use super::outline::{Outline, Sketch};
use super::terms::{Manner, Terms};

/// Where a stop is in the body.
pub struct Position<'p, 'a> {
    place: Place<'p, 'a>,
    is_last: bool,
}

pub fn outline<'p, 'a>(
    dialect: &dyn Conversation,
    prompt: &'p Prompt<'a>,
    support: Support,
    terms: &Terms,
    mut sketch: Sketch<'_, Position<'p, 'a>>,
) -> (Outline, Vec<Position<'p, 'a>>) {
    for tool in &prompt.tools {
        sketch.add(Role::System, tool.node.raw());
    }
    let tools = prompt.tools.last().map(Place::Tool);
    if let Some(place) = tools.filter(|&it| support.marks_tools && dialect.takes_mark(it)) {
        let is_last = false;
        sketch.stop(Position { place, is_last });
    }
    let turns = prompt.turns.iter();
    let mut blocks =
        (turns.flat_map(|turn| turn.blocks.iter().map(move |it| (turn, it)))).peekable();
    while let Some((turn, block)) = blocks.next() {
        sketch.add(turn.role, content(block));
        let (place, is_last) = (Place::Block(turn, block), blocks.peek().is_none());
        // There the provider's own mark goes where a request's can't.
        let is_default = is_last && terms.manner == Manner::OptOut && turn.role != Role::Assistant;
        if is_default || dialect.takes_mark(place) {
            sketch.stop(Position { place, is_last });
        }
    }
    sketch.finish()
}

/// The same for a string and for the part that it stands for.
pub fn content<'a>(block: &Block<'a>) -> &'a [u8] {
    match block.content {
        Content::Text(text) => text.raw(),
        _ => block.node.raw(),
    }
}

pub fn apply<'a>(
    dialect: &dyn Conversation,
    fields: Node<'a>,
    choice: &Choice,
    positions: &[Position<'_, 'a>],
    edits: &mut Edits<'a>,
) {
    let mut is_automatic = false;
    for &(stop, life) in &choice.marks {
        let Position { place, is_last } = positions[stop];
        is_automatic = is_last && dialect.direct(fields, Directive::Automatic(life), edits);
        if !is_automatic {
            dialect.mark(place, life, edits);
        }
    }
    if !is_automatic {
        dialect.direct(fields, Directive::Explicit, edits);
    }
}
