//! The file `current`, which alone says what an account's version is.

use std::iter;

use cachecar_crds::spec::subscriptions::is_plain_name;

use super::properties::{self, Properties};
use super::{Generation, Headers};
use crate::pair::{Format, Pair};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub current: Generation,
    /// The other kept generations, newest first, for clients that pin one.
    pub earlier: Vec<Generation>,
    pub epoch: u64,
    /// The ticket of the refresh that wrote this.
    pub ticket: u64,
    pub headers: Pair<Headers>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPointer {
    #[error("the pointer is not Java Properties text")]
    Syntax,
    #[error("the pointer has no valid `{0}`")]
    Field(String),
    #[error("the pointer has format {0}, and this release reads format {FORMAT}")]
    Newer(u64),
}

impl Pointer {
    pub fn parse(bytes: &[u8]) -> Result<Self, BadPointer> {
        let fields = properties::parse(bytes).ok_or(BadPointer::Syntax)?;
        let number = |key: &str| match fields.get(key) {
            // Another writer's pointer needs only the generation and the hashes.
            None if !fields.contains_key("format") => Ok(0),
            found => found
                .and_then(|text| text.trim().parse().ok())
                .ok_or_else(|| BadPointer::Field(key.to_owned())),
        };
        let format = number("format")?;
        if format > FORMAT {
            return Err(BadPointer::Newer(format));
        }
        Ok(Self {
            current: generation(&fields, "")?,
            earlier: (1..)
                .map_while(|index| generation(&fields, &format!("earlier.{index}.")).ok())
                .collect(),
            epoch: number("epoch")?,
            ticket: number("ticket")?,
            headers: Pair::new(|format| headers(&fields, format)),
        })
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        properties::write(&mut text, "format", FORMAT);
        properties::write(&mut text, "epoch", self.epoch);
        properties::write(&mut text, "ticket", self.ticket);
        for format in Format::BOTH {
            for (name, value) in &self.headers[format] {
                properties::write(&mut text, &(header_prefix(format) + name), value);
            }
        }
        for (index, earlier) in self.earlier.iter().enumerate() {
            write_generation(&mut text, &format!("earlier.{}.", index + 1), earlier);
        }
        // Last, so that a pointer which is cut short anywhere leads to no version.
        write_generation(&mut text, "", &self.current);
        text
    }

    /// Newest first.
    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        iter::once(&self.current).chain(&self.earlier)
    }
}

fn generation(fields: &Properties, prefix: &str) -> Result<Generation, BadPointer> {
    let field = |key: String, is_valid: fn(&str) -> bool| {
        let value = fields.get(&key).map(|value| value.trim());
        value
            .filter(|value| is_valid(value))
            .ok_or(BadPointer::Field(key))
    };
    let is_hash = |text: &str| text.len() == 64;
    Ok(Generation {
        name: field(format!("{prefix}generation"), is_plain_name)?.to_owned(),
        hashes: Pair::try_new(|format| {
            field(hash_key(prefix, format), is_hash).map(str::to_ascii_lowercase)
        })?,
    })
}

fn write_generation(text: &mut String, prefix: &str, generation: &Generation) {
    properties::write(text, &format!("{prefix}generation"), &generation.name);
    for format in Format::BOTH {
        properties::write(text, &hash_key(prefix, format), &generation.hashes[format]);
    }
}

fn headers(fields: &Properties, format: Format) -> Headers {
    let prefix = header_prefix(format);
    let is_name = |name: &&str| name.bytes().all(|c| c.is_ascii_lowercase() || c == b'-');
    fields
        .iter()
        .filter_map(|(key, value)| {
            let name = key.strip_prefix(&prefix).filter(is_name)?;
            Some((name.to_owned(), value.clone()))
        })
        .collect()
}

fn hash_key(prefix: &str, format: Format) -> String {
    format!("{prefix}{}.sha256", format.name())
}

fn header_prefix(format: Format) -> String {
    format!("{}.header.", format.name())
}
