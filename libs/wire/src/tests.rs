//! Seeded properties that every dialect must have.

mod hostile;

use cachecar_core::Tokens;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::dialect::DIALECTS;
use crate::{Conversation, Decoder, Delta, Encoder, Ending, Event, Finish, Part, PartKind, Piece};
use crate::{Summary, Untold};

const ROUNDS: usize = 150;

fn conversations() -> impl Iterator<Item = &'static dyn Conversation> {
    DIALECTS.iter().filter_map(|it| it.conversation())
}

/// What an answer means, in terms that every dialect has.
#[derive(Debug, Default, PartialEq)]
struct Meaning {
    thinking: String,
    text: String,
    /// The id, the name and the arguments of each.
    calls: Vec<(String, String, Value)>,
    finish: Option<Finish>,
    /// All input, the cached part of it, and the output.
    tokens: [u64; 3],
}

impl Meaning {
    fn random(random: &mut Rng) -> Self {
        let mut words = |most| {
            let words = [
                "a", " b", "\n\n", "é😀", "\"", "\\", "data: ", "{", "[DONE]",
            ];
            let count = random.usize(..most);
            (0..count)
                .filter_map(|_| random.choice(words))
                .collect::<String>()
        };
        let (thinking, text, value) = (words(4), "x".to_owned() + &words(9), words(4));
        let call = |number| {
            (
                format!("id{number}"),
                format!("f{number}"),
                json!({"a": value, "n": number}),
            )
        };
        let calls: Vec<_> = (0..random.u8(..4)).map(call).collect();
        let finishes = [Finish::Stop, Finish::TokenLimit, Finish::Filtered];
        Self {
            finish: random.choice(finishes),
            tokens: [random.u64(10..99), random.u64(..10), random.u64(1..99)],
            thinking,
            text,
            calls,
        }
    }

    /// As a provider might send it: a few letters in each event.
    fn events(&self, random: &mut Rng) -> Vec<Event> {
        let mut pieces = Vec::new();
        let prose = [
            (PartKind::Thinking, &self.thinking),
            (PartKind::Text, &self.text),
        ];
        let prose = prose.map(|(kind, text)| (kind, text.clone(), None));
        let calls = self
            .calls
            .iter()
            .map(|it| (PartKind::Call, it.2.to_string(), Some(it)));
        for (number, (kind, text, call)) in (0..).zip(prose.into_iter().chain(calls)) {
            let part = Part {
                number,
                choice: 0,
                kind,
            };
            let call = call
                .cloned()
                .map(|(id, name, _)| Piece::Call { part, id, name });
            pieces.push([Piece::Start(part)].into_iter().chain(call).collect());
            let mut rest = &*text;
            while !rest.is_empty() {
                let text;
                (text, rest) = rest.split_at(rest.ceil_char_boundary(random.usize(1..6)));
                let (text, spot, is_mended) = (text.into(), None, false);
                pieces.push(vec![Piece::Delta(Delta {
                    part,
                    text,
                    spot,
                    is_mended,
                })]);
            }
            pieces.push(vec![Piece::End(part)]);
        }
        let [input, cache_read, output] = self.tokens;
        let usage = Piece::Usage(Tokens {
            input,
            cache_read,
            output,
            ..Tokens::default()
        });
        let (finish, word) = (self.finish.unwrap(), String::new());
        pieces.push(vec![
            Piece::Finish {
                choice: 0,
                finish,
                word,
            },
            usage,
            Piece::Close,
        ]);
        let event = |pieces| Event {
            bytes: Default::default(),
            json: None,
            pieces,
        };
        pieces.into_iter().map(event).collect()
    }

    fn of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        let (mut meaning, mut calls) = (Self::default(), Vec::<(_, _, _, String)>::new());
        for piece in events.into_iter().flat_map(|event| &event.pieces) {
            match piece {
                Piece::Call { part, id, name } if calls.iter().all(|(it, ..)| it != part) => {
                    calls.push((*part, id.clone(), name.clone(), String::new()));
                }
                Piece::Delta(Delta { part, text, .. }) => match part.kind {
                    PartKind::Text => meaning.text += text,
                    PartKind::Thinking => meaning.thinking += text,
                    _ => calls.iter_mut().find(|it| it.0 == *part).unwrap().3 += text,
                },
                Piece::Finish { finish, .. } => meaning.finish = Some(*finish),
                Piece::Usage(it) => meaning.tokens = [it.input, it.cache_read, it.output],
                Piece::Unreadable | Piece::Unknown | Piece::Failure(_) => panic!("{piece:?}"),
                _ => {}
            }
        }
        let parsed = |(_, id, name, text): (_, _, _, String)| {
            (id, name, serde_json::from_str(&text).unwrap())
        };
        meaning.calls = calls.into_iter().map(parsed).collect();
        meaning
    }
}

