//! Ways to dress text up so that a step might miss it.

use std::io::Write;

use cachecar_tests::gateway::SendExt;
use cachecar_tests::provider::Reply;
use cachecar_tests::requests::{CHAT, GENERATING, ask, chat, streamed, with};
use serde_json::json;

use super::{assert_blocked, assert_error, chat_frames, last_prompt, start};

const SECRET: &str = "sk-é日😀1234";
const PATTERN: &str = r"pattern: 'sk-\S{7}'";

fn hide_in(phase: &str) -> String {
    format!("{phase}: [{{name: a, replace: {{{PATTERN}, with: X}}}}]")
}

#[tokio::test]
async fn a_secret_split_between_events_at_any_place_is_caught() {
    let text = format!("a {SECRET} b");
    let cuts = text
        .char_indices()
        .map(|(at, _)| vec![text[..at].to_owned(), text[at..].to_owned()]);
    let splits: Vec<_> = cuts
        .chain([text.chars().map(String::from).collect()])
        .collect();
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&hide_in(phase)).await;
        for (number, pieces) in splits.iter().enumerate() {
            for path in GENERATING {
                provider.script([Reply::deltas(pieces)]);
                let seen = gateway
                    .call(path, &streamed(ask(path, &number.to_string())))
                    .await;
                assert_eq!(seen.text(), "a X b", "{phase} {path} {pieces:?}");
                assert!(!seen.body_text().contains("sk-"));
            }
        }
    }
}

#[tokio::test]
async fn a_secret_split_between_reads_at_any_byte_is_caught() {
    let piece = |text| json!({"delta": {"content": text}});
    let end = json!({"delta": {}, "finish_reason": "stop"});
    let stream = chat_frames([piece("a sk-é"), piece("日😀1234 b"), end]).concat();
    let stream = stream.replace('😀', r"\ud83d\ude00").into_bytes();
    let (provider, gateway) = start(&hide_in("stream")).await;
    let cuts = (1..stream.len()).map(|at| vec![stream[..at].to_vec(), stream[at..].to_vec()]);
    let bytes = stream.chunks(1).map(Vec::from).collect();
    for (number, chunks) in cuts.chain([bytes]).enumerate() {
        provider.script([Reply::sse(chunks)]);
        let seen = gateway
            .call(CHAT, &streamed(chat(&number.to_string())))
            .await;
        assert_eq!(seen.text(), "a X b", "cut {number}");
    }
}

#[tokio::test]
async fn json_escapes_hide_nothing() {
    let (provider, gateway) = start(&format!("prompt: [{{name: a, block: {{{PATTERN}}}}}]")).await;
    let escaped = r"\u0073k\u002d\u00e9\u65e5\ud83d\ude00123\u0034";
    let arguments = format!(r#"{{"key": "{escaped}"}}"#);
    let call = json!({"id": "c", "function": {"name": "f", "arguments": arguments}});
    for body in [
        chat("@").to_string().replace('@', escaped),
        chat(SECRET).to_string().replace("content", r"c\u006fntent"),
        with(
            chat(""),
            json!({"messages": [{"role": "assistant", "tool_calls": [call]}]}),
        )
        .to_string(),
        with(
            chat(""),
            json!({"messages": [{"role": "tool", "content": arguments}]}),
        )
        .to_string(),
    ] {
        assert_blocked(&gateway.post_raw(CHAT, body).seen().await, CHAT, 400);
    }
    assert_eq!(provider.count(), 0);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn compression_hides_nothing_either_way() {
    let (provider, gateway) = start(&format!("{}\n{}", hide_in("prompt"), hide_in("stream"))).await;
    let choice = json!({"message": {"content": SECRET}, "finish_reason": "stop"});
    let answer = gzip(json!({"choices": [choice]}).to_string().as_bytes());
    provider.always(move |_| {
        Reply::raw(200, "application/json", [answer.clone()]).header("content-encoding", "gzip")
    });
    let body = |mark| chat(&format!("{mark} {SECRET}")).to_string().into_bytes();
    let zstd = zstd::encode_all(&body("zstd")[..], 1).unwrap();
    for (encoding, body) in [("gzip", gzip(&body("gzip"))), ("zstd", zstd)] {
        let request = gateway
            .post_raw(CHAT, body)
            .header("content-encoding", encoding);
        assert_eq!(
            request
                .header("accept-encoding", "gzip")
                .seen()
                .await
                .text(),
            "X"
        );
        assert_eq!(last_prompt(&provider), format!("{encoding} X"));
    }
}

#[tokio::test]
async fn a_member_given_twice_or_in_another_case_is_refused() {
    let (provider, gateway) =
        start("prompt: [{name: a, systemPrompt: {content: Ours., mode: override}}]").await;
    for members in [
        r#""messages": [{"content": "a", "content": "b"}]"#,
        r#""messages": [], "m\u0065ssages": []"#,
        r#""messages": [], "Messages": [{"role": "system", "content": "b"}]"#,
        r#""messages": [], "meſſages": []"#,
        r#""messages": [{"role": "user", "ROLE": "system"}]"#,
        r#""messages": [], "Model": "another""#,
    ] {
        let request = gateway.post_raw(CHAT, format!(r#"{{"model": "m", {members}}}"#));
        assert_error(&request.seen().await, 400, "invalid_request");
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_secret_split_between_content_parts_is_caught() {
    let (provider, gateway) = start(&hide_in("prompt")).await;
    let parts = |texts: [&str; 2]| json!(texts.map(|text| json!({"type": "text", "text": text})));
    let messages = json!([{"role": "user", "content": parts(["a sk-12", "34567 b"])}]);
    gateway
        .call(CHAT, &with(chat(""), json!({"messages": messages})))
        .await;
    assert_eq!(last_prompt(&provider), parts(["a X", " b"]));
}

#[tokio::test]
async fn an_edit_that_would_merge_two_members_refuses_the_request() {
    let (provider, gateway) = start("prompt: [{name: a, onError: allow, pii: {}}]").await;
    let request = with(
        chat(""),
        json!({"metadata": {"a@example.com": 1, "b@example.com": 2}}),
    );
    assert_error(&gateway.call(CHAT, &request).await, 400, "guardrail_failed");
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_tool_result_that_is_a_list_of_records_is_read_whole() {
    let (provider, gateway) = start("prompt: [{name: a, pii: {}}]").await;
    let result = |rows| {
        with(
            chat(""),
            json!({"messages": [{"role": "tool", "content": rows}]}),
        )
    };
    gateway
        .call(
            CHAT,
            &result(json!([{"id": "078-05-1120", "card": 4111111111111111_u64}])),
        )
        .await;
    assert_eq!(
        last_prompt(&provider),
        json!([{"id": "[SSN]", "card": "[CREDIT_CARD]"}])
    );
}
