//! Changes a provider's stream as little as an edit allows.

use bytes::Bytes;
use cachecar_core::json::{Edits, Json, Kind, Node, Spot, quote};
use cachecar_core::sse::Frame;

use crate::framing::Framing;
use crate::meaning::is_keyword;
use crate::{Conversation, Decoder, Event, FramingError, Streaming};

/// Every event that goes on must pass through it, in order.
pub struct Splicer {
    dialect: &'static dyn Conversation,
    streaming: Streaming,
    /// Keeps the pieces true to the frames as they now are.
    decoder: Decoder,
    last_number: u64,
    inserted: u64,
    /// The indices of the blocks that have been left out.
    left_out: Vec<u64>,
}

impl Splicer {
    pub fn new(dialect: &'static dyn Conversation) -> Self {
        Self {
            dialect,
            streaming: dialect.streaming(),
            decoder: Decoder::new(dialect),
            last_number: 0,
            inserted: 0,
            left_out: Vec::new(),
        }
    }

    pub fn dialect(&self) -> &'static dyn Conversation {
        self.dialect
    }

    /// What a frame says outside its data, such as a comment.
    pub fn asides(dialect: &dyn Conversation, event: &Event) -> Option<String> {
        let frame = Frame::from(event.bytes.clone());
        let is_aside = |line: &&[u8]| match line.strip_prefix(b"event:") {
            Some(name) => !str::from_utf8(name).is_ok_and(|it| is_keyword(it.trim())),
            None => !line.starts_with(b"data:"),
        };
        let lines = (dialect.streaming().framing == Framing::Sse).then(|| frame.lines());
        let asides: Vec<_> = lines?.filter(is_aside).collect();
        (!asides.is_empty()).then(|| String::from_utf8_lossy(&asides.join(&b'\n')).into())
    }

    /// The same event with nothing outside its data that could be text.
    pub fn without_asides(event: Event) -> Event {
        let frame = Frame::from(event.bytes);
        let name = frame.event().filter(|name| is_keyword(name));
        let frame = match (frame.data(), &event.json) {
            (Some(data), _) => Frame::new(name, &data),
            (None, Some(error)) => Frame::new(Some("error"), error.bytes()),
            (None, None) => Frame::keep_alive(),
        };
        let bytes = frame.into_bytes();
        Event { bytes, ..event }
    }

    /// Sends an event on, with `data` in place of its own if that is given.
    pub fn send(&mut self, event: Event, data: Option<Bytes>) -> Result<Event, FramingError> {
        let (mut frame, mut json) = (Frame::from(event.bytes), event.json);
        let mut replace = |json: &mut Option<Json>, data: Bytes| {
            frame = self.streaming.framing.reframe(&frame, &data);
            *json = Json::parse(data).ok();
        };
        if let Some(data) = data {
            replace(&mut json, data);
        }
        if let Some(data) = json.as_ref().and_then(|it| self.renumbered(it)) {
            replace(&mut json, data);
        }
        let number = |name| json.as_ref()?.root().count(name);
        self.last_number = self
            .streaming
            .sequence
            .and_then(number)
            .unwrap_or(self.last_number);
        self.decoder.decode(frame, json)
    }

    /// Sends an event like `model` that carries only `text`, in the place of the string at `spot`.
    pub fn insert(&mut self, model: &Event, spot: Spot, text: &str) -> Result<Event, FramingError> {
        let string = model.json().ok_or(FramingError::Damaged)?.node(spot);
        let mut value = quote(text);
        for (depth, (from, step)) in string.trail().into_iter().enumerate().rev() {
            value = match step.ok().and_then(Node::as_str) {
                Some(name) => self.object(from, depth == 0, &name, &value),
                None => format!("[{value}]"),
            };
        }
        let bare = match self.streaming.framing {
            Framing::Sse => Self::without_asides(model.clone()),
            Framing::Amazon => model.clone(),
        };
        let event = self.send(bare, Some(value.into()));
        self.inserted += 1;
        event
    }

    /// Whether a block can be left out of this dialect's streams.
    pub fn can_leave_out(&self) -> bool {
        self.streaming.block_index.is_some()
    }

    /// Drops an event of a block that is left out whole.
    pub fn leave_out(&mut self, event: &Event) {
        let index = |name| event.json()?.root().count(name);
        let index = self.streaming.block_index.and_then(index);
        (self.left_out).extend(index.filter(|it| !self.left_out.contains(it)));
    }

    /// Clients add up every member but an address, so a second `name` would spoil the first.
    fn object(&self, from: Node<'_>, is_top: bool, name: &str, value: &str) -> String {
        let is_plain = |it: &Node<'_>| {
            matches!(it.kind(), Kind::Number | Kind::Bool)
                || it.as_str().is_some_and(|it| is_keyword(&it))
        };
        let mut members = Vec::new();
        for &address in self.streaming.addresses[usize::from(!is_top)] {
            if let Some(node) = from
                .get(address)
                .filter(|it| address != name && is_plain(it))
            {
                members.push(format!(
                    r#""{address}":{}"#,
                    String::from_utf8_lossy(node.raw())
                ));
            }
        }
        members.push(format!("{}:{value}", quote(name)));
        let companions = self.streaming.companions.iter();
        let companions = companions.filter(|(beside, _)| *beside == name);
        members.extend(companions.map(|(_, member)| (*member).to_owned()));
        if let Some(sequence) = self.streaming.sequence.filter(|it| from.get(it).is_some()) {
            // `send` adds the events that were put in before this one.
            let number = (self.last_number.saturating_add(1)).saturating_sub(self.inserted);
            members.push(format!(r#""{sequence}":{number}"#));
        }
        format!("{{{}}}", members.join(","))
    }

    /// The data with its numbers moved past what was put in or left out, if any must be.
    fn renumbered(&self, json: &Json) -> Option<Bytes> {
        if self.inserted == 0 && self.left_out.is_empty() {
            return None;
        }
        let mut edits = Edits::new(json);
        let number = |name: Option<&str>| {
            let node = json.root().get(name?)?;
            Some((node, node.as_u64()?))
        };
        if let Some((node, number)) = number(self.streaming.sequence) {
            edits.replace(node, number.saturating_add(self.inserted).to_string());
        }
        if let Some((node, index)) = number(self.streaming.block_index) {
            let gone = self.left_out.iter().filter(|&&other| other < index).count();
            edits.replace(node, (index - gone as u64).to_string());
        }
        (!edits.is_empty()).then(|| edits.into_bytes())
    }
}
