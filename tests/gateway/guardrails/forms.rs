//! The forms that a secret comes in, and text that only has its form.

use std::path::Path;

use cachecar_tests::provider::Reply;
use cachecar_tests::requests::{CHAT, chat, streamed, with};
use serde_json::json;

use super::{assert_blocked, every_form, last_prompt, start};

#[tokio::test]
async fn full_width_and_invisible_letters_hide_nothing_in_a_prompt() {
    let steps = "prompt: [{name: a, block: {words: [moonshot]}}, {name: b, pii: {}}]";
    let (provider, gateway) = start(steps).await;
    for word in ["ｍｏｏｎｓｈｏｔ", "moon\u{200b}shot"] {
        for (path, request) in every_form(word) {
            assert_blocked(&gateway.call(path, &request).await, path, 400);
        }
    }
    let text = "卡：４１１１ １１１１ １１１１ １１１１，ann＠\u{200b}example.org（ｏｋ）";
    gateway.chat(text).await;
    assert_eq!(last_prompt(&provider), "卡：[CREDIT_CARD]，[EMAIL]（ｏｋ）");
}

#[tokio::test]
async fn an_answer_loses_its_personal_data_and_keeps_its_lookalikes() {
    let kept = "21808263-4061-4375-b1eb-fe27eea55af9 Chrome/120.0.0.0 git@github.com:acme/app.git";
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&format!("{phase}: [{{name: a, pii: {{}}}}]")).await;
        let text = format!("{kept} ａｎｎ@\u{200b}example.org");
        provider.always(move |_| Reply::deltas(text.chars().map(String::from)));
        for (path, request) in every_form("hi") {
            let seen = gateway.call(path, &request).await;
            assert_eq!(seen.text(), format!("{kept} [EMAIL]"), "{phase} {path}");
        }
    }
}

#[tokio::test]
async fn a_members_name_tells_a_version_from_an_address() {
    let (provider, gateway) = start("prompt: [{name: a, pii: {}}]").await;
    let metadata = |peer| json!({"appVersion": "1.2.3.4", "peer": peer});
    let request = with(chat("hi"), json!({"metadata": metadata("1.2.3.4")}));
    gateway.call(CHAT, &request).await;
    assert_eq!(
        provider.last_call().json()["metadata"],
        metadata("[IP_ADDRESS]")
    );
}

#[tokio::test]
async fn the_manuals_steps_for_keys_stop_old_and_new_ones() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for page in ["README.md", "docs/guardrails.md"] {
        let page = std::fs::read_to_string(root.join(page)).unwrap();
        let step = page.lines().find(|it| it.contains("{name: keys, block:"));
        let (provider, gateway) = start(&format!("stream:\n{}", step.unwrap().trim())).await;
        let secret = "Ab1-".repeat(12);
        for key in [
            format!("sk-{}", "Ab1".repeat(16)),
            format!("sk-proj-{secret}"),
            format!("sk-ant-api03-{secret}"),
        ] {
            provider.script([Reply::deltas(["密钥是", &key[..5], &key[5..]])]);
            let seen = gateway.call(CHAT, &streamed(chat(&key))).await.body_text();
            assert!(seen.contains("guardrail_blocked") && !seen.contains("Ab1"));
        }
        let prose = "a task-description-that-is-rather-long";
        provider.script([Reply::text(prose)]);
        assert_eq!(gateway.chat("prose").await.text(), prose);
    }
}
