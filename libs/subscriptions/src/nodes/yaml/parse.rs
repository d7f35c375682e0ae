//! Builds the tree from the parser's events, within limits that count each alias as written out.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, Span, StrInput, Tag};

use super::{Node, Scalar, Style};
use crate::nodes::BadBody;

const MOST_VALUES: usize = 500_000;
const MOST_BYTES: usize = 16 << 20;
const DEEPEST: usize = 32;

pub struct Document<'a> {
    pub root: Node<'a>,
    /// Whether clients can read the source as it is. Some stop at an empty document, and mihomo
    /// refuses JSON's surrogate pairs.
    pub is_portable: bool,
}

/// Reads the one document that is not empty.
pub fn parse(source: &str) -> Result<Document<'_>, BadBody> {
    let options = granit_parser::options! {
        emit_comments: false,
        block_scalar_eof_without_line_feed: true,
    };
    let mut builder = Builder {
        source,
        parser: Parser::new_from_str_with_options(source, options),
        anchors: HashMap::new(),
        total: Weight::default(),
        line: 1,
        is_portable: true,
    };
    let mut root = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
            event => match builder.node(event, 0)? {
                empty if empty.is_null() => builder.is_portable = false,
                _ if root.is_some() => return Err(builder.refuse("there is a second document")),
                node => root = Some(node),
            },
        }
    }
    Ok(Document {
        root: root.ok_or(BadBody::Empty)?,
        is_portable: builder.is_portable,
    })
}

#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    bytes: usize,
    depth: usize,
}

struct Builder<'a> {
    source: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node<'a>, Weight)>,
    /// Of all that has been read. Its depth is the deepest level within the node being read.
    total: Weight,
    line: usize,
    is_portable: bool,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), BadBody> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok((event, span))
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(self.refuse(error.info()))
            }
            None => Err(self.refuse("it ends early")),
        }
    }

    fn refuse(&self, cause: impl Into<String>) -> BadBody {
        BadBody::Yaml {
            line: self.line,
            cause: cause.into(),
        }
    }

    fn node(
        &mut self,
        (event, span): (Event<'a>, Span),
        level: usize,
    ) -> Result<Node<'a>, BadBody> {
        let before = self.total;
        self.total.depth = level;
        let bytes = event.scalar().map_or(0, |(text, _)| text.len());
        let tag_bytes = event
            .tag()
            .map_or(0, |it| it.handle().len() + it.suffix().len());
        self.charge(1, bytes + tag_bytes, level)?;
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar(text, style, _, tag) => {
                let written = span.slice(self.source).unwrap_or_default();
                self.is_portable &= !(style == Style::DoubleQuoted && has_surrogate(written));
                // The parser spells a missing value `~`.
                let is_missing = style == Style::Plain && text == "~" && written != "~";
                let text = if is_missing { "".into() } else { text };
                Node::Scalar(tagged(
                    Scalar {
                        text,
                        style,
                        tag: None,
                    },
                    tag.as_deref(),
                ))
            }
            Event::SequenceStart(..) => self.list(level)?,
            Event::MappingStart(..) => self.map(level)?,
            Event::Alias(id) => {
                let target = self.anchors.get(&id).cloned();
                let (node, weight) = target.ok_or_else(|| self.refuse("an alias holds itself"))?;
                self.charge(weight.values - 1, weight.bytes, level + weight.depth)?;
                node
            }
            _ => return Err(self.refuse("a value is missing")),
        };
        if let Some(id) = anchor {
            let weight = Weight {
                values: self.total.values - before.values,
                bytes: self.total.bytes - before.bytes,
                depth: self.total.depth - level,
            };
            self.anchors.insert(id, (node.clone(), weight));
        }
        self.total.depth = self.total.depth.max(before.depth);
        Ok(node)
    }

    fn charge(&mut self, values: usize, bytes: usize, depth: usize) -> Result<(), BadBody> {
        self.total.values += values;
        self.total.bytes += bytes;
        self.total.depth = self.total.depth.max(depth);
        let excess = if self.total.values > MOST_VALUES {
            format!("{MOST_VALUES} values")
        } else if self.total.bytes > MOST_BYTES {
            format!("{} MiB of text", MOST_BYTES >> 20)
        } else if depth > DEEPEST {
            format!("{DEEPEST} levels")
        } else {
            return Ok(());
        };
        Err(self.refuse(format!(
            "with its aliases expanded, it has more than {excess}"
        )))
    }

    fn list(&mut self, level: usize) -> Result<Node<'a>, BadBody> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => break,
                event => items.push(self.node(event, level + 1)?),
            }
        }
        items.shrink_to_fit();
        Ok(Node::list(items))
    }

    fn map(&mut self, level: usize) -> Result<Node<'a>, BadBody> {
        let (mut entries, mut merges, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                event => self.node(event, level + 1)?,
            };
            let Node::Scalar(key) = key else {
                return Err(self.refuse("a key is not a scalar"));
            };
            let is_merge = key.text == "<<" && key.style == Style::Plain;
            if !is_merge && !keys.insert(key.text.clone()) {
                return Err(self.refuse("a key is repeated"));
            }
            let event = self.next()?;
            match self.node(event, level + 1)? {
                Node::List(maps) if is_merge => merges.extend(maps.iter().cloned()),
                map if is_merge => merges.push(map),
                value => entries.push((key, value)),
            }
        }
        // A map's own keys win, then those of the first map that is merged.
        for merge in merges {
            let Node::Map(merged) = merge else {
                return Err(self.refuse("`<<` merges something that is not a map"));
            };
            let new = merged.iter().filter(|it| keys.insert(it.0.text.clone()));
            entries.extend(new.cloned());
        }
        entries.shrink_to_fit();
        Ok(Node::Map(Rc::new(entries)))
    }
}

fn tagged<'a>(mut scalar: Scalar<'a>, tag: Option<&Tag>) -> Scalar<'a> {
    let Some(tag) = tag else { return scalar };
    match (
        tag.core_suffix(),
        format!("{}{}", tag.handle(), tag.suffix()),
    ) {
        // Quotes say the same as `!!str`, `!<str>` and `!`, and every reader knows them.
        (core, name) if core == Some("str") || name == "str" || name == "!" => {
            if scalar.style == Style::Plain {
                scalar.style = Style::DoubleQuoted;
            }
        }
        (_, name) => {
            const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
                .remove(b'!')
                .remove(b':')
                .remove(b',')
                .remove(b'.');
            let name = percent_encoding::utf8_percent_encode(&name, ESCAPED);
            scalar.tag = Some(format!("!<{name}>").into());
        }
    }
    scalar
}

fn has_surrogate(written: &str) -> bool {
    written.contains("\\ud8") || written.contains("\\uD8")
}
