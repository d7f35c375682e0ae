//! The `pii` step, and what `restore` means for the cache.

use cachecar_tests::provider::{Gate, Reply};
use cachecar_tests::requests::{CHAT, chat, streamed};
use serde_json::{Value, json};

use super::{HIT, chat_deltas, every_form, joined, last_prompt, start};

const RESTORE: &str = "prompt: [{name: people, pii: {entities: [email], restore: true}}]";

#[tokio::test]
async fn every_entity_is_masked_and_a_wrong_checksum_is_not() {
    let (provider, gateway) = start("prompt: [{name: a, pii: {}}]").await;
    let key = format!("sk-{}", "a1".repeat(12));
    let text = format!(
        "ann@example.com, +1 415 555 0132, 4111 1111 1111 1111, GB82 WEST 1234 5698 7654 32, \
         078-05-1120, 192.0.2.1, {key}; 4111 1111 1111 1112"
    );
    gateway.chat(&text).await;
    assert_eq!(
        last_prompt(&provider),
        "[EMAIL], [PHONE], [CREDIT_CARD], [IBAN], [SSN], [IP_ADDRESS], [API_KEY]; 4111 1111 1111 1112"
    );
}

#[tokio::test]
async fn placeholders_are_numbered_by_value_and_callers_share_the_answer() {
    let step =
        r"entities: [email], custom: [{name: staffId, pattern: 'E-\d+'}], action: placeholder";
    let (provider, gateway) = start(&format!("prompt: [{{name: a, pii: {{{step}}}}}]")).await;
    provider.script([Reply::text("Hello [EMAIL_1]")]);
    gateway.chat("a@x.org b@x.org a@x.org E-7 192.0.2.1").await;
    assert_eq!(
        last_prompt(&provider),
        "[EMAIL_1] [EMAIL_2] [EMAIL_1] [STAFF_ID_1] 192.0.2.1"
    );
    let seen = gateway.chat("c@x.org d@x.org c@x.org E-8 192.0.2.1").await;
    assert_eq!((seen.cache(), seen.text()), (HIT, "Hello [EMAIL_1]".into()));
}

#[tokio::test]
async fn the_callers_values_come_back_in_every_form() {
    let (provider, gateway) = start(RESTORE).await;
    provider.always(|_| Reply::deltas(["Dear [EM", "AIL_", "1], not [EMAIL_7] or [EMAIL_2", "]"]));
    for (path, request) in every_form("ann@example.com and bob@example.com") {
        let seen = gateway.call(path, &request).await;
        assert!(!provider.last_call().text().contains("example.com"));
        assert_eq!(
            seen.text(),
            "Dear ann@example.com, not [EMAIL_7] or bob@example.com"
        );
        assert_eq!(
            (seen.cache(), seen.cache_status("detail")),
            ("BYPASS", "pii_restore")
        );
    }
}

#[tokio::test]
async fn a_request_with_a_swap_neither_reads_nor_writes() {
    let (provider, gateway) = start(RESTORE).await;
    provider.always(|call| Reply::text(&format!("{} for [EMAIL_1]", call.number)));
    assert_eq!(
        gateway.chat("ann@example.com").await.text(),
        "1 for ann@example.com"
    );
    // This is the body that the provider saw, and so the same key.
    assert_eq!(gateway.chat("[EMAIL_1]").await.text(), "2 for [EMAIL_1]");
    assert_eq!(gateway.chat("[EMAIL_1]").await.cache(), HIT);
    assert_eq!(
        gateway.chat("bob@example.com").await.text(),
        "3 for bob@example.com"
    );
}

#[tokio::test]
async fn requests_with_a_swap_are_never_coalesced() {
    let (provider, gateway) = start(RESTORE).await;
    let gate = Gate::default();
    provider.script([0, 1].map(|_| Reply::text("Dear [EMAIL_1]").after(&gate)));
    let (ann, bob, ()) = tokio::join!(
        gateway.chat("ann@example.com"),
        gateway.chat("bob@example.com"),
        async {
            provider.wait_for_calls(2).await;
            gate.open();
        }
    );
    assert_eq!(
        [ann.text(), bob.text()],
        ["Dear ann@example.com", "Dear bob@example.com"]
    );
}

#[tokio::test]
async fn a_placeholder_that_the_caller_wrote_is_not_given_to_a_value() {
    let (provider, gateway) = start(RESTORE).await;
    provider.script([Reply::text("[EMAIL_1] [EMAIL_2]")]);
    let seen = gateway.chat("ann@example.com [EMAIL_1]").await;
    assert_eq!(last_prompt(&provider), "[EMAIL_2] [EMAIL_1]");
    assert_eq!(seen.text(), "[EMAIL_1] ann@example.com");
}

#[tokio::test]
async fn a_value_goes_back_into_tool_arguments_as_valid_json() {
    let steps =
        "prompt: [{name: a, pii: {custom: [{name: path, pattern: 'C:\\S+'}], restore: true}}]";
    let (provider, gateway) = start(steps).await;
    let piece = |text| json!({"tool_calls": [{"index": 0, "function": {"arguments": text}}]});
    provider.script([chat_deltas([
        piece(r#"{"file": "[PA"#),
        piece(r#"TH_1]"}"#),
    ])]);
    let value = r#"C:\new\"ann".txt"#;
    let events = gateway.call(CHAT, &streamed(chat(value))).await.events();
    let arguments = joined(&events, "/choices/0/delta/tool_calls/0/function/arguments");
    assert_eq!(
        serde_json::from_str::<Value>(&arguments).unwrap(),
        json!({"file": value})
    );
}

#[tokio::test]
async fn output_steps_hide_others_values_and_the_callers_still_come_back() {
    let output = "response: [{name: others, pii: {entities: [email], action: placeholder}}]";
    let (provider, gateway) = start(&format!("{RESTORE}\n{output}")).await;
    provider.always(|_| Reply::text("[EMAIL_1], ask eve@example.com"));
    for (path, request) in every_form("ann@example.com") {
        assert_eq!(
            gateway.call(path, &request).await.text(),
            "ann@example.com, ask [EMAIL_2]"
        );
    }
}
