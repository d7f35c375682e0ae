//! What must hold of the readers for any bytes. The seeded tests and the fuzzers both assert it.
//!
//! Each function returns whether its reader accepted the bytes.

use serde_json::Value;

use crate::nodes::{self, Filter, Prepared, yaml};
use crate::pair::Format;
use crate::store::{Pointer, Progress};

pub fn of_list(body: &[u8]) -> bool {
    let config = b"proxies: [{name: HK 1, type: ss, server: a.example}]";
    assert_ne!(nodes::find_cut(body, config), Some(Format::Clash));
    is_filtered_for_good(Format::V2ray, body)
}

pub fn of_config(body: &[u8]) -> bool {
    let list = b"ss://p@h:1#a\nss://p@h:1#b\n";
    assert_ne!(nodes::find_cut(list, body), Some(Format::V2ray));
    is_filtered_for_good(Format::Clash, body)
}

/// What is published must be accepted again, with nothing more to remove and nothing to change.
fn is_filtered_for_good(format: Format, body: &[u8]) -> bool {
    let filter = Filter::up_to(2.0);
    let Ok(once) = nodes::prepare(format, body, &filter) else {
        return false;
    };
    let again = nodes::prepare(format, once.text.as_bytes(), &filter);
    let settled = Prepared { removed: 0, ..once };
    assert_eq!(again, Ok(settled), "{}", String::from_utf8_lossy(body));
    true
}

/// A tree means the same once it is written.
pub fn of_yaml(body: &[u8]) -> bool {
    let Ok(source) = nodes::to_text(body) else {
        return false;
    };
    let Ok(before) = yaml::parse(&source) else {
        return false;
    };
    let Ok(text) = yaml::emit(&before.root) else {
        return false;
    };
    let after = yaml::parse(&text).map(|after| meaning(&after.root));
    assert_eq!(after, Ok(meaning(&before.root)), "{source}\n{text}");
    true
}

fn meaning(node: &yaml::Node<'_>) -> Value {
    match node {
        yaml::Node::Scalar(scalar) => scalar.text.as_ref().into(),
        yaml::Node::List(items) => items.iter().map(meaning).collect(),
        yaml::Node::Map(_) => node.entries().map(|(key, it)| (key, meaning(it))).collect(),
    }
}

/// A pointer or a schedule that is read and written again says the same.
pub fn of_volume_file(bytes: &[u8]) -> bool {
    let (pointer, progress) = (Pointer::parse(bytes).ok(), Progress::parse(bytes));
    if let Some(pointer) = &pointer {
        assert_eq!(
            Pointer::parse(pointer.to_text().as_bytes()).as_ref(),
            Ok(pointer)
        );
        for generation in pointer.generations() {
            let name = &generation.name;
            assert!(!name.contains('/') && !name.starts_with('.'), "{name}");
        }
    }
    if let Some(text) = progress.as_ref().map(Progress::to_text) {
        let again = Progress::parse(text.as_bytes());
        assert_eq!(again.as_ref().map(Progress::to_text), Some(text));
    }
    pointer.is_some() || progress.is_some()
}
