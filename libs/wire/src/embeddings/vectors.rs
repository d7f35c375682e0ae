//! Takes an answer apart into vectors that each stand alone, and makes an answer of any such.

use std::collections::BTreeMap;
use std::iter;

use bytes::Bytes;
use cachecar_core::json::quote;
use serde_json::json;
use serde_json::value::RawValue;

use super::packing::{pack, unpack};
use crate::Event;
use crate::labels::is_label;

/// Every vector repeats what its answer said beside `data`.
const LONGEST_HEAD: usize = 512;
/// No JSON text holds this byte.
const SEPARATOR: u8 = 0;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// One input's part of an answer.
///
/// ```text
/// space NUL the answer's other members NUL the item's other members NUL the packed vector
/// ```
#[derive(Clone)]
pub struct Vector(pub Bytes);

impl Vector {
    /// Whether the two have one model, form and size, and so may stand in one answer.
    pub fn is_like(&self, other: &Self) -> bool {
        self.parts()[0] == other.parts()[0]
    }

    fn parts(&self) -> [&[u8]; 4] {
        let mut parts = self.0.splitn(4, |byte| *byte == SEPARATOR);
        [(); 4].map(|()| parts.next().unwrap_or_default())
    }
}

/// In the order of the inputs. `None` unless each of the `count` has exactly one vector, and the
/// rest of the answer says nothing of any of them.
pub fn split(answer: &Event, count: usize) -> Option<Vec<Vector>> {
    let mut answer: Object<'_> = serde_json::from_slice(answer.bytes()).ok()?;
    let data: Vec<Object<'_>> = serde_json::from_str(answer.remove("data")?.get()).ok()?;
    answer.retain(|name, _| name != "usage" && !is_label(name));
    let is_plain = answer.values().all(|it| !it.get().starts_with(['[', '{']));
    let head = members(&answer);
    if data.len() != count || !is_plain || head.len() > LONGEST_HEAD {
        return None;
    }
    let model = answer.get("model").map_or("", |it| it.get());
    let mut vectors = vec![None; count];
    for (position, mut item) in data.into_iter().enumerate() {
        let index = (item.remove("index")).map_or(Ok(position), |it| it.get().parse());
        let numbers = item.remove("embedding")?.get();
        if numbers == "null" || !numbers.contains(char::is_alphanumeric) {
            return None;
        }
        let packed = pack(numbers);
        let (space, item) = (packed.shape + model, members(&item));
        let parts = [
            space.as_bytes(),
            head.as_bytes(),
            item.as_bytes(),
            &packed.bytes,
        ];
        *vectors.get_mut(index.ok()?)? = Some(Vector(parts.join(&SEPARATOR).into()));
    }
    vectors.into_iter().collect()
}

/// An answer in pieces, each unpacked when it is asked for. `cached` is a part of `tokens`.
pub fn join(vectors: Vec<Vector>, tokens: u64, cached: Option<u64>) -> impl Iterator<Item = Bytes> {
    let head = vectors.first().map_or(&[][..], |it| it.parts()[1]);
    let start = [b"{", head, br#""data":["#].concat();
    let items = vectors.into_iter().enumerate().map(|(index, vector)| {
        let [_, _, members, packed] = vector.parts();
        let open: &[u8] = if index == 0 { b"{" } else { b",{" };
        let names = format!(r#""index":{index},"embedding":"#);
        let mut item = [open, members, names.as_bytes()].concat();
        unpack(packed, &mut item);
        item.push(b'}');
        item
    });
    let mut usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    if let Some(cached) = cached {
        usage["prompt_tokens_details"] = json!({"cached_tokens": cached});
    }
    let end = format!(r#"],"usage":{usage}}}"#).into_bytes();
    (iter::once(start).chain(items).chain([end])).map(Bytes::from)
}

/// In the order in which they were written, each with a comma after it.
fn members(object: &Object<'_>) -> String {
    let mut members = Vec::from_iter(object);
    members.sort_by_key(|(_, value)| value.get().as_ptr());
    let written = members.into_iter();
    (written.map(|(name, value)| quote(name) + ":" + value.get() + ",")).collect()
}
