//! The text that token ids stand for. LangChain sends them as embedding input by default.

use cachecar_wire::Request;
use cachecar_wire::embeddings::spell_out;

/// Each token's bytes in turn, and where each begins. `build.rs` writes both.
static CL100K_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cl100k.bytes"));
static CL100K_BOUNDS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cl100k.bounds"));

const CL100K_MODELS: [&str; 3] = [
    "text-embedding-3-large",
    "text-embedding-3-small",
    "text-embedding-ada-002",
];

/// A token can stand for 128 bytes. OpenAI takes 300,000 tokens in a request, or about 1 MiB.
const LONGEST_TEXT: usize = 16 << 20;

/// How the provider will read token ids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Cl100k,
    Unknown,
}

impl Encoding {
    /// Of all the models that a request may reach, as their providers name them.
    pub fn shared_by<'a>(models: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names = models
            .into_iter()
            .map(|it| it.trim_start_matches("openai/"));
        match names.all(|name| CL100K_MODELS.contains(&name)) {
            true => Self::Cl100k,
            false => Self::Unknown,
        }
    }

    /// The same request with text for its ids, unless some of them stand for none.
    pub(crate) fn decode(self, request: &Request) -> Option<Request> {
        let mut room = LONGEST_TEXT;
        spell_out(request, |id| {
            let token = cl100k(id).filter(|_| self == Self::Cl100k)?;
            room = room.checked_sub(token.len())?;
            Some(token)
        })
    }
}

fn cl100k(id: u64) -> Option<&'static [u8]> {
    let bounds = CL100K_BOUNDS
        .as_chunks()
        .0
        .get(usize::try_from(id).ok()?..)?;
    let [start, end] = bounds
        .first_chunk()?
        .map(|it| u32::from_le_bytes(it) as usize);
    (start < end).then(|| &CL100K_BYTES[start..end])
}
