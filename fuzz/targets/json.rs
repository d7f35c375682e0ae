//! The JSON index, beside serde_json.

#![no_main]

use cachecar_core::json::{Canonical, Edits, Json, JsonError, Kind, Node, quote};
use serde::de::IgnoredAny;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let is_json =
        str::from_utf8(bytes).is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok());
    let json = match Json::parse(bytes.to_vec()) {
        Ok(json) => json,
        Err(JsonError::DuplicateName(_) | JsonError::TooDeep) => return,
        Err(error) => return assert!(!is_json, "{error}"),
    };
    assert!(is_json);
    assert_eq!(json.root().raw(), bytes.trim_ascii());
    let respelled = Json::parse(respell(json.root()));

    // serde_json has no value for half a surrogate pair, or for a number out of range.
    let Ok(value) = serde_json::from_slice::<Value>(bytes) else {
        return;
    };
    assert_reads_as(json.root(), &value);
    assert_eq!(canonical(&json), canonical(&respelled.unwrap()));
    assert_edits_touch_nothing_else(&json, value);
});

fn assert_reads_as(node: Node<'_>, value: &Value) {
    assert_eq!(&serde_json::from_slice::<Value>(node.raw()).unwrap(), value);
    assert_eq!(node.as_str().as_deref(), value.as_str());
    assert_eq!(node.as_bool(), value.as_bool());
    assert_eq!(node.as_u64(), value.as_u64());
    assert_eq!(node.items().count(), value.as_array().map_or(0, Vec::len));
    assert_eq!(
        node.members().count(),
        value.as_object().map_or(0, |it| it.len())
    );
    for (index, item) in node.items().enumerate() {
        assert_reads_as(item, &value[index]);
    }
    for (name, member) in node.members() {
        let name = name.as_str().unwrap();
        let unless_null = (member.kind() != Kind::Null).then(|| member.span());
        assert_eq!(node.get(&name).map(Node::span), unless_null);
        assert_reads_as(member, &value[&*name]);
    }
}

/// The same meaning, with other spaces and escapes, and with members in the opposite order.
fn respell(node: Node<'_>) -> String {
    match node.kind() {
        Kind::String => quote(&node.as_str().unwrap()),
        Kind::Array => format!(
            "[ {} ]",
            Vec::from_iter(node.items().map(respell)).join(" , ")
        ),
        Kind::Object => {
            let member = |(name, value)| format!("{} : {}", respell(name), respell(value));
            let mut members = Vec::from_iter(node.members().map(member));
            members.reverse();
            format!("{{ {} }}", members.join(" , "))
        }
        Kind::Null | Kind::Bool | Kind::Number => String::from_utf8_lossy(node.raw()).into(),
    }
}

fn canonical(json: &Json) -> Vec<u8> {
    let mut bytes = Vec::new();
    Canonical::default().write(json.root(), &mut |piece| bytes.extend_from_slice(piece));
    bytes
}

fn assert_edits_touch_nothing_else(json: &Json, mut value: Value) {
    let (root, mut edits) = (json.root(), Edits::new(json));
    match &mut value {
        Value::Array(items) => {
            edits.remove_items(root, |item| item.kind() == Kind::Number);
            items.retain(|item| !item.is_number());
        }
        Value::Object(members) => {
            edits.remove_members(root, |name| name.as_str().unwrap().len() % 2 == 1);
            members.retain(|name, _| name.len() % 2 == 0);
        }
        _ => return,
    }
    let json = edits.into_json().unwrap();
    let (root, mut edits) = (json.root(), Edits::new(&json));
    if let Value::Array(items) = &mut value {
        edits.append(root, "1");
        items.push(1.into());
    } else {
        edits.set(root, "id", "1");
        value["id"] = 1.into();
    }
    assert_eq!(
        serde_json::from_slice::<Value>(&edits.into_bytes()).unwrap(),
        value
    );
}
