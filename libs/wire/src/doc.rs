//! JSON under construction. It borrows from its source, so a long prompt is copied only once and
//! numbers keep their digits.

use std::borrow::Cow;

use bytes::Bytes;
use cachecar_core::json::Node;

#[derive(Clone)]
pub enum Doc<'a> {
    /// Left out of the object or list that holds it.
    Absent,
    Raw(Cow<'a, [u8]>),
    Text(Cow<'a, str>),
    List(Vec<Doc<'a>>),
    Object(Vec<(&'static str, Doc<'a>)>),
}

/// A [`Doc::Object`] whose values are anything that converts into a [`Doc`].
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::doc::Doc::Object(vec![$(($name, $value.into())),*])
    };
}
pub(crate) use object;

impl<'a> Doc<'a> {
    pub const NULL: Self = Self::Raw(Cow::Borrowed(b"null"));

    pub fn list(items: impl IntoIterator<Item = Doc<'a>>) -> Self {
        Self::List(items.into_iter().collect())
    }

    /// Absent, if this is an object or a list with nothing in it.
    pub fn unless_empty(self) -> Self {
        let is_empty = match &self {
            Self::List(items) => !items.iter().any(Self::is_present),
            Self::Object(members) => !members.iter().any(|(_, value)| value.is_present()),
            _ => false,
        };
        if is_empty { Self::Absent } else { self }
    }

    /// This object with one more member.
    pub fn with(mut self, name: &'static str, value: impl Into<Doc<'a>>) -> Self {
        if let Self::Object(members) = &mut self {
            members.push((name, value.into()));
        }
        self
    }

    /// This string with another after it.
    pub fn append(&mut self, more: Node<'_>) {
        let (start, end) = (self.to_bytes(0), more.raw());
        *self = Self::Raw([&start[..start.len() - 1], &end[1..]].concat().into());
    }

    /// `source_size` spares a large document from being moved as it grows.
    pub fn to_bytes(&self, source_size: usize) -> Bytes {
        let mut out = Vec::with_capacity(source_size + source_size / 8 + 256);
        self.write(&mut out);
        out.into_boxed_slice().into()
    }

    fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Absent => out.extend_from_slice(b"null"),
            Self::Raw(raw) => out.extend_from_slice(raw),
            Self::Text(text) => write_text(text, out),
            Self::List(items) => write_all(b"[]", items.iter().map(|item| (None, item)), out),
            Self::Object(members) => {
                write_all(
                    b"{}",
                    members.iter().map(|(name, it)| (Some(*name), it)),
                    out,
                );
            }
        }
    }
}

fn write_all<'d>(
    [open, close]: &[u8; 2],
    children: impl Iterator<Item = (Option<&'d str>, &'d Doc<'d>)>,
    out: &mut Vec<u8>,
) {
    out.push(*open);
    for (index, (name, value)) in children.filter(|(_, it)| it.is_present()).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if let Some(name) = name {
            write_text(name, out);
            out.push(b':');
        }
        value.write(out);
    }
    out.push(*close);
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

impl<'a> From<Node<'a>> for Doc<'a> {
    fn from(node: Node<'a>) -> Self {
        Self::Raw(node.raw().into())
    }
}

impl<'a> From<&'a str> for Doc<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<Cow<'a, str>> for Doc<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Text(text)
    }
}

impl From<String> for Doc<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Doc<'_> {
    fn from(number: u64) -> Self {
        Self::Raw(number.to_string().into_bytes().into())
    }
}

impl From<bool> for Doc<'_> {
    fn from(flag: bool) -> Self {
        Self::Raw(Cow::Borrowed(if flag { b"true" } else { b"false" }))
    }
}

impl<'a, T: Into<Doc<'a>>> From<Option<T>> for Doc<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
