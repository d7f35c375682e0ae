//! Signed thinking that has crossed from one dialect to another.
//!
//! Its provider wants it back in a tool loop, and any other refuses it. So the signature that the
//! app gets says whose it is, and any pod can tell where it may go.

use std::borrow::Cow;

use cachecar_core::KeyHasher;
use cachecar_core::json::{Edits, Node};
use memchr::memmem;

use crate::Request;

/// Starts such a signature. Clients store these, so the digit is a format version.
const MARKER: &str = "cachecar1/";

pub struct Thought<'a> {
    pub text: Cow<'a, str>,
    pub signature: String,
}

pub fn signer(provider: &str, model: &str) -> String {
    let key = KeyHasher::default().part(provider).part(model).finish();
    format!("{:.12}", key.to_string())
}

/// The signature as the app gets it, which reads as Base64 like any other.
pub fn label(signer: &str, signature: &str) -> String {
    format!("{MARKER}{signer}/{signature}")
}

pub fn is_labelled(signature: &str) -> bool {
    signature.starts_with(MARKER)
}

impl<'a> Thought<'a> {
    /// From a block, an item or a detail that an encoder has written.
    pub fn signed_by(signer: &str, node: Node<'a>) -> Option<Self> {
        let labelled = signature_of(node)?;
        let signature = labelled.strip_prefix(&label(signer, ""))?;
        let holder = node.list("summary").next().unwrap_or(node);
        (!signature.is_empty()).then(|| Self {
            text: holder
                .text("thinking")
                .or(holder.text("text"))
                .unwrap_or_default(),
            signature: signature.into(),
        })
    }
}

fn signature_of(node: Node<'_>) -> Option<Cow<'_, str>> {
    node.text("signature").or(node.text("encrypted_content"))
}

/// Takes another provider's thinking out of a request that is not translated.
pub fn remove_foreign_thinking<'a>(request: &'a Request, edits: &mut Edits<'a>) {
    // The slash may have been escaped.
    if memmem::find(
        request.body.bytes(),
        MARKER.trim_end_matches('/').as_bytes(),
    )
    .is_none()
    {
        return;
    }
    let is_foreign = |it: Node<'_>| signature_of(it).is_some_and(|it| is_labelled(&it));
    let fields = request.fields();
    // A turn that was nothing but thinking goes whole.
    let is_emptied = |message: Node<'_>| {
        message.list("content").next().is_some() && message.list("content").all(is_foreign)
    };
    fields
        .get("messages")
        .into_iter()
        .for_each(|it| edits.remove_items(it, is_emptied));
    let of_message = |it: Node<'a>| [it.get("content"), it.get("reasoning_details")];
    let lists = fields
        .list("messages")
        .filter(|it| !is_emptied(*it))
        .flat_map(of_message);
    for list in lists.chain([fields.get("input")]).flatten() {
        edits.remove_items(list, is_foreign);
    }
}
