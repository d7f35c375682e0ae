//! What a hit gives back, and which requests never get one.

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Seen, SendExt};
use cachecar_tests::provider::{Gate, Reply};
use cachecar_tests::requests::*;
use serde_json::json;

use crate::start;

#[tokio::test]
async fn every_endpoint_misses_and_then_hits_byte_for_byte() {
    let (provider, gateway) = start("").await;
    let others = [
        EMBEDDINGS,
        SYSTEM_ONE,
        "/v1/systemone/permute",
        "/v1/systemone/separate",
    ];
    for path in GENERATING.into_iter().chain(others) {
        let miss = gateway.call(path, &ask(path, "hi")).await;
        let hit = gateway.call(path, &ask(path, "hi")).await;
        assert_eq!((miss.status, miss.cache()), (200, "MISS"), "{path}");
        assert_eq!((hit.status, hit.cache()), (200, "HIT (exact)"), "{path}");
        assert_eq!(hit.body, miss.body);
        assert_eq!(hit.header("content-type"), "application/json");
        assert_eq!(hit.cache_status("key"), miss.cache_status("key"));
        assert!(miss.header("cache-status").ends_with("; stored"));
        assert!(hit.header("age").parse::<u64>().is_ok());
    }
    assert_eq!(provider.count(), 7);
}

#[tokio::test]
async fn streamed_and_plain_forms_are_separate_entries() {
    let (_provider, gateway) = start("").await;
    for path in GENERATING {
        gateway.call(path, &ask(path, "hi")).await;
        let miss = gateway.call(path, &streamed(ask(path, "hi"))).await;
        let hit = gateway.call(path, &streamed(ask(path, "hi"))).await;
        assert_eq!(
            (miss.cache(), hit.cache()),
            ("MISS", "HIT (exact)"),
            "{path}"
        );
        assert_eq!(hit.header("content-type"), "text/event-stream");
        assert_eq!(hit.body, miss.body);
        assert!(hit.text().starts_with("answer "));
    }
}

#[tokio::test]
async fn a_streamed_miss_arrives_as_it_is_sent() {
    let (provider, gateway) = start("").await;
    let gate = Gate::default();
    provider.script([Reply::deltas(["early", "late"]).pause_after(2, &gate)]);
    let mut response = gateway
        .post(CHAT, &streamed(chat("hi")))
        .send()
        .await
        .unwrap();
    let mut so_far = String::new();
    while !so_far.contains("early") {
        so_far += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    gate.open();
    assert_eq!(Seen::read(response).await.text(), "late");
}

#[tokio::test]
async fn a_replay_keeps_reasoning_tool_calls_comments_and_odd_chunks() {
    let (provider, gateway) = start("").await;
    let delta = |delta| {
        format!(
            "data: {}\r\n\r\n",
            json!({"choices": [{"index": 0, "delta": delta}], "x_new": 1})
        )
    };
    let call = |index, arguments| {
        delta(json!({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}))
    };
    let chunks = [
        "data: {\"choices\":[]}\n\n".into(),
        delta(json!({"role": "assistant"})),
        delta(json!({"reasoning_content": "hm"})),
        ": a comment\n\n".into(),
        call(0, "{\"a\":"),
        call(1, "{}"),
        call(0, "1}"),
        "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"tool_calls\"}]}\n\n"
            .into(),
        "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":1}}\n\n".into(),
        "data: [DONE]\n".into(),
    ];
    provider.script([Reply::sse(chunks.clone())]);
    let request = with(
        streamed(chat("hi")),
        json!({"stream_options": {"include_usage": true}}),
    );
    for outcome in ["MISS", "HIT (exact)"] {
        let seen = gateway.call(CHAT, &request).await;
        assert_eq!((seen.cache(), seen.body_text()), (outcome, chunks.concat()));
    }
}

#[tokio::test]
async fn a_stream_whose_provider_never_hangs_up_is_still_stored() {
    let (provider, gateway) = start("").await;
    let last =
        "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"},\"finish_reason\":\"stop\"}]}\n\n";
    provider
        .script([Reply::sse([last, "data: [DONE]\n\n", ": never sent\n\n"])
            .pause_after(2, &Gate::default())]);
    for outcome in ["MISS", "HIT (exact)"] {
        let seen = gateway.call(CHAT, &streamed(chat("hi"))).await;
        assert_eq!(
            (seen.cache(), seen.text().as_str(), seen.broke),
            (outcome, "hi", false)
        );
    }
}

#[tokio::test]
async fn a_hit_carries_no_header_of_the_first_caller() {
    let (provider, gateway) = start("").await;
    provider.script([Reply::text("hi")
        .header("x-request-id", "req_1")
        .header("x-cache", "Hit from a CDN")]);
    let miss = gateway.chat("hi").await;
    assert_eq!(
        (miss.header("x-request-id"), miss.cache()),
        ("req_1", "MISS")
    );
    assert_eq!(gateway.chat("hi").await.header("x-request-id"), "");
}

