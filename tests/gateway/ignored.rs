//! `ignoreFields`: what it leaves out of the key, and that a hit never shows another caller's.

use cachecar_tests::gateway::{Seen, SendExt, check};
use cachecar_tests::manifests::cache_config;
use cachecar_tests::provider::{Call, Reply};
use cachecar_tests::requests::{CHAT, EMBEDDINGS, RESPONSES, ask, chat, with};
use serde_json::{Value, json};

use crate::start;

#[tokio::test]
async fn a_path_leaves_out_one_nested_member_or_a_top_level_one_of_that_name() {
    let (_provider, gateway) = start("ignoreFields: [metadata.trace.id]").await;
    let trace = |id, kind| json!({"metadata": {"trace": {"id": id, "kind": kind}}});
    for (more, outcome) in [
        (trace(1, "a"), "MISS"),
        (trace(2, "a"), "HIT (exact)"),
        (json!({"metadata": {"trace": {"kind": "a"}}}), "HIT (exact)"),
        (trace(1, "b"), "MISS"),
        (json!({"metadata.trace.id": 1}), "MISS"),
        (json!({"metadata.trace.id": 2}), "HIT (exact)"),
        (json!({"id": 1}), "MISS"),
    ] {
        let seen = gateway.call(CHAT, &with(chat("hi"), more.clone())).await;
        assert_eq!(seen.cache(), outcome, "{more}");
    }
    let requests = [trace(1, "a"), trace(2, "b")].map(|it| json!({"body": with(chat("hi"), it)}));
    let explained = gateway
        .ops_post("/admin/explain", &json!({"requests": requests}))
        .await;
    assert_eq!(
        explained.json()["differences"],
        json!(["body.metadata.trace.kind"])
    );
}

#[tokio::test]
async fn no_part_of_a_prompt_may_be_ignored() {
    let spec = "providers: [{name: a, type: openai}]\nignoreFields: [state.text]";
    let (passed, printed) = check(cache_config(spec)).await;
    assert!(
        !passed && printed.contains("`state.text` decides the answer"),
        "{printed}"
    );
}

/// A response that repeats the request's settings, as OpenAI's does.
fn echoing(call: &Call) -> Reply {
    let request = call.json();
    let text = json!({"type": "output_text", "text": "ok"});
    let output = json!([{"type": "message", "role": "assistant", "content": [text]}]);
    let mut response = json!({"id": "r", "status": "completed", "output": output});
    for name in ["metadata", "user", "prompt_cache_retention"] {
        response[name] = request[name].clone();
    }
    let event = |kind| format!("data: {}\n\n", json!({"type": kind, "response": response}));
    match request["stream"] == true {
        true => Reply::sse(["response.created", "response.completed"].map(event)),
        false => Reply::json(200, response),
    }
}

fn responses(seen: &Seen, stream: bool) -> Vec<Value> {
    match stream {
        true => Vec::from_iter(seen.events().iter().map(|it| it["response"].clone())),
        false => vec![seen.json()],
    }
}

#[tokio::test]
async fn a_hit_repeats_its_own_callers_values() {
    let spec = "ignoreFields: [user, metadata.who, prompt_cache_retention]";
    let (provider, gateway) = start(spec).await;
    provider.always(echoing);
    let of = |who| json!({"user": who, "metadata": {"who": who, "team": "a"}, "prompt_cache_retention": who});
    for stream in [false, true] {
        let request = with(ask(RESPONSES, "hi"), json!({"stream": stream}));
        gateway
            .call(RESPONSES, &with(request.clone(), of("ann")))
            .await;
        for own in [of("bob \"\n"), json!({"metadata": {"team": "a"}})] {
            let hit = gateway
                .call(RESPONSES, &with(request.clone(), own.clone()))
                .await;
            assert_eq!(hit.cache(), "HIT (exact)");
            assert!(!hit.body_text().contains("ann"));
            let responses = responses(&hit, stream);
            assert_eq!(responses.len(), 1 + usize::from(stream));
            for response in responses {
                assert_eq!(response["output"][0]["content"][0]["text"], "ok");
                for name in ["metadata", "user", "prompt_cache_retention"] {
                    assert_eq!(response[name], own[name]);
                }
            }
        }
    }
}

#[tokio::test]
async fn a_response_that_is_fetched_by_a_hits_id_has_no_ignored_values() {
    let (provider, gateway) = start("ignoreFields: [metadata.who]").await;
    let of = |who| json!({"store": true, "metadata": {"who": who, "team": "a"}});
    let output = json!([{"type": "message", "content": [{"type": "output_text", "text": "ok"}]}]);
    let kept = with(
        of("ann"),
        json!({"id": "resp_1", "status": "completed", "output": output}),
    );
    provider.always(move |_| Reply::json(200, kept.clone()));
    for (who, shown) in [("ann", json!("ann")), ("bob", Value::Null)] {
        let made = gateway
            .call(RESPONSES, &with(ask(RESPONSES, "hi"), of(who)))
            .await
            .json();
        assert_eq!(made["metadata"]["who"], who);
        let path = format!("{RESPONSES}/{}", made["id"].as_str().unwrap());
        let fetched = gateway.get(&path).seen().await.json();
        assert_eq!(
            (&fetched["id"], &fetched["metadata"]["who"]),
            (&made["id"], &shown)
        );
    }
}

#[tokio::test]
async fn labels_that_other_servers_repeat_are_not_shown_either() {
    let (provider, gateway) = start("ignoreFields: [request_id, usage]").await;
    let choice = json!({"message": {"content": "ok"}, "finish_reason": "stop"});
    for (path, answer) in [
        (CHAT, json!({"choices": [choice]})),
        (EMBEDDINGS, json!({"data": [{"embedding": [1]}]})),
    ] {
        let more = json!({"request_id": "ann", "usage": {"prompt_tokens": 3}});
        provider.script([Reply::json(200, with(answer, more))]);
        let from = |who| with(ask(path, "hi"), json!({"request_id": who, "usage": {}}));
        gateway.call(path, &from("ann")).await;
        let hit = gateway.call(path, &from("bob")).await;
        assert_eq!(hit.cache(), "HIT (exact)");
        assert!(!hit.body_text().contains("ann"));
        assert_eq!(hit.json()["usage"]["prompt_tokens"], 3);
    }
}
