//! Writes the tree in block style, where any scalar that was plain can stay plain.

use std::fmt::Write;

use super::{Node, Scalar, Style};
use crate::nodes::BadBody;
use crate::store::LARGEST_FILE;

pub fn emit(root: &Node<'_>) -> Result<String, BadBody> {
    let mut out = String::new();
    block(&mut out, root, 0)?;
    Ok(out)
}

/// Writes a node from where the cursor is, with its further lines at `indent`.
fn block(out: &mut String, node: &Node<'_>, indent: usize) -> Result<(), BadBody> {
    match node {
        Node::Scalar(value) => {
            scalar(out, value);
            out.truncate(out.trim_end_matches(' ').len());
            out.push('\n');
        }
        Node::List(items) if items.is_empty() => out.push_str("[]\n"),
        Node::Map(entries) if entries.is_empty() => out.push_str("{}\n"),
        Node::List(items) => {
            for item in items.iter() {
                pad(out, indent);
                out.push_str("- ");
                block(out, item, indent + 2)?;
            }
        }
        Node::Map(entries) => {
            for (key, value) in entries.iter() {
                pad(out, indent);
                scalar(out, key);
                let has_lines = !value.items().is_empty() || value.entries().next().is_some();
                out.push_str(if has_lines { ":\n" } else { ": " });
                block(out, value, indent + 2)?;
            }
        }
    }
    if out.len() > LARGEST_FILE {
        return Err(BadBody::TooLarge);
    }
    Ok(())
}

fn pad(out: &mut String, indent: usize) {
    if out.ends_with('\n') {
        out.extend(std::iter::repeat_n(' ', indent));
    }
}

fn scalar(out: &mut String, Scalar { text, style, tag }: &Scalar<'_>) {
    if let Some(tag) = tag {
        out.push_str(tag);
        out.push(' ');
    }
    match style {
        _ if text.contains(needs_escape) => double_quoted(out, text),
        // Plain between brackets, these would be syntax at the end or the start of a line.
        Style::Plain if matches!(&**text, "-" | "?") || text.ends_with(':') => {
            double_quoted(out, text);
        }
        Style::Plain if text.starts_with("--- ") || text.starts_with("... ") => {
            double_quoted(out, text);
        }
        Style::Plain => out.push_str(text),
        Style::SingleQuoted => {
            out.push('\'');
            out.push_str(&text.replace('\'', "''"));
            out.push('\'');
        }
        Style::DoubleQuoted | Style::Literal | Style::Folded => double_quoted(out, text),
    }
}

fn double_quoted(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            c if needs_escape(c) => {
                write!(out, "\\u{:04X}", u32::from(c)).expect("writing to a string cannot fail");
            }
            c => out.push(c),
        }
    }
    out.push('"');
}

/// What YAML 1.1 readers take for a line break, or refuse as unprintable.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}
