//! The pieces of a Gemini answer. Each event of a stream has the shape of a whole one.

use cachecar_core::json::Node;

use super::FOREIGN_ID;
use crate::fault::Fault;
use crate::translate::call_id::CallId;
use crate::translate::completion::{Finish, Piece, Usage, stopped_for};
use crate::translate::error::reported;

pub fn pieces(answer: Node<'_>) -> Result<Vec<Piece<'_>>, Fault> {
    if let Some(error) = answer.get("error") {
        return Err(reported(error));
    }
    let mut pieces = Vec::from_iter(answer.text("modelVersion").map(Piece::Model));
    pieces.extend(answer.get("usageMetadata").map(usage));
    if answer.at(&["promptFeedback", "blockReason"]).is_some() {
        pieces.extend([Piece::Finish(Finish::Filtered), Piece::Closed]);
    }
    if let Some(candidate) = answer.list("candidates").next() {
        for part in candidate
            .at(&["content", "parts"])
            .into_iter()
            .flat_map(Node::items)
        {
            add_part(part, &mut pieces)?;
        }
        if let Some(reason) = candidate.text("finishReason") {
            pieces.extend([Piece::Finish(finish(&reason)?), Piece::Closed]);
        }
    }
    Ok(pieces)
}

fn add_part<'a>(part: Node<'a>, pieces: &mut Vec<Piece<'a>>) -> Result<(), Fault> {
    let is_thought = part.get("thought").and_then(Node::as_bool) == Some(true);
    let is_bare = |(name, _): (Node<'_>, _)| name.is("thought") || name.is("thoughtSignature");
    match (part.text("text"), part.get("functionCall")) {
        (Some(text), _) if is_thought => pieces.push(Piece::Thought(text)),
        (Some(text), _) => pieces.push(Piece::Text(text)),
        (_, Some(call)) if let Some(name) = call.text("name") => {
            let made = || format!("{FOREIGN_ID}{:016x}", fastrand::u64(..)).into();
            let id = call
                .text("id")
                .filter(|id| !id.is_empty())
                .unwrap_or_else(made);
            let id = CallId::write(&id, part.text("thoughtSignature").as_deref());
            pieces.extend(Piece::call(0, id.into(), name, call.get("args")));
        }
        _ if part.members().all(is_bare) => {}
        _ => return Err(Fault::Unreadable("it has content that chat can't carry")),
    }
    Ok(())
}

fn finish(reason: &str) -> Result<Finish, Fault> {
    match reason {
        "STOP" => Ok(Finish::Stop),
        "MAX_TOKENS" => Ok(Finish::TokenLimit),
        "SAFETY"
        | "RECITATION"
        | "LANGUAGE"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT"
        | "IMAGE_RECITATION"
        | "MODEL_ARMOR" => Ok(Finish::Filtered),
        _ => Err(stopped_for(reason)),
    }
}

fn usage(usage: Node<'_>) -> Piece<'static> {
    let count = |name| usage.get(name).and_then(Node::as_u64);
    let (cached, thoughts) = (
        count("cachedContentTokenCount"),
        count("thoughtsTokenCount"),
    );
    let output = [count("candidatesTokenCount"), thoughts]
        .into_iter()
        .flatten();
    Piece::Usage(Usage {
        uncached: count("promptTokenCount").map(|all| all.saturating_sub(cached.unwrap_or(0))),
        cache_read: count("promptTokenCount").map(|_| cached.unwrap_or(0)),
        cache_write: None,
        output: output.reduce(u64::saturating_add),
        reasoning: thoughts,
    })
}
