//! No spend goes unrecorded, however a call ends and whoever makes it.

use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{pick, report};
use crate::start;

/// The model, the input and output tokens and the mark of an estimate, of each call that cost any.
async fn spent(gateway: &Gateway, calls: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    cachecar_tests::eventually("the calls are counted", async || {
        let log = report(gateway, "usage/log?cache_mode=all").await;
        let all = pick(
            &log["entries"],
            "model input_tokens output_tokens estimated",
        );
        rows = all
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it[1] != 0)
            .cloned()
            .collect();
        rows.len() >= calls
    })
    .await;
    rows.sort_by_key(Value::to_string);
    rows
}

#[tokio::test]
async fn usage_is_what_the_provider_reported_in_any_convention() {
    let completion = |usage| json!({"choices": [{"message": {"content": "x"}, "finish_reason": "stop"}], "usage": usage});
    let reasoning = |output, total| {
        let details = json!({"reasoning_tokens": 200});
        completion(
            json!({"prompt_tokens": 10, "completion_tokens": output, "completion_tokens_details": details, "total_tokens": total}),
        )
    };
    let iterations = json!([
        {"type": "compaction", "input_tokens": 100, "cache_read_input_tokens": 1000, "output_tokens": 30},
        {"type": "advisor_message", "model": "wise", "input_tokens": 7, "output_tokens": 3},
        {"type": "message", "input_tokens": 10, "output_tokens": 5},
    ]);
    let usage = json!({"input_tokens": 10, "output_tokens": 5, "iterations": iterations});
    for (path, answer, expected) in [
        (CHAT, reasoning(5, 215), json!([["m", 10, 205, false]])),
        (CHAT, reasoning(205, 215), json!([["m", 10, 205, false]])),
        (
            MESSAGES,
            json!({"usage": usage}),
            json!([["m", 1110, 35, false], ["wise", 7, 3, false]]),
        ),
        (
            "/v1/completions",
            json!({"model": "old", "choices": [{"text": "\"usage\": 1"}], "usage": {"prompt_tokens": 4, "completion_tokens": 2}}),
            json!([["old", 4, 2, false]]),
        ),
    ] {
        let (provider, gateway) = start("").await;
        provider.script([Reply::json(200, answer)]);
        gateway.call(path, &ask(path, "hi")).await;
        assert_eq!(
            json!(spent(&gateway, expected.as_array().unwrap().len()).await),
            expected
        );
    }
}

#[tokio::test]
async fn a_write_for_one_hour_costs_twice_the_input() {
    let (provider, gateway) = start("prices: [{model: m, input: 1000, output: 0}]").await;
    let writes = json!({"ephemeral_1h_input_tokens": 1000});
    let usage =
        json!({"input_tokens": 0, "cache_creation_input_tokens": 1000, "cache_creation": writes});
    provider.script([Reply::json(200, json!({"usage": usage}))]);
    gateway.call(MESSAGES, &ask(MESSAGES, "hi")).await;
    assert_eq!(report(&gateway, "usage/summary").await["total_cost"], 2.0);
}

#[tokio::test]
async fn a_stream_that_is_cut_or_left_is_estimated_and_an_error_is_free() {
    let (prompt, said) = ("word ".repeat(800), "text ".repeat(80));
    for (path, opening) in [(CHAT, 1), (RESPONSES, 3), (MESSAGES, 2)] {
        let (provider, gateway) = start("failover: {retries: 0}").await;
        let (gate, reply) = (Gate::default(), Reply::deltas([&said, "more"]));
        provider.script([
            Reply::error(500),
            reply.clone().cut_after(opening + 1),
            reply.pause_after(opening + 1, &gate),
        ]);
        let request = streamed(ask(path, &prompt));
        assert_eq!(gateway.call(path, &request).await.status, 500);
        assert!(gateway.call(path, &request).await.broke);
        drop(gateway.post(path, &request).send().await.unwrap());

        let rows = spent(&gateway, 2).await;
        assert_eq!((rows.len(), &rows[0]), (2, &rows[1]), "{path}");
        // Anthropic reports the input at the start.
        let input = if path == MESSAGES { 10..11 } else { 1000..1030 };
        assert!(input.contains(&rows[0][1].as_u64().unwrap()), "{rows:?}");
        assert_eq!((&rows[0][2], &rows[0][3]), (&json!(100), &json!(true)));
    }
}

