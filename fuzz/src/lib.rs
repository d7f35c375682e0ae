//! What must hold for each dialect, whatever bytes it is given.

use cachecar_core::json::{Edits, Json};
use cachecar_wire::{Api, Recipient, translate};
use cachecar_wire::{
    Conversation, Decoder, Encoder, Endpoint, Event, Piece, Request, Splicer, Summary, Texts,
};

/// Reads `bytes` as a request, as a plain answer and as a stream of the dialect with this route.
pub fn dialect(route: &str, bytes: &[u8]) {
    let endpoint = Endpoint::from_path(route).unwrap();
    if let Ok(request) = Request::unchecked(endpoint, bytes.to_vec()) {
        read_request(&request);
    }
    let whole = endpoint.dialect().decode(bytes.to_vec().into());
    assert_eq!(whole.bytes(), bytes);
    read_answer(endpoint, &[whole]);
    if let Some(dialect) = endpoint.conversation() {
        stream(endpoint, dialect, bytes);
    }
}

/// Any chunks give the same events, which are the bytes that came and go on as those.
pub fn stream(endpoint: Endpoint, dialect: &'static dyn Conversation, bytes: &[u8]) {
    let events = Decoder::all(dialect, bytes);
    let (mut decoder, mut chunked) = (Decoder::new(dialect), Vec::new());
    let mut chunks = bytes.chunks(1 + bytes.len() % 7);
    'reading: while !decoder.has_ended() {
        match chunks.next() {
            Some(chunk) => decoder.push(chunk),
            None => decoder.end(),
        }
        while let Some(event) = decoder.next_event().transpose() {
            let Ok(event) = event else { break 'reading };
            chunked.push(event.pieces);
        }
    }
    assert!(chunked.iter().eq(events.iter().map(|it| &it.pieces)));

    let (mut splicer, mut rest) = (Splicer::new(dialect), bytes);
    for event in &events {
        let sent = splicer.send(event.clone(), None).unwrap();
        assert_eq!(sent.pieces, event.pieces);
        rest = rest.strip_prefix(&sent.bytes()[..]).unwrap();
        for spot in event.deltas().filter_map(|it| it.spot) {
            let tail = Splicer::new(dialect).insert(event, spot, "tail").unwrap();
            assert!(tail.json().is_some());
        }
    }
    read_answer(endpoint, &events);
}

/// What is told in any dialect can be read in it.
fn read_answer(endpoint: Endpoint, events: &[Event]) {
    let mut summary = Summary::new(endpoint.dialect()).wanting_json(true);
    events.iter().for_each(|event| summary.read(event));
    summary.ending();
    events
        .iter()
        .filter_map(Event::json)
        .for_each(|json| edit(endpoint, json, true));
    if let Some(dialect) = endpoint.conversation()
        && let Ok(plain) = Encoder::native(dialect).plain(events)
    {
        let _ = Encoder::native(dialect).stream(&plain);
    }
    for other in Endpoint::all().filter_map(Endpoint::conversation) {
        let mut encoder = Encoder::new(other, "m", true);
        let told: Result<Vec<_>, _> = events.iter().map(|it| encoder.next(it)).collect();
        if let (Ok(told), Ok(last)) = (told, encoder.end()) {
            let mut pieces = told.iter().flatten().chain(&last).flat_map(|it| &it.pieces);
            assert!(!pieces.any(|it| *it == Piece::Unreadable));
        }
    }
}

fn read_request(request: &Request) {
    request.reliance("m");
    request.estimated_tokens();
    request.write_canonical(Vec::new(), &mut |_| {});
    edit(request.endpoint, &request.body, false);
    if let Some(dialect) = request.endpoint.conversation() {
        let mut edits = Edits::new(&request.body);
        dialect.prepend_system(request.fields(), "text", &mut edits);
        edits.into_json().unwrap();
    }
    let recipient = Recipient {
        model: "m",
        has_cache: true,
        ..Recipient::default()
    };
    for writer in [Api::OpenAi, Api::Anthropic, Api::Bedrock, Api::Gemini]
        .into_iter()
        .flat_map(Api::writers)
    {
        if let Err(error) = translate(request, *writer, recipient) {
            assert!(
                error.code == "untranslatable" || error.message.contains("nested"),
                "{error}"
            );
        }
    }
}

/// A body stays JSON when every text in it changes.
fn edit(endpoint: Endpoint, json: &Json, is_answer: bool) {
    let mut found = Texts::of(endpoint.dialect(), json.root(), is_answer);
    for (number, text) in found.texts.iter_mut().enumerate() {
        text.value = format!("edited \"{number}\"").into();
    }
    found.write_back(json).into_json().unwrap();
}
