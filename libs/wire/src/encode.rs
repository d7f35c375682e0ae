//! Turns pieces into a dialect's frames, or into its plain answer.

use std::collections::BTreeMap;
use std::time::SystemTime;

use cachecar_core::Tokens;
use cachecar_core::json::{Json, Spot};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Conversation, Decoder, Delta, Event, Finish, LARGEST_EVENT, Part, PartKind, Piece};

pub struct Encoder {
    dialect: &'static dyn Conversation,
    draft: Draft,
    /// The latest block of each part.
    places: BTreeMap<Part, usize>,
    /// The blocks that have not been closed.
    unclosed: Vec<usize>,
    /// `None` where only the plain answer is wanted.
    frames: Option<Vec<(&'static str, Value)>>,
    sent: u64,
    size: usize,
    has_begun: bool,
    is_closed: bool,
    /// Reads the frames for whoever gets them next.
    decoder: Decoder,
}

/// The answer so far.
pub struct Draft {
    /// Whether the pieces come from this same dialect.
    pub is_native: bool,
    /// What a native answer says about itself. Otherwise null.
    pub envelope: Value,
    /// Makes the ids of an answer that brings none.
    pub nonce: String,
    pub created: u64,
    pub model: String,
    pub blocks: Vec<Written>,
    /// By choice, with the provider's own word.
    pub finishes: BTreeMap<u32, (Finish, String)>,
    pub tokens: Tokens,
    /// Whether a stream has its usage, where the request decides that.
    pub reports_usage: bool,
}

pub struct Written {
    pub part: Part,
    /// Of a call.
    pub id: String,
    pub name: String,
    /// The block as this same dialect wrote it. Otherwise null.
    pub native: Value,
    pub text: String,
    pub signature: String,
    pub citations: Vec<Value>,
    /// Its place among the blocks that have been opened, once it has been.
    pub position: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Begin,
    /// With the block's place in the draft.
    Open(usize),
    Delta(usize, &'a str),
    Close(usize),
    End,
}

/// Why an answer can't be told. Only `Failed` quotes the provider.
#[derive(Debug, PartialEq, Eq)]
pub enum Untold {
    Failed(String),
    Unreadable(&'static str),
    Cut,
}

/// An answer of the gateway's own.
pub struct FixedAnswer<'a> {
    pub text: &'a str,
    /// What the answer that it replaces was billed for.
    pub tokens: Tokens,
}

impl FixedAnswer<'_> {
    pub fn event(&self) -> Event {
        let part = Part {
            number: 0,
            choice: 0,
            kind: PartKind::Text,
        };
        let delta = Delta {
            part,
            text: self.text.into(),
            spot: None,
            is_mended: false,
        };
        let finish = Piece::Finish {
            choice: 0,
            finish: Finish::Stop,
            word: String::new(),
        };
        let usage = Piece::Usage(self.tokens);
        Event {
            bytes: Default::default(),
            json: None,
            pieces: vec![
                Piece::Start(part),
                Piece::Delta(delta),
                finish,
                usage,
                Piece::Close,
            ],
        }
    }
}

impl Encoder {
    /// For pieces from another dialect, or from the gateway. They may name a better `model`.
    pub fn new(dialect: &'static dyn Conversation, model: &str, reports_usage: bool) -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let draft = Draft {
            is_native: false,
            envelope: Value::Null,
            nonce: format!("{:032x}", fastrand::u128(..)),
            created: since_1970.as_secs(),
            model: model.into(),
            blocks: Vec::new(),
            finishes: BTreeMap::new(),
            tokens: Tokens::default(),
            reports_usage,
        };
        Self {
            dialect,
            draft,
            places: BTreeMap::new(),
            unclosed: Vec::new(),
            frames: Some(Vec::new()),
            sent: 0,
            size: 0,
            has_begun: false,
            is_closed: false,
            decoder: Decoder::new(dialect),
        }
    }

    /// For pieces from this same dialect. Their ids and their own kinds of block are kept.
    pub fn native(dialect: &'static dyn Conversation) -> Self {
        let mut encoder = Self::new(dialect, "", false);
        encoder.draft.is_native = true;
        encoder
    }

