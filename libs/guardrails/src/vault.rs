//! What one request's placeholders stand for.
//!
//! A request that holds its whole conversation counts them from 1, which tells the provider nothing
//! and lets callers share an answer. A count means nothing beyond its request, though. So where the
//! provider has earlier turns, or makes a vector that will meet others, the value gives the number.

mod key;
mod memory;
mod order;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use cachecar_core::{Key, KeyHasher};

pub use key::Secret;
pub use memory::{Keeper, Memory};
pub use order::sort_as_read;

/// Derived numbers have this many digits, and begin with 1 so that none passes for a card.
pub const DIGITS: u32 = 15;

/// Whose steps may put a value back. A team's can't undo what the company hides.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Company,
    Team,
    Nobody,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Value {
    owner: Owner,
    text: String,
}

#[derive(Clone, PartialEq)]
enum Meaning {
    Value(Value),
    /// The caller wrote it, so it stands for itself.
    Literal,
    /// The request joins conversations that disagree.
    Unknown,
}

/// By placeholder.
#[derive(Clone, Default, PartialEq)]
struct Meanings(HashMap<String, Meaning>);

#[derive(Default)]
pub struct Vault {
    meanings: Meanings,
    placeholders: HashMap<Value, String>,
    /// The last count of each label.
    counts: HashMap<String, u64>,
    /// If set, it derives the numbers.
    key: Option<Key>,
    /// The provider knows placeholders that are not in the request.
    continues: bool,
}

/// A placeholder of an earlier turn, whose value this process does not have.
pub struct Forgotten;

impl Vault {
    pub fn deriving(key: Key) -> Self {
        Self {
            key: Some(key),
            ..Self::default()
        }
    }

    /// Keeps a placeholder that the caller wrote from being given to a value, and so restored.
    pub fn reserve(&mut self, placeholder: &str) {
        let meaning = self.meanings.0.entry(placeholder.into());
        meaning.or_insert(Meaning::Literal);
    }

    /// The same value gets the same placeholder.
    pub fn swap(&mut self, owner: Owner, label: &str, text: &str) -> String {
        let text = text.to_owned();
        let value = Value { owner, text };
        if let Some(known) = self.placeholders.get(&value) {
            return known.clone();
        }
        let mut derived = self.key.map(|key| derive(&key, label, &value.text));
        let count = self.counts.entry(label.into()).or_default();
        let number = derived.as_mut().unwrap_or(count);
        let placeholder = loop {
            *number += 1;
            let placeholder = format!("[{label}_{number}]");
            if !self.meanings.0.contains_key(&placeholder) {
                break placeholder;
            }
        };
        self.placeholders.insert(value.clone(), placeholder.clone());
        (self.meanings.0).insert(placeholder.clone(), Meaning::Value(value));
        placeholder
    }

    /// `None` for text that is to stay as it is.
    pub fn restore(&self, owner: Owner, placeholder: &str) -> Result<Option<String>, Forgotten> {
        match self.meanings.0.get(placeholder) {
            Some(Meaning::Value(value)) if value.owner == owner => Ok(Some(value.text.clone())),
            Some(Meaning::Unknown) => Err(Forgotten),
            None if self.continues && digits(placeholder) > 0 => Err(Forgotten),
            _ => Ok(None),
        }
    }

    pub fn has_values_of(&self, owner: Owner) -> bool {
        self.placeholders.keys().any(|value| value.owner == owner)
    }

    pub fn is_empty(&self) -> bool {
        self.placeholders.is_empty()
    }

    /// Whether an answer could hold a placeholder that is not to reach the app.
    pub fn may_restore(&self, owner: Owner) -> bool {
        self.continues || self.has_values_of(owner)
    }

    fn inherit(&mut self, meanings: Meanings) {
        let mut known: Vec<_> = meanings.0.iter().collect();
        // A value may have had two, and each request must pick the same.
        known.sort_by_key(|(placeholder, _)| (digits(placeholder), *placeholder));
        for (placeholder, meaning) in known {
            if let Meaning::Value(value) = meaning {
                let first = self.placeholders.entry(value.clone());
                first.or_insert_with(|| placeholder.clone());
            }
        }
        self.meanings = meanings;
    }
}

impl Meanings {
    fn merge(&mut self, others: &Self) {
        for (placeholder, other) in &others.0 {
            match self.0.entry(placeholder.clone()) {
                Entry::Occupied(known) if [known.get(), &Meaning::Literal].contains(&other) => {}
                Entry::Occupied(mut known) if *known.get() != Meaning::Literal => {
                    known.insert(Meaning::Unknown);
                }
                entry => drop(entry.insert_entry(other.clone())),
            }
        }
    }

    fn keep_derived(&mut self) {
        self.0.retain(|it, _| digits(it) == DIGITS as usize);
    }

    fn keep_restorable(&mut self) {
        self.0
            .retain(|_, it| matches!(it, Meaning::Value(value) if value.owner != Owner::Nobody));
    }

    /// Roughly the memory that they take.
    fn size(&self) -> usize {
        let size = |(placeholder, meaning): (&String, &Meaning)| match meaning {
            Meaning::Value(value) => placeholder.len() + value.text.len(),
            Meaning::Literal | Meaning::Unknown => placeholder.len(),
        };
        self.0.capacity() * size_of::<(String, Meaning)>() + self.0.iter().map(size).sum::<usize>()
    }
}

/// Without the key, the provider could try every phone number until one fits.
fn derive(key: &Key, label: &str, value: &str) -> u64 {
    let Key(digest) = KeyHasher::default()
        .part(key.0)
        .part(label)
        .part(value)
        .finish();
    let least = 10_u64.pow(DIGITS - 1);
    least + u64::from_be_bytes(std::array::from_fn(|at| digest[at])) % least
}

/// The length of a placeholder's number. A mask such as `[EMAIL]` has none.
fn digits(placeholder: &str) -> usize {
    let bytes = placeholder.trim_end_matches(']').bytes().rev();
    bytes.take_while(u8::is_ascii_digit).count()
}