fn stream(dialect: &'static dyn Conversation, events: &[Event]) -> Vec<u8> {
    let mut encoder = Encoder::new(dialect, "m", true);
    let mut told: Vec<_> = events
        .iter()
        .flat_map(|it| encoder.next(it).unwrap())
        .collect();
    told.extend(encoder.end().unwrap());
    told.into_iter().flat_map(Event::into_bytes).collect()
}

/// Runs `check` on random answers in each dialect, with the bytes of their streams.
fn for_random_answers(
    seed: u64,
    mut check: impl FnMut(&'static dyn Conversation, &Meaning, &[u8], &mut Rng),
) {
    let mut random = Rng::with_seed(seed);
    for dialect in conversations() {
        for _ in 0..ROUNDS {
            let meaning = Meaning::random(&mut random);
            let bytes = stream(dialect, &meaning.events(&mut random));
            check(dialect, &meaning, &bytes, &mut random);
        }
    }
}

#[test]
fn any_split_of_a_stream_decodes_to_the_same_events_and_loses_no_byte() {
    for_random_answers(1, |dialect, _, bytes, random| {
        let (mut decoder, mut events, mut rest) = (Decoder::new(dialect), Vec::new(), bytes);
        while let Some(chunk) = rest
            .split_off(..random.usize(1..200).min(rest.len()))
            .filter(|it| !it.is_empty())
        {
            decoder.push(chunk);
            events.extend(std::iter::from_fn(|| decoder.next_event().unwrap()));
        }
        let whole = Decoder::all(dialect, bytes);
        assert!(
            events
                .iter()
                .map(|it| &it.pieces)
                .eq(whole.iter().map(|it| &it.pieces))
        );
        assert!(events.iter().flat_map(Event::bytes).eq(bytes));
    });
}

#[test]
fn encoding_and_decoding_agree_streamed_and_plain() {
    for_random_answers(2, |dialect, meaning, bytes, random| {
        assert_eq!(
            Meaning::of(&Decoder::all(dialect, bytes)),
            *meaning,
            "{}",
            bytes.escape_ascii()
        );
        let plain = Encoder::new(dialect, "m", true)
            .plain(&meaning.events(random))
            .unwrap();
        assert_eq!(
            Meaning::of([&plain]),
            *meaning,
            "{}",
            plain.bytes().escape_ascii()
        );
    });
}

#[test]
fn a_stream_adds_up_to_its_plain_answer_and_that_is_told_as_the_same_stream() {
    for_random_answers(3, |dialect, meaning, bytes, _| {
        let plain = Encoder::native(dialect)
            .plain(&Decoder::all(dialect, bytes))
            .unwrap();
        assert_eq!(
            Meaning::of([&plain]),
            *meaning,
            "{}",
            plain.bytes().escape_ascii()
        );
        let told = Encoder::native(dialect).stream(&plain).unwrap();
        let again = Encoder::native(dialect).plain(&told).unwrap();
        let value = |it: &Event| serde_json::from_slice::<Value>(it.bytes()).unwrap();
        assert_eq!(value(&again), value(&plain));
    });
}

#[test]
fn any_dialect_tells_any_others_stream() {
    for_random_answers(4, |dialect, meaning, bytes, random| {
        let other = random.choice(Vec::from_iter(conversations())).unwrap();
        let told = stream(other, &Decoder::all(dialect, bytes));
        assert_eq!(Meaning::of(&Decoder::all(other, &told)), *meaning);
    });
}

#[test]
fn a_stream_that_is_cut_is_never_complete() {
    for_random_answers(5, |dialect, _, bytes, random| {
        // An event's blank line is optional at the very end.
        let events = Decoder::all(dialect, &bytes[..random.usize(..bytes.len() - 2)]);
        let mut summary = Summary::new(dialect);
        events.iter().for_each(|event| summary.read(event));
        assert!(summary.ending() >= Ending::Unfinished);
        let told = Encoder::new(dialect, "m", true).plain(&events).map(drop);
        assert!(matches!(told, Err(Untold::Cut | Untold::Unreadable(_))));
    });
}
