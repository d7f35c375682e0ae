//! What the response and stream phases both do, to answers that stream and to those that don't.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, GENERATING, MESSAGES, RESPONSES, ask, chat, streamed};
use serde_json::json;

use super::{HIT, assert_blocked, assert_error, chat_frames, decisions, every_form, start};

const PHASES: [&str; 2] = ["response", "stream"];

async fn start_in(phase: &str, step: &str) -> (Provider, Gateway) {
    let (provider, gateway) = start(&format!("{phase}: [{{name: a, {step}}}]")).await;
    provider.always(|_| Reply::deltas(["It is Pro", "ject Fal", "con, I", " think"]));
    (provider, gateway)
}

#[tokio::test]
async fn what_is_stored_is_the_edited_answer_that_the_client_got() {
    for phase in PHASES {
        let (_provider, gateway) = start_in(phase, r"replace: {pattern: 'Project \w+'}").await;
        for (path, request) in every_form("hi") {
            let (miss, hit) = (
                gateway.call(path, &request).await,
                gateway.call(path, &request).await,
            );
            assert_eq!(
                miss.text(),
                "It is [redacted], I think",
                "{phase} {request}"
            );
            assert!(!miss.body_text().contains("Fal") && !miss.broke, "{miss:?}");
            assert_eq!((hit.cache(), &hit.body), (HIT, &miss.body));
        }
        assert_eq!(decisions(&gateway, "a", "replace").await, 6.0);
    }
}

#[tokio::test]
async fn a_response_block_is_a_final_502_even_for_a_stream() {
    let (provider, gateway) = start_in("response", "block: {words: [falcon]}").await;
    for (path, request) in every_form("hi") {
        for _ in 0..2 {
            assert_blocked(&gateway.call(path, &request).await, path, 502);
        }
    }
    assert_eq!(provider.count(), 12);
}

#[tokio::test]
async fn a_stream_block_ends_the_stream_with_an_error_before_the_match() {
    let (provider, gateway) = start_in("stream", "block: {words: [falcon]}").await;
    for path in GENERATING {
        assert_blocked(&gateway.call(path, &ask(path, "hi")).await, path, 502);
        for _ in 0..2 {
            let seen = gateway.call(path, &streamed(ask(path, "hi"))).await;
            assert_eq!((seen.text(), seen.broke), ("It is Project ".into(), true));
            assert_eq!(
                seen.events().pop().unwrap()["error"]["code"],
                "guardrail_blocked"
            );
        }
    }
    assert_eq!(provider.count(), 9);
}

#[tokio::test]
async fn fixed_text_takes_the_whole_answers_place_and_is_not_stored() {
    for phase in PHASES {
        let step = "block: {words: [falcon], action: respond, message: No comment.}";
        let (provider, gateway) = start_in(phase, step).await;
        for (path, request) in [every_form("hi"), every_form("hi")].concat() {
            let seen = gateway.call(path, &request).await;
            assert_eq!((seen.status, seen.text()), (200, "No comment.".into()));
            assert!(!seen.broke && !seen.body_text().contains("It is"));
        }
        assert_eq!(provider.count(), 12);
    }
}

#[tokio::test]
async fn an_answer_that_passes_or_is_only_watched_keeps_its_bytes() {
    let (unguarded, plain) = crate::start("").await;
    unguarded.always(|_| Reply::deltas(["It is Pro", "ject Fal", "con, I", " think"]));
    let mut expected = Vec::new();
    for (path, request) in every_form("hi") {
        expected.push(plain.call(path, &request).await.body);
    }
    for (phase, step, action, count) in [
        ("response", "block: {words: [eagle]}", "block", 0.0),
        (
            "response",
            "mode: audit, block: {words: [falcon]}",
            "block",
            6.0,
        ),
        (
            "stream",
            "mode: audit, replace: {words: [falcon]}",
            "replace",
            6.0,
        ),
        (
            "stream",
            "block: {words: [falcon], action: warn}",
            "warn",
            6.0,
        ),
    ] {
        let (_provider, gateway) = start_in(phase, step).await;
        for ((path, request), expected) in every_form("hi").into_iter().zip(&expected) {
            assert_eq!(gateway.call(path, &request).await.body, expected, "{step}");
            assert_eq!(gateway.call(path, &request).await.cache(), HIT);
        }
        assert_eq!(decisions(&gateway, "a", action).await, count, "{step}");
    }
}

