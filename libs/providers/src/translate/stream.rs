//! Turns a provider's stream into the chunks of a chat completion.

use std::collections::VecDeque;

use cachecar_core::json::Json;
use cachecar_core::sse::{Frame, Splitter};
use futures_util::{StreamExt, stream};

use super::completion::Completion;
use super::{Dialect, anthropic, bedrock, gemini};
use crate::body::{Chunks, Frames, LARGEST_EVENT};
use crate::fault::Fault;

/// Takes the bytes of a stream in pieces of any size.
pub struct Translator {
    dialect: Dialect,
    sse: Splitter,
    binary: bedrock::Decoder,
    completion: Option<Completion>,
    /// A fault comes last, after the chunks that arrived with it.
    pub ready: VecDeque<Result<Frame, Fault>>,
}

impl Dialect {
    pub fn frames(self, chunks: Chunks, model: &str) -> Frames {
        let next = |(mut chunks, mut translator): (Chunks, Translator)| async move {
            while translator.ready.is_empty() && translator.completion.is_some() {
                translator.feed(chunks.next().await);
            }
            Some((translator.ready.pop_front()?, (chunks, translator)))
        };
        stream::unfold((chunks, Translator::new(self, model)), next).boxed()
    }
}

impl Translator {
    pub fn new(dialect: Dialect, model: &str) -> Self {
        Self {
            dialect,
            sse: Splitter::default(),
            binary: bedrock::Decoder::default(),
            completion: Some(Completion::new(model)),
            ready: VecDeque::new(),
        }
    }

    /// `Ok(None)` is the end of the body.
    pub fn feed(&mut self, bytes: Result<Option<bytes::Bytes>, Fault>) {
        let Some(mut completion) = self.completion.take() else {
            return;
        };
        let fed = bytes.and_then(|bytes| {
            self.translate(bytes.as_deref(), &mut completion)?;
            match bytes {
                Some(_) => self.completion = Some(completion),
                None => self.ready.extend(completion.end()?.map(Ok)),
            }
            Ok(())
        });
        self.ready.extend(fed.err().map(Err));
    }

    fn translate(
        &mut self,
        bytes: Option<&[u8]>,
        completion: &mut Completion,
    ) -> Result<(), Fault> {
        match self.dialect {
            Dialect::Bedrock => self.binary.push(bytes.unwrap_or_default()),
            _ => self.sse.push(bytes.unwrap_or_default()),
        }
        while let Some((name, json)) = self.next_event(bytes.is_none())? {
            let pieces = match self.dialect {
                Dialect::Anthropic => anthropic::event(json.root()),
                Dialect::Bedrock => bedrock::event(&name, json.root()),
                Dialect::Gemini => gemini::pieces(json.root()),
            };
            for piece in pieces? {
                self.ready.extend(completion.chunk(piece)?.map(Ok));
            }
        }
        Ok(())
    }

    /// An event's data and, for Bedrock, its name.
    fn next_event(&mut self, is_end: bool) -> Result<Option<(String, Json)>, Fault> {
        if self.dialect == Dialect::Bedrock {
            return self.binary.next_event();
        }
        while let Some(frame) = self
            .sse
            .next_frame()
            .or_else(|| is_end.then(|| self.sse.finish())?)
        {
            // Gemini ends a failed stream with a bare JSON object instead of an event.
            let bare = frame
                .bytes()
                .starts_with(b"{")
                .then(|| Json::parse(frame.bytes().clone()));
            if let Some(json) = frame.json().or(bare) {
                let json = json.map_err(|_| Fault::Unreadable("an event is not JSON"))?;
                return Ok(Some((String::new(), json)));
            }
        }
        match self.sse.pending() > LARGEST_EVENT {
            true => Err(Fault::TooLarge(LARGEST_EVENT)),
            false => Ok(None),
        }
    }
}
