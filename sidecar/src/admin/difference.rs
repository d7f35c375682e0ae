//! Names the places in which two request bodies differ.

use std::collections::BTreeMap;

use cachecar_core::json::{Canonical, Kind, Node, Spot};
use cachecar_core::{Key, KeyHasher};

const MOST_NAMED: usize = 20;

/// Paths such as `body.messages[0].content`, leaving out each side's `ignored` values.
pub fn between(a: Node<'_>, b: Node<'_>, ignored: [&[Spot]; 2]) -> Vec<String> {
    let mut found = Vec::new();
    compare("body", [Some(a), Some(b)], ignored, &mut found);
    found
}

fn compare(
    path: &str,
    pair: [Option<Node<'_>>; 2],
    ignored: [&[Spot]; 2],
    found: &mut Vec<String>,
) {
    if found.len() == MOST_NAMED {
        return;
    }
    let [Some(a), Some(b)] = pair else {
        return found.push(path.to_owned());
    };
    match (a.kind(), b.kind()) {
        (Kind::Object, Kind::Object) => {
            let mut members = BTreeMap::<_, [_; 2]>::new();
            for (side, object) in [a, b].into_iter().enumerate() {
                for (name, value) in object
                    .members()
                    .filter(|it| !ignored[side].contains(&it.1.spot()))
                {
                    members
                        .entry(name.as_str().unwrap_or_default())
                        .or_default()[side] = Some(value);
                }
            }
            for (name, pair) in members {
                compare(&format!("{path}.{name}"), pair, ignored, found);
            }
        }
        (Kind::Array, Kind::Array) => {
            let (mut a, mut b) = (a.items(), b.items());
            let pairs = std::iter::repeat_with(|| [a.next(), b.next()]);
            for (index, pair) in pairs
                .take_while(|pair| pair.iter().any(Option::is_some))
                .enumerate()
            {
                compare(&format!("{path}[{index}]"), pair, ignored, found);
            }
        }
        _ if digest(a) != digest(b) => found.push(path.to_owned()),
        _ => {}
    }
}

fn digest(value: Node<'_>) -> Key {
    let mut hasher = KeyHasher::default();
    Canonical::default().write(value, &mut |piece| hasher.tail(piece));
    hasher.finish()
}
