//! The texts of a whole stream: each part's pieces joined, then all that its events give whole.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cachecar_core::ApiError;
use cachecar_wire::{Conversation, Event, Part, PartKind, Piece, Splicer, Text};

use super::revision::{Changes, Revision, Wholes};
use super::spread::spread;

pub struct Transcript<'a> {
    dialect: &'static dyn Conversation,
    events: &'a [Event],
    /// Those of `parts` come first, in their order.
    pub texts: Vec<Text<'a>>,
    /// With the text that each had.
    parts: BTreeMap<Part, String>,
    /// For each of the other texts: its event, and what it said.
    wholes: Vec<(usize, String)>,
    /// The whole texts that only repeat a part, with their events. They follow that part.
    repeats: Vec<(usize, Text<'a>, Part)>,
}

/// A text has changed that is signed, and the stream can't do without it.
pub struct SignedTextChanged;

impl<'a> Transcript<'a> {
    pub fn of(dialect: &'static dyn Conversation, events: &'a [Event]) -> Self {
        let (mut parts, mut signed) = (BTreeMap::<Part, String>::new(), BTreeSet::new());
        for piece in events.iter().flat_map(|event| &event.pieces) {
            match piece {
                Piece::Delta(delta) if delta.spot.is_some() => {
                    *parts.entry(delta.part).or_default() += &delta.text;
                }
                Piece::Signature(part, signature) if !signature.is_empty() => {
                    _ = signed.insert(*part);
                }
                _ => {}
            }
        }

        // Adjacent parts of text are a list, which is also read as one.
        let (mut texts, mut list, mut last) = (Vec::new(), 0, None);
        for (part, text) in &parts {
            let is_text = part.kind == PartKind::Text;
            list += usize::from(last != part.number.checked_sub(1).map(|it| (it, part.choice)));
            last = is_text.then_some((part.number, part.choice));
            texts.push(Text {
                list: is_text.then_some(list),
                is_signed: signed.contains(part),
                ..Text::loose(text.clone())
            });
        }

        let by_text: HashMap<&str, Part> = parts.iter().map(|(part, it)| (&**it, *part)).collect();
        let (mut wholes, mut repeats) = (Vec::new(), Vec::new());
        for (number, event) in events.iter().enumerate() {
            let start = list + 1;
            for mut text in Wholes::of(dialect, event).texts {
                match by_text.get(&*text.value) {
                    Some(&part) if !signed.contains(&part) => repeats.push((number, text, part)),
                    _ => {
                        text.list = text.list.map(|at| start + at);
                        wholes.push((number, text.value.to_string()));
                        texts.push(text);
                    }
                }
            }
            list += event.bytes().len();
        }
        Self {
            dialect,
            events,
            texts,
            parts,
            wholes,
            repeats,
        }
    }

    /// The texts but for the arguments of calls, which a plain answer may have as objects.
    pub fn prose(&self) -> impl Iterator<Item = &Text<'a>> {
        let kinds = self
            .parts
            .keys()
            .map(|it| Some(it.kind))
            .chain(std::iter::repeat(None));
        let is_prose =
            |kind: Option<PartKind>| !matches!(kind, Some(PartKind::Call | PartKind::Other));
        let texts = self.texts.iter().zip(kinds);
        texts.filter_map(move |(text, kind)| is_prose(kind).then_some(text))
    }

    /// Empties every part.
    pub fn silence(&mut self) {
        for text in &mut self.texts[..self.parts.len()] {
            (text.value, text.is_signed) = ("".into(), false);
        }
    }

    /// The events with the texts as they are now, if any has changed.
    pub fn rewrite(self) -> Result<Result<Option<Vec<Event>>, ApiError>, SignedTextChanged> {
        let mut splicer = Splicer::new(self.dialect);
        let mut changes: Vec<_> = self.events.iter().map(|_| Changes::default()).collect();
        let (of_parts, of_events) = self.texts.split_at(self.parts.len());
        let edited = self
            .parts
            .iter()
            .zip(of_parts)
            .filter(|((_, old), new)| new.value != **old);
        let edited: BTreeMap<_, _> = edited.map(|((part, _), new)| (*part, new)).collect();
        let left_out: Vec<_> = edited
            .iter()
            .filter(|it| it.1.is_signed)
            .map(|it| *it.0)
            .collect();
        let mut may_change = left_out.is_empty() || splicer.can_leave_out();
        let mut has_changed = !edited.is_empty();

        for (part, new) in &edited {
            let numbered = self.events.iter().enumerate();
            let deltas = numbered.flat_map(|(number, it)| it.deltas().map(move |it| (number, it)));
            let deltas: Vec<_> = deltas.filter(|(_, it)| it.part == *part).collect();
            let old: Vec<_> = deltas.iter().map(|(_, it)| it.text.as_str()).collect();
            for ((number, delta), text) in deltas.iter().zip(spread(&old, &new.value)) {
                let spot = delta.spot.filter(|_| delta.is_mended || text != delta.text);
                changes[*number]
                    .texts
                    .extend(spot.map(|spot| (spot, text.into())));
            }
        }
        for (text, (number, old)) in of_events.iter().zip(&self.wholes) {
            has_changed |= text.value != *old;
            may_change &= changes[*number].note(text, old);
        }
        for (number, mut text, part) in self.repeats {
            if let Some(new) = edited.get(&part) {
                text.value = new.value.clone();
                may_change &= changes[number].note(&text, &self.parts[&part]);
            }
        }
        if !may_change {
            return Err(SignedTextChanged);
        }
        if !has_changed {
            return Ok(Ok(None));
        }
        let sent = self
            .events
            .iter()
            .zip(changes)
            .filter_map(|(event, changes)| {
                if event
                    .pieces
                    .iter()
                    .any(|it| it.part().is_some_and(|it| left_out.contains(&it)))
                {
                    splicer.leave_out(event);
                    return None;
                }
                let event = event.clone();
                Some(Revision { event, changes }.send(&mut splicer, true))
            });
        Ok(sent.collect::<Result<_, _>>().map(Some))
    }
}