    /// A whole answer, not streamed.
    pub fn plain<'a>(
        mut self,
        events: impl IntoIterator<Item = &'a Event>,
    ) -> Result<Event, Untold> {
        self.frames = None;
        events.into_iter().try_for_each(|event| self.take(event))?;
        self.conclude()?;
        let body = self.dialect.encode(&self.draft).to_string();
        Ok(self.dialect.decode(body.into()))
    }

    /// A plain answer, streamed.
    pub fn stream(mut self, whole: &Event) -> Result<Vec<Event>, Untold> {
        self.take(whole)?;
        self.end()
    }

    /// The events that tell one of a stream.
    pub fn next(&mut self, event: &Event) -> Result<Vec<Event>, Untold> {
        self.take(event)?;
        self.flush()
    }

    /// The last events. The reason for stopping waits for them, so that a cut stream shows none.
    pub fn end(&mut self) -> Result<Vec<Event>, Untold> {
        self.conclude()?;
        let mut events = self.flush()?;
        if let Some(terminator) = self.dialect.streaming().terminator {
            events.push(self.event("", terminator)?);
        }
        Ok(events)
    }

    fn take(&mut self, event: &Event) -> Result<(), Untold> {
        let is_native = self.draft.is_native;
        let native = |spot: &Spot| {
            let json = event.json().filter(|_| is_native)?;
            serde_json::from_slice::<Value>(json.node(*spot).raw()).ok()
        };
        for piece in &event.pieces {
            let place = piece
                .part()
                .and_then(|part| self.places.get(&part).copied());
            let block = place.map(|place| &mut self.draft.blocks[place]);
            match (piece, block) {
                (Piece::Start(part), _) if part.kind == PartKind::Other && !is_native => {
                    return Err(Untold::Unreadable(
                        "it has content that the app's API can't carry",
                    ));
                }
                (Piece::Start(part), _) => _ = self.start(*part),
                (Piece::Call { id, name, .. }, Some(block)) => {
                    block.id.extend(block.id.is_empty().then_some(id.as_str()));
                    block
                        .name
                        .extend(block.name.is_empty().then_some(name.as_str()));
                }
                (Piece::Native(_, spot), Some(block)) => block.native = native(spot).into(),
                (Piece::Citation(_, spot), Some(block)) => block.citations.extend(native(spot)),
                (Piece::Signature(_, signature), Some(block)) => block.signature += signature,
                (Piece::Delta(delta), Some(_)) => {
                    self.add(self.places[&delta.part], &delta.text)?
                }
                (Piece::End(part), Some(_)) => self.close(self.places[part]),
                (Piece::Envelope(spot), _) => merge(&mut self.draft.envelope, native(spot).into()),
                (Piece::Model(model), _) => self.draft.model.clone_from(model),
                (Piece::Usage(tokens), _) => self.draft.tokens = *tokens,
                (
                    Piece::Finish {
                        finish: Finish::Aborted | Finish::Other,
                        word,
                        ..
                    },
                    _,
                ) if !is_native => {
                    return Err(Untold::Failed(format!("the model stopped with `{word}`")));
                }
                (
                    Piece::Finish {
                        choice,
                        finish,
                        word,
                    },
                    _,
                ) => {
                    self.draft.finishes.insert(*choice, (*finish, word.clone()));
                }
                (Piece::Failure(failure), _) if !is_native => {
                    return Err(Untold::Failed(failure.message.clone()));
                }
                (Piece::Unreadable, _) => {
                    return Err(Untold::Unreadable("it is not its API's JSON"));
                }
                (Piece::Close, _) => self.is_closed = true,
                _ => {}
            }
        }
        self.open_those_that_need_no_text();
        Ok(())
    }

    fn start(&mut self, part: Part) -> usize {
        self.open_those_that_need_no_text();
        let place = self.draft.blocks.len();
        self.places.insert(part, place);
        self.unclosed.push(place);
        self.draft.blocks.push(Written {
            part,
            id: String::new(),
            name: String::new(),
            native: Value::Null,
            text: String::new(),
            signature: String::new(),
            citations: Vec::new(),
            position: None,
        });
        place
    }

    fn open_those_that_need_no_text(&mut self) {
        for place in self.unclosed.clone() {
            if self.draft.blocks[place].needs_no_text() {
                self.open(place);
            }
        }
    }

    /// Clients want one block at a time, so this closes the others that can be.
    fn open(&mut self, place: usize) {
        let blocks = &self.draft.blocks;
        let block = &blocks[place];
        if block.position.is_some()
            || (block.part.kind == PartKind::Aside && block.native.is_null())
        {
            return;
        }
        let is_over = |other: &Written| {
            let is_whole = || serde_json::from_str::<IgnoredAny>(&other.text).is_ok();
            other.position.is_some()
                && other.part.choice == block.part.choice
                && (other.part.kind != PartKind::Call || is_whole())
        };
        let position = blocks.iter().filter_map(|it| it.position).count();
        let mut over = self.unclosed.clone();
        over.retain(|&other| is_over(&blocks[other]));
        over.into_iter().for_each(|other| self.close(other));
        self.draft.blocks[place].position = Some(position);
        self.step(Step::Open(place));
    }

    fn add(&mut self, mut place: usize, text: &str) -> Result<(), Untold> {
        self.size += text.len();
        if self.size > LARGEST_EVENT {
            return Err(Untold::Unreadable("it is too long to tell in another form"));
        }
        let part = self.draft.blocks[place].part;
        if !self.unclosed.contains(&place)
            && matches!(part.kind, PartKind::Text | PartKind::Thinking)
        {
            place = self.start(part);
        }
        self.open(place);
        self.draft.blocks[place].text += text;
        if self.draft.blocks[place].position.is_some() {
            self.step(Step::Delta(place, text));
        }
        Ok(())
    }

    fn close(&mut self, place: usize) {
        if !self.unclosed.contains(&place) {
            return;
        }
        let block = &self.draft.blocks[place];
        if block.part.kind == PartKind::Call && block.text.is_empty() {
            // A tool with no parameters streams no arguments, and apps parse them as JSON.
            let _ = self.add(place, "{}");
        } else if block.needs_no_text() {
            self.open(place);
        }
        self.unclosed.retain(|&other| other != place);
        if self.draft.blocks[place].position.is_some() {
            self.step(Step::Close(place));
        }
    }

    fn conclude(&mut self) -> Result<(), Untold> {
        let is_whole = self.is_closed && !self.draft.finishes.is_empty();
        if !is_whole && !self.draft.is_native {
            return Err(Untold::Cut);
        }
        self.unclosed
            .clone()
            .into_iter()
            .for_each(|it| self.close(it));
        self.step(Step::End);
        Ok(())
    }

    fn step(&mut self, step: Step<'_>) {
        let Some(frames) = &mut self.frames else {
            return;
        };
        if !std::mem::replace(&mut self.has_begun, true) {
            self.dialect.encode_step(&self.draft, Step::Begin, frames);
        }
        self.dialect.encode_step(&self.draft, step, frames);
    }

    fn flush(&mut self) -> Result<Vec<Event>, Untold> {
        let frames = self.frames.as_mut().map(std::mem::take).unwrap_or_default();
        let sequence = self.dialect.streaming().sequence;
        let numbered = |(name, mut data): (&str, Value)| {
            if let Some(sequence) = sequence {
                data[sequence] = self.sent.into();
            }
            self.sent += 1;
            self.event(name, &data.to_string())
        };
        frames.into_iter().map(numbered).collect()
    }

    fn event(&mut self, name: &str, data: &str) -> Result<Event, Untold> {
        let frame = self
            .dialect
            .streaming()
            .framing
            .frame(name, data.as_bytes());
        let event = self.decoder.decode(frame, None);
        event.map_err(|_| Untold::Unreadable("it does not fit a frame"))
    }
}

