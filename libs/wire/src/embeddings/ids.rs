//! Input that is given as token ids: one list of them, or a list of such lists.

use cachecar_core::json::{Edits, Kind, Node, quote};

use super::ENDPOINT;
use crate::Request;

pub fn has_token_ids(request: &Request) -> bool {
    let is_ids = |item: Node<'_>| matches!(item.kind(), Kind::Number | Kind::Array);
    request.endpoint == ENDPOINT && request.fields().list("input").any(is_ids)
}

/// The same request with text in the place of its ids. `None` if `token` does not know one.
pub fn spell_out(
    request: &Request,
    mut token: impl FnMut(u64) -> Option<&'static [u8]>,
) -> Option<Request> {
    let input = request.fields().get("input")?;
    let lists = match input.items().any(|it| it.kind() == Kind::Number) {
        true => vec![input],
        false => input
            .items()
            .filter(|it| it.kind() == Kind::Array)
            .collect(),
    };
    let mut edits = Edits::new(&request.body);
    for list in lists {
        let mut bytes = Vec::new();
        for id in list.items() {
            bytes.extend(token(id.as_u64()?)?);
        }
        // A client that cuts a long text between two tokens may cut a letter in half.
        edits.replace(list, quote(&String::from_utf8_lossy(&bytes)));
    }
    Some(request.with_body(edits.into_json().ok()?))
}
