//! A YAML tree whose scalars are never interpreted.
//!
//! A round trip through typed values would turn `815458e4` into a float and `0123` into 83. Here a
//! scalar keeps its text, and whether it was quoted, so every reader sees in it what it saw before.

mod emit;
mod parse;

use std::borrow::Cow;
use std::rc::Rc;

pub use granit_parser::ScalarStyle as Style;

pub use self::emit::emit;
pub use self::parse::parse;

/// Merges are resolved. An alias shares its anchor's node until either is edited.
#[derive(Clone, Debug, PartialEq)]
pub enum Node<'a> {
    Scalar(Scalar<'a>),
    List(Rc<Vec<Node<'a>>>),
    Map(Rc<Vec<(Scalar<'a>, Node<'a>)>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scalar<'a> {
    pub text: Cow<'a, str>,
    pub style: Style,
    /// As it is to be written, such as `!<tag:yaml.org,2002:binary>`.
    pub tag: Option<Rc<str>>,
}

impl<'a> Scalar<'a> {
    fn plain(text: &'a str) -> Self {
        Self {
            text: text.into(),
            style: Style::Plain,
            tag: None,
        }
    }
}

impl<'a> Node<'a> {
    /// `word` must need no quotes.
    pub fn word(word: &'static str) -> Self {
        Self::Scalar(Scalar::plain(word))
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::List(Rc::new(items))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    /// Replaces a scalar's text and keeps its style, which must suit the new text.
    pub fn set_text(&mut self, text: String) {
        if let Self::Scalar(scalar) = self {
            scalar.text = text.into();
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Scalar { text, style: Style::Plain, .. })
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// A list's items; none for any other node.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    /// A map's entries; none for any other node.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = match self {
            Self::Map(entries) => entries.as_slice(),
            _ => &[],
        };
        entries.iter().map(|(key, value)| (&*key.text, value))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        Some(self.entries().find(|entry| entry.0 == key)?.1)
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|node| !node.is_null())?.text()
    }

    pub fn items_at(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    pub fn entries_at(&self, key: &str) -> impl Iterator<Item = (&str, &Self)> {
        self.get(key).into_iter().flat_map(Self::entries)
    }

    /// Keeps the items or entries for which `keep` holds, and lets it edit them. An item has no key.
    pub fn retain(&mut self, mut keep: impl FnMut(Option<&str>, &mut Self) -> bool) {
        match self {
            Self::Scalar(_) => {}
            Self::List(items) => Rc::make_mut(items).retain_mut(|item| keep(None, item)),
            Self::Map(entries) => {
                Rc::make_mut(entries).retain_mut(|(key, value)| keep(Some(&key.text), value));
            }
        }
    }

    /// Edits each item or entry.
    pub fn edit(&mut self, mut edit: impl FnMut(Option<&str>, &mut Self)) {
        self.retain(|key, node| {
            edit(key, node);
            true
        });
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Self::Map(entries) = self else {
            return None;
        };
        let mut entries = Rc::make_mut(entries).iter_mut();
        Some(&mut entries.find(|entry| entry.0.text == key)?.1)
    }

    /// Replaces or adds a map's entry. `key` must need no quotes.
    pub fn set(&mut self, key: &'static str, value: Self) {
        if let Some(old) = self.get_mut(key) {
            *old = value;
        } else if let Self::Map(entries) = self {
            Rc::make_mut(entries).push((Scalar::plain(key), value));
        }
    }
}