#[tokio::test]
async fn a_stream_that_a_shutdown_cuts_is_told_so_and_counted() {
    let (provider, folder) = (Provider::start().await, tempfile::tempdir().unwrap());
    let start = async || {
        let flags = ["--drain-timeout", "50ms", "--state-dir"];
        Gateway::start_with(&config(&provider, ""), |it| {
            it.args(flags).arg(folder.path())
        })
        .await
    };
    let (mut gateway, gate) = (start().await, Gate::default());
    provider.script([
        Reply::deltas(["some", "more"]).pause_after(2, &gate),
        Reply::text("x").after(&gate),
    ]);
    let stream = gateway
        .post(CHAT, &streamed(chat("hi")))
        .send()
        .await
        .unwrap();
    let plain = tokio::spawn(gateway.post(CHAT, &chat("hi")).seen());
    provider.wait_for_calls(2).await;
    gateway.signal(Signal::TERM);
    let last = Seen::read(stream).await.events().pop().unwrap();
    assert_eq!(last["error"]["code"], "shutting_down");
    assert_eq!(plain.await.unwrap().status, 503);
    gateway.wait().await;
    assert_eq!(spent(&start().await, 2).await.len(), 2);
}

#[tokio::test]
async fn a_background_response_is_counted_once() {
    let (provider, gateway) = start("").await;
    let response = |status, usage| {
        Reply::json(
            200,
            json!({"id": "resp_1", "model": "m", "status": status, "usage": usage}),
        )
    };
    provider.script([
        response("queued", json!({"input_tokens": 0, "output_tokens": 0})),
        response("in_progress", json!(null)),
    ]);
    provider
        .always(move |_| response("completed", json!({"input_tokens": 10, "output_tokens": 5})));
    gateway
        .call(
            RESPONSES,
            &with(ask(RESPONSES, "hi"), json!({"background": true})),
        )
        .await;
    for id in ["resp_1", "resp_1", "resp_1", "resp_1", "resp_2"] {
        assert_eq!(
            gateway
                .get(&format!("{RESPONSES}/{id}"))
                .seen()
                .await
                .status,
            200
        );
    }
    assert_eq!(spent(&gateway, 1).await, [json!(["m", 10, 5, false])]);
}

#[tokio::test]
async fn a_background_stream_is_counted_once_whether_it_ends_or_is_cut() {
    let event = |kind: &str, status, usage| {
        let response = json!({"id": "resp_1", "model": "m", "status": status, "usage": usage});
        json!({"type": format!("response.{kind}"), "response": response})
    };
    let done = event(
        "completed",
        "completed",
        json!({"input_tokens": 10, "output_tokens": 5}),
    );
    let text = json!({"type": "response.output_text.delta", "output_index": 0, "delta": "Hi"});
    let events = [event("created", "queued", json!(null)), text, done.clone()];
    for count in [2, 3] {
        let (provider, gateway) = start("").await;
        provider.script([Reply::sse(
            events[..count].iter().map(|it| format!("data: {it}\n\n")),
        )]);
        let whole = done["response"].clone();
        provider.always(move |_| Reply::json(200, whole.clone()));
        let request = with(ask(RESPONSES, "hi"), json!({"background": true}));
        gateway.call(RESPONSES, &streamed(request)).await;
        gateway.get(&format!("{RESPONSES}/resp_1")).seen().await;
        let summary = gateway.ops_get("/admin/usage/summary").await.json();
        assert_eq!(summary["total_tokens"], 15, "{count}");
    }
}

#[tokio::test]
async fn a_judges_calls_are_spend() {
    let provider = Provider::start().await;
    let steps = chain(
        "c",
        "prompt: [{name: j, judge: {model: wise, policy: Be kind.}}]",
    );
    let gateway = Gateway::start(&(config(&provider, "guardrailChain: c") + &steps)).await;
    provider.always(|_| Reply::text("ALLOW"));
    gateway.chat("hi").await;
    assert_eq!(
        spent(&gateway, 2).await,
        [json!(["m", 10, 5, false]), json!(["wise", 10, 5, false])]
    );
}