#[tokio::test]
async fn logprobs_do_not_spell_out_what_was_replaced() {
    let logprobs = |token: &str| json!({"content": [{"token": token, "bytes": token.as_bytes()}]});
    let choice =
        |token| json!({"index": 0, "delta": {"content": token}, "logprobs": logprobs(token)});
    let end = json!({"index": 0, "delta": {}, "finish_reason": "stop"});
    let whole = |text| {
        let choice = json!({"message": {"content": text}, "logprobs": logprobs("Fal"), "finish_reason": "stop"});
        Reply::json(200, json!({"choices": [choice]}))
    };
    for phase in PHASES {
        let (provider, gateway) = start_in(phase, "replace: {words: [falcon]}").await;
        let frames = chat_frames([choice("Fal"), choice("con"), end.clone()]);
        provider.script([Reply::sse(frames), whole("Falcon"), whole("Fall")]);
        for request in [streamed(chat("hi")), chat("hi")] {
            let seen = gateway.call(CHAT, &request).await;
            assert_eq!(seen.text(), "[redacted]");
            assert!(!seen.body_text().contains("Fal") && !seen.body_text().contains("70,97"));
        }
        let untouched = gateway.chat("again").await.json();
        assert_eq!(untouched["choices"][0]["logprobs"], logprobs("Fal"));
    }
}

#[tokio::test]
async fn an_error_from_the_provider_passes_the_rules_too() {
    let (provider, gateway) = start_in("response", "replace: {words: [falcon]}").await;
    let error = |word| json!({"error": {"message": "bad", "failed_generation": word}});
    provider.script([
        Reply::json(400, error("Falcon")),
        Reply::raw(403, "text/html", ["<p>Falcon</p>"]),
    ]);
    let seen = gateway.chat("hi").await;
    assert_eq!((seen.status, seen.json()), (400, error("[redacted]")));
    let seen = gateway.chat("hi").await;
    assert_eq!(
        (seen.status, seen.body_text()),
        (403, "<p>[redacted]</p>".into())
    );
}

#[tokio::test]
async fn an_answer_that_cannot_be_read_is_not_passed_on() {
    for phase in PHASES {
        let (provider, gateway) = start_in(phase, "block: {words: [falcon]}").await;
        let twice = r#"{"choices": [{"message": {"content": "ok", "content": "Falcon"}}]}"#;
        for body in ["Falcon", twice] {
            provider.script([Reply::raw(200, "application/json", [body])]);
            let seen = gateway.chat("hi").await;
            assert!(
                seen.status == 502 && !seen.body_text().contains("Falcon"),
                "{seen:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_match_in_the_echo_of_the_request_is_cut_out_and_blocks_nothing() {
    let (provider, gateway) = start_in("response", "block: {words: [falcon]}").await;
    let echo = |text| json!({"object": "response", "status": "completed", "instructions": text, "output": []});
    provider.script([Reply::json(200, echo("Never say Falcon."))]);
    let seen = gateway.call(RESPONSES, &ask(RESPONSES, "hi")).await;
    assert_eq!(seen.json(), echo("Never say [removed]."));
}

#[tokio::test]
async fn text_that_is_split_between_blocks_is_read_as_one() {
    let (provider, gateway) = start_in("response", "replace: {words: [falcon], with: X}").await;
    let answer = |parts: [&str; 3]| {
        let content = parts.map(|text| json!({"type": "text", "text": text}));
        json!({"type": "message", "content": content, "stop_reason": "end_turn"})
    };
    provider.script([Reply::json(200, answer(["a Fa", "lc", "on b"]))]);
    let seen = gateway.call(MESSAGES, &ask(MESSAGES, "hi")).await;
    assert_eq!(seen.json(), answer(["a X", "", " b"]));
}

#[tokio::test]
async fn a_fetched_response_passes_every_chain_that_could_have_applied() {
    let provider = Provider::start().await;
    let spec = "guardrailChain: own
workflows: [{name: big, match: {model: big}, guardrailChain: big}]";
    let manifest = config(&provider, spec)
        + &chain(
            "own",
            "stream: [{name: a, replace: {words: [falcon], with: X}}]",
        )
        + &chain("big", "response: [{name: b, block: {words: [eagle]}}]");
    let gateway = Gateway::start(&manifest).await;
    let response = |text: &str| {
        let item = json!({"type": "message", "content": [{"type": "output_text", "text": text}]});
        json!({"object": "response", "status": "completed", "output": [item]})
    };
    let events = super::sse([
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "a Fal"}),
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "con"}),
        json!({"type": "response.completed", "response": response("a Falcon")}),
    ]);
    provider.script([
        Reply::json(200, response("a Falcon")),
        Reply::sse(events.clone()),
        Reply::json(200, response("an Eagle")),
        Reply::sse(events[1..].to_vec()),
    ]);
    let fetch = async |query| {
        gateway
            .get(&format!("/v1/responses/r1{query}"))
            .seen()
            .await
    };
    for query in ["", "?stream=true"] {
        let seen = fetch(query).await;
        assert!(
            seen.text() == "a X" && !seen.body_text().contains("Fal"),
            "{seen:?}"
        );
    }
    assert_blocked(&fetch("").await, RESPONSES, 502);
    assert_error(
        &fetch("?stream=true&starting_after=0").await,
        400,
        "invalid_request",
    );
}
