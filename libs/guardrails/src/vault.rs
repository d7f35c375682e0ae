//! The values that one request's placeholders stand for.

use std::collections::{HashMap, HashSet};

/// Tells steps apart, so that each can restore only what it swapped itself.
pub type Owner = usize;

#[derive(Default)]
pub struct Vault {
    placeholders: HashMap<(Owner, String), String>,
    values: HashMap<(Owner, String), String>,
    /// The last number given to each label.
    numbers: HashMap<String, usize>,
    /// Numbers start after this one.
    base: usize,
    reserved: HashSet<String>,
    owners: Vec<Owner>,
}

impl Vault {
    /// Keeps a placeholder that the caller wrote from being given to a value, and so restored.
    pub fn reserve(&mut self, placeholder: &str) {
        self.reserved.insert(placeholder.into());
    }

    /// For a conversation whose earlier turns only the provider has: their `[EMAIL_1]` is someone else.
    pub fn avoid_earlier_turns(&mut self) {
        self.base = fastrand::usize(1_000_000..900_000_000);
    }

    /// The same value gets the same placeholder.
    pub fn swap(&mut self, owner: Owner, label: &str, value: &str) -> String {
        let key = (owner, value.to_owned());
        if let Some(known) = self.placeholders.get(&key) {
            return known.clone();
        }
        let number = self.numbers.entry(label.into()).or_insert(self.base);
        let placeholder = loop {
            *number += 1;
            let placeholder = format!("[{label}_{number}]");
            if !self.reserved.contains(&placeholder) {
                break placeholder;
            }
        };
        if !self.has_swapped(owner) {
            self.owners.push(owner);
        }
        self.values
            .insert((owner, placeholder.clone()), value.into());
        self.placeholders.insert(key, placeholder.clone());
        placeholder
    }

    pub fn restore(&self, owner: Owner, placeholder: &str) -> Option<String> {
        self.values.get(&(owner, placeholder.into())).cloned()
    }

    pub fn has_swapped(&self, owner: Owner) -> bool {
        self.owners.contains(&owner)
    }
}