impl Draft {
    /// The blocks of a choice that have been opened.
    pub fn blocks_of(&self, choice: u32) -> impl Iterator<Item = &Written> {
        let blocks = self.blocks.iter();
        blocks.filter(move |it| it.part.choice == choice && it.position.is_some())
    }

    pub fn has_calls(&self, choice: u32) -> bool {
        self.blocks_of(choice).any(|it| it.part.kind.is_call())
    }

    /// Why a choice stopped: a native answer's own word, or else what `word` makes of it.
    pub fn finish(&self, choice: u32, word: impl FnOnce(Finish) -> &'static str) -> Value {
        match self.finishes.get(&choice) {
            Some((_, own)) if self.is_native => own.as_str().into(),
            finish => finish.map(|(finish, _)| word(*finish)).into(),
        }
    }

    /// A native answer's own envelope, or else this one.
    pub fn envelope_or(&self, fresh: impl FnOnce() -> Value) -> Value {
        match self.envelope.is_object() {
            true => self.envelope.clone(),
            false => fresh(),
        }
    }
}

impl Written {
    fn needs_no_text(&self) -> bool {
        self.part.kind.is_call() || !self.native.is_null() || !self.signature.is_empty()
    }

    /// A call's id, which is made up if the provider gave none.
    pub fn call_id(&self, draft: &Draft) -> String {
        match self.id.is_empty() {
            true => format!("call_{}{}", &draft.nonce[..16], self.part.number),
            false => self.id.clone(),
        }
    }

    /// A call's input as an object. What is cut short or names a member twice stays text, so
    /// that none of it is lost.
    pub fn input(&self) -> Value {
        let json = Json::parse(self.text.clone()).ok();
        let value = json.and_then(|it| serde_json::from_slice(it.bytes()).ok());
        match value.filter(Value::is_object) {
            None if self.text.is_empty() => json!({}),
            value => value.unwrap_or_else(|| self.text.as_str().into()),
        }
    }
}

/// `base`, with the members of `more` set.
pub fn with(base: &Value, more: Value) -> Value {
    let mut members = base.as_object().cloned().unwrap_or_default();
    if let Value::Object(more) = more {
        members.extend(more);
    }
    members.into()
}

pub fn without(mut object: Value, names: &[&str]) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|name, _| !names.contains(&name.as_str()));
    }
    object
}

/// Later values win, but `null` erases nothing.
fn merge(whole: &mut Value, later: Value) {
    match (whole, later) {
        (Value::Object(whole), Value::Object(later)) => {
            for (name, value) in later {
                merge(whole.entry(name).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (whole, later) => *whole = later,
    }
}

/// An event whose `type` is also its frame's name.
pub fn typed(name: &'static str, rest: Value) -> (&'static str, Value) {
    (name, with(&json!({"type": name}), rest))
}
