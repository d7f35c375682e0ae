//! The canonical form: bytes that are equal exactly when two bodies mean the same.
//!
//! Member order, whitespace and string escapes don't matter. A number stays as written, since
//! `1.10` in a tool result is not `1.1` to a model. The form is only ever hashed.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Kind, Node, Spot, string};

/// No UTF-8 text holds this byte, so it can end a string without a length in front.
const END: &[u8] = &[0xff];

/// What the form makes of one text's values. Both lists are sorted.
#[derive(Default)]
pub struct Canonical {
    ordered: Vec<Spot>,
    ignored: Vec<Spot>,
}

impl Canonical {
    /// In the `ordered` objects, member order counts. Members with `ignored` values are left out.
    pub fn new(mut ordered: Vec<Spot>, mut ignored: Vec<Spot>) -> Self {
        ordered.sort_unstable();
        ignored.sort_unstable();
        Self { ordered, ignored }
    }

    pub fn write(&self, node: Node<'_>, write: &mut impl FnMut(&[u8])) {
        match node.kind() {
            Kind::String => {
                write(b"\"");
                let inner = node.slot().inner(&node.json.text);
                if node.slot().has_escapes {
                    string::decode(inner, write)
                } else {
                    write(inner)
                }
                write(END);
            }
            Kind::Null | Kind::Bool | Kind::Number => {
                write(node.raw());
                write(END);
            }
            Kind::Array => {
                write(b"[");
                node.items().for_each(|item| self.write(item, write));
                write(b"]");
            }
            Kind::Object => self.write_object(node, write),
        }
    }

    fn write_object(&self, object: Node<'_>, write: &mut impl FnMut(&[u8])) {
        let mut members: SmallVec<[(Cow<'_, [u8]>, Node<'_>); 8]> = object
            .members()
            .filter(|(_, value)| self.ignored.binary_search(&value.spot()).is_err())
            .map(|(name, value)| (name.decoded(), value))
            .collect();
        if self.ordered.binary_search(&object.spot()).is_err() {
            members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        }
        write(b"{");
        for (name, value) in &members {
            write(b"\"");
            write(name);
            write(END);
            self.write(*value, write);
        }
        write(b"}");
    }
}