#[tokio::test]
async fn no_cache_and_no_store_neither_read_nor_write() {
    let (_provider, gateway) = start("").await;
    let stored = gateway.chat("warm").await.text();
    for directive in ["no-cache", "No-Store", "max-age=60, no-store"] {
        for prompt in ["warm", directive] {
            let seen = gateway
                .post(CHAT, &chat(prompt))
                .header("cache-control", directive)
                .seen()
                .await;
            assert_eq!(seen.cache(), "BYPASS");
        }
        assert_eq!(gateway.chat("warm").await.text(), stored);
        assert_eq!(gateway.chat(directive).await.cache(), "MISS");
    }
}

#[tokio::test]
async fn max_age_refuses_an_older_entry_and_stores_the_fresh_answer() {
    let (_provider, gateway) = start("").await;
    let within = async |age| {
        gateway
            .post(CHAT, &chat("hi"))
            .header("cache-control", age)
            .seen()
            .await
    };
    gateway.chat("hi").await;
    assert_eq!(within("max-age=600").await.text(), "answer 1");
    assert_eq!(within("max-age=0").await.text(), "answer 2");
    eventually("the entry is a second old", async || {
        within("max-age=1").await.cache() == "MISS"
    })
    .await;
    let seen = gateway.chat("hi").await;
    assert_eq!(
        (seen.cache(), seen.text().as_str()),
        ("HIT (exact)", "answer 3")
    );
}

#[tokio::test]
async fn requests_that_depend_on_the_provider_bypass() {
    let (_provider, gateway) = start("").await;
    let content = |part| json!([{"role": "user", "content": [part]}]);
    let remote_image =
        json!({"type": "image", "source": {"type": "url", "url": "https://example.test/a"}});
    for (path, fields, reason) in [
        (RESPONSES, json!({"background": true}), "background"),
        (
            RESPONSES,
            json!({"previous_response_id": "resp_1"}),
            "provider_state",
        ),
        (
            RESPONSES,
            json!({"conversation": "conv_1"}),
            "provider_state",
        ),
        (
            RESPONSES,
            json!({"prompt": {"id": "pmpt_1"}}),
            "provider_state",
        ),
        (
            RESPONSES,
            json!({"input": [{"type": "item_reference", "id": "m"}]}),
            "provider_state",
        ),
        (RESPONSES, json!({"input": [{"id": "m"}]}), "provider_state"),
        (
            RESPONSES,
            json!({"prompt_cache_options": {"prewarm": true}}),
            "provider_state",
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "function"}, {"type": "web_search"}]}),
            "server_tool",
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "not_invented_yet"}]}),
            "server_tool",
        ),
        (
            RESPONSES,
            json!({"input": content(json!({"type": "input_file", "file_id": "f"}))}),
            "remote_content",
        ),
        (CHAT, json!({"store": true}), "provider_state"),
        (
            CHAT,
            json!({"modalities": ["text", "audio"]}),
            "provider_state",
        ),
        (
            CHAT,
            json!({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
            "provider_state",
        ),
        (CHAT, json!({"web_search_options": {}}), "server_tool"),
        (
            CHAT,
            json!({"model": "gpt-4o-search-preview"}),
            "server_tool",
        ),
        (
            CHAT,
            json!({"messages": content(json!({"image_url": {"url": "https://example.test/a"}}))}),
            "remote_content",
        ),
        (MESSAGES, json!({"container": "c"}), "provider_state"),
        (MESSAGES, json!({"max_tokens": 0}), "provider_state"),
        (
            MESSAGES,
            json!({"fallbacks": [{"model": "other"}]}),
            "provider_state",
        ),
        (
            MESSAGES,
            json!({"tools": [{"type": "web_search_20250305"}]}),
            "server_tool",
        ),
        (
            MESSAGES,
            json!({"messages": content(json!({"type": "tool_result", "content": [remote_image]}))}),
            "remote_content",
        ),
    ] {
        for _ in 0..2 {
            let seen = gateway
                .call(path, &with(ask(path, "hi"), fields.clone()))
                .await;
            assert_eq!(
                (seen.status, seen.cache(), seen.cache_status("detail")),
                (200, "BYPASS", reason),
                "{fields}"
            );
        }
    }
}

#[tokio::test]
async fn requests_that_only_look_like_those_are_cached() {
    let (_provider, gateway) = start("").await;
    let content = |part| json!([{"role": "user", "content": [part]}]);
    for (path, fields) in [
        (
            RESPONSES,
            json!({"store": true, "background": false, "previous_response_id": null}),
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "function"}, {"type": "custom"}]}),
        ),
        (CHAT, json!({"store": false, "modalities": ["text"]})),
        (
            CHAT,
            json!({"messages": content(json!({"image_url": {"url": "data:image/png;base64,AA=="}}))}),
        ),
        (
            MESSAGES,
            json!({"tools": [{"name": "mine"}, {"type": "bash_20250124"}]}),
        ),
        (
            MESSAGES,
            json!({"messages": content(json!({"type": "tool_use", "input": {"file_id": "f"}}))}),
        ),
    ] {
        for outcome in ["MISS", "HIT (exact)"] {
            let seen = gateway
                .call(path, &with(ask(path, "hi"), fields.clone()))
                .await;
            assert_eq!(seen.cache(), outcome, "{fields}");
        }
    }
}
