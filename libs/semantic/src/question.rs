//! Splits a request into its question, which may be reworded, and the rest, which may not.

use cachecar_core::KeyHasher;
use cachecar_core::json::Node;
use cachecar_wire::{Request, Role, Turn};

use crate::Reason;
use crate::instructions::Instructions;

/// In bytes. It is within the window of common remote embedders, and bounds the verifier's work.
const LONGEST: usize = 2048;

/// The text of the last user message.
pub struct Question<'a> {
    pub text: String,
    pub instructions: Instructions,
    request: &'a Request,
    /// The strings in the body that make up `text`.
    sources: Vec<Node<'a>>,
}

impl<'a> Question<'a> {
    /// The error says why this request is not for the semantic tier.
    pub fn of(request: &'a Request) -> Result<Self, Reason> {
        let prompt = request.prompt().ok_or(Reason::UnsupportedEndpoint)?;
        if prompt.settings.is_stored {
            return Err(Reason::StoredResponse);
        }
        let at = last_user_turn(&prompt.turns)?;
        let sources: Vec<_> = prompt.turns[at].texts().collect();
        let earlier = prompt.turns[..at]
            .iter()
            .filter(|it| it.role != Role::System);
        // An escape takes at most six bytes for one.
        if sources.iter().map(|node| node.raw().len()).sum::<usize>() > 6 * LONGEST {
            return Err(Reason::TooLong);
        }
        let text = join(sources.iter().copied());
        if text.len() > LONGEST {
            return Err(Reason::TooLong);
        }
        // Not every store can hold a NUL, and half a surrogate pair has lost its identity.
        if text.trim().is_empty() || text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(Reason::NoQuestion);
        }
        Ok(Self {
            text,
            instructions: Instructions {
                system: join(prompt.system_texts()),
                earlier: join(earlier.flat_map(Turn::texts)),
                wants_json: prompt.settings.wants_json(),
            },
            request,
            sources,
        })
    }

    /// Hashes the body without the question, so that whatever else it holds must match.
    pub fn hash_the_rest(&self, ignored: &[String], hasher: &mut KeyHasher) {
        let mut left_out = self.request.spots_of(ignored);
        left_out.extend(self.sources.iter().map(|it| it.spot()));
        (self.request).write_canonical(left_out, &mut |piece| hasher.tail(piece));
    }
}

fn last_user_turn(turns: &[Turn<'_>]) -> Result<usize, Reason> {
    let answer = turns.iter().rposition(|it| it.role == Role::Assistant);
    let start = answer.map_or(0, |at| at + 1);
    if turns[start..].iter().any(Turn::has_tool_result) {
        return Err(Reason::ToolTurn);
    }
    let found = turns[start..].iter().rposition(|it| it.role == Role::User);
    found.map(|at| start + at).ok_or(Reason::NoQuestion)
}

fn join<'a>(texts: impl Iterator<Item = Node<'a>>) -> String {
    Vec::from_iter(texts.filter_map(Node::as_str)).join("\n")
}
