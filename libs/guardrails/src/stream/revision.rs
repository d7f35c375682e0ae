//! An event, and the changes that it is to go on with.

use std::collections::BTreeMap;

use cachecar_core::ApiError;
use cachecar_core::json::Spot;
use cachecar_wire::{Conversation, Event, Splicer, Text, Texts};

use super::unreadable;

pub struct Revision {
    pub event: Event,
    pub changes: Changes,
}

#[derive(Default)]
pub struct Changes {
    pub texts: BTreeMap<Spot, String>,
    drops_asides: bool,
}

/// The texts that an event gives whole, unlike the pieces in its deltas.
pub struct Wholes<'a> {
    pub texts: Vec<Text<'a>>,
    /// Whether it spells its deltas out again, token by token.
    pub spells_out: bool,
}

impl<'a> Wholes<'a> {
    pub fn of(dialect: &'static dyn Conversation, event: &'a Event) -> Self {
        let found = event
            .json()
            .map(|json| Texts::of(dialect, json.root(), true));
        let (mut texts, lists) = found
            .map(|it| (it.texts, it.token_lists))
            .unwrap_or_default();
        let is_listed = |text: &Text<'_>| {
            let at = text.node.map(|node| node.span().start);
            lists
                .iter()
                .any(|list| at.is_some_and(|at| list.span().contains(&at)))
        };
        let spells_out = texts.iter().any(is_listed);
        let is_piece = |text: &Text<'_>| {
            event
                .deltas()
                .any(|it| it.spot == text.node.map(|it| it.spot()))
        };
        texts.retain(|text| !text.value.is_empty() && !is_piece(text));
        texts.extend(Splicer::asides(dialect, event).map(Text::loose));
        Self { texts, spells_out }
    }
}

impl Changes {
    /// Notes a whole text that used to be `old`. False if it has changed and may not.
    #[must_use]
    pub fn note(&mut self, text: &Text<'_>, old: &str) -> bool {
        match text.node {
            _ if text.value == old => return true,
            Some(node) => drop(self.texts.insert(node.spot(), text.value.to_string())),
            None => self.drops_asides = true,
        }
        !text.is_signed
    }
}

impl Revision {
    /// `follows_edit`: an earlier text was edited, which a list of tokens could spell out again.
    pub fn send(self, splicer: &mut Splicer, follows_edit: bool) -> Result<Event, ApiError> {
        let Self { event, changes } = self;
        let json = event
            .json()
            .filter(|_| follows_edit || !changes.texts.is_empty());
        let data = json.and_then(|json| {
            let mut found = Texts::of(splicer.dialect(), json.root(), true);
            let text = |(spot, value)| Text {
                node: Some(json.node(spot)),
                ..Text::loose(value)
            };
            found.texts = changes.texts.into_iter().map(text).collect();
            let edits = found.write_back(json);
            (!edits.is_empty()).then(|| edits.into_bytes())
        });
        let event = match changes.drops_asides {
            true => Splicer::without_asides(event),
            false => event,
        };
        splicer.send(event, data).map_err(unreadable)
    }
}
