//! JSON schemas, edited where a provider would refuse them. All else stays as it was written.

use cachecar_core::json::{Edits, Json, Kind, Node, quote};

use crate::doc::Doc;

/// What Claude's structured output refuses.
#[rustfmt::skip]
const BOUNDS: &[&str] = &[
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
    "maxLength", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties",
];

/// A tool's parameters must say that they are an object.
pub fn typed(schema: Node<'_>) -> Doc<'_> {
    match schema.get("type") {
        Some(_) => schema.into(),
        None => edited(schema.into(), |root, edits| {
            edits.set(root, "type", r#""object""#)
        }),
    }
}

/// With the description that is kept beside it, for an API that has no such place.
pub fn described<'a>(about: Node<'a>, schema: Node<'a>) -> Doc<'a> {
    match about.text("description").filter(|it| !it.is_empty()) {
        Some(outer) if schema.text("description").as_ref() != Some(&outer) => {
            edited(schema.into(), |root, edits| {
                edits.set(root, "description", &description(root, &outer))
            })
        }
        _ => schema.into(),
    }
}

/// With its bounds in words and its objects closed, at any depth.
pub fn unbounded(schema: Doc<'_>) -> Doc<'_> {
    edited(schema, move_bounds)
}

fn move_bounds<'a>(schema: Node<'a>, edits: &mut Edits<'a>) {
    let is_bound = |name: Node<'_>| BOUNDS.iter().any(|it| name.is(it));
    let mut bounds = Vec::new();
    for (name, value) in schema.members() {
        match &*name.as_str().unwrap_or_default() {
            bound if is_bound(name) => {
                bounds.push(format!("{bound}: {}", String::from_utf8_lossy(value.raw())))
            }
            "properties" | "$defs" | "definitions" => {
                value.members().for_each(|(_, it)| move_bounds(it, edits))
            }
            "anyOf" | "oneOf" | "allOf" | "prefixItems" => {
                value.items().for_each(|it| move_bounds(it, edits))
            }
            "items" | "additionalProperties" => move_bounds(value, edits),
            _ => {}
        }
    }
    if schema.get("properties").is_some() && schema.get("additionalProperties").is_none() {
        edits.set(schema, "additionalProperties", "false");
    }
    if bounds.is_empty() {
        return;
    }
    let description = description(schema, &format!("({})", bounds.join(", ")));
    if schema.members().all(|(name, _)| is_bound(name)) {
        return edits.replace(schema, format!(r#"{{"description":{description}}}"#));
    }
    edits.remove_members(schema, is_bound);
    edits.set(schema, "description", &description);
}

/// A schema's own description and then `more`, as JSON.
fn description(schema: Node<'_>, more: &str) -> String {
    let own = schema.text("description").unwrap_or_default();
    quote(format!("{own} {more}").trim_start())
}

/// What is no object is left for the provider to refuse.
fn edited<'a>(schema: Doc<'a>, edit: impl for<'j> FnOnce(Node<'j>, &mut Edits<'j>)) -> Doc<'a> {
    let json = Json::parse(schema.to_bytes(0)).ok();
    let Some(json) = json.filter(|it| it.root().kind() == Kind::Object) else {
        return schema;
    };
    let mut edits = Edits::new(&json);
    edit(json.root(), &mut edits);
    Doc::Raw(edits.into_bytes().to_vec().into())
}
