//! A placeholder stands for one person, from turn to turn and from vector to vector.

use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, EMBEDDINGS, MESSAGES, RESPONSES, ask, streamed, with};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{HIT, assert_error, manifest, start};

const RESTORE: &str = "prompt: [{name: people, pii: {entities: [email], restore: true}}]";
const PLACEHOLDER: &str = "prompt: [{name: people, pii: {entities: [email], action: placeholder}}]";
const ANN: &str = "ann@example.org";
const BOB: &str = "bob@example.org";

/// The ways to go on from the stand-in's first response, each with Bob's address.
fn second_turns() -> [Value; 4] {
    let after = |item| json!({"input": [item, {"role": "user", "content": BOB}]});
    [
        json!({"previous_response_id": "resp_1"}),
        after(json!({"type": "item_reference", "id": "msg_1"})),
        after(json!({"id": "msg_1"})),
        json!({"previous_response_id": "resp_1", "stream": true}),
    ]
    .map(|fields| with(ask(RESPONSES, BOB), fields))
}

/// The placeholders of the provider's last call.
fn placeholders(provider: &Provider) -> Vec<String> {
    let text = provider.last_call().text();
    assert!(!text.contains("example.org"), "{text}");
    let starts = text.match_indices("[EMAIL_").map(|(at, _)| &text[at..]);
    starts
        .map(|it| it[..=it.find(']').unwrap()].into())
        .collect()
}

/// The model names the first turn's address, and then the one that it has just been given.
fn name_both(provider: &Provider) {
    provider.always(|call| {
        let text = call.text();
        let last = &text[text.rfind("[EMAIL_").unwrap()..];
        Reply::deltas(["[EMA", "IL_1] ", &last[..=last.find(']').unwrap()]])
    });
}

#[track_caller]
fn assert_forgotten(seen: &Seen) {
    let body = seen.body_text();
    assert!(
        body.contains("guardrail_failed") && body.contains("earlier turn"),
        "{body}"
    );
    assert!(
        !body.contains("[EMAIL") && !body.contains("example.org"),
        "{body}"
    );
}

#[tokio::test]
async fn a_turn_that_the_provider_holds_is_restored_to_its_own_person() {
    for first in [ask(RESPONSES, ANN), streamed(ask(RESPONSES, ANN))] {
        let (provider, gateway) = start(RESTORE).await;
        name_both(&provider);
        gateway.call(RESPONSES, &first).await;
        gateway
            .reload(&manifest(&provider, &format!("{RESTORE}\nsalt: new")))
            .await;
        for second in second_turns() {
            assert_eq!(
                gateway.call(RESPONSES, &second).await.text(),
                format!("{ANN} {BOB}")
            );
        }

        let third = with(
            ask(RESPONSES, "Who?"),
            json!({"previous_response_id": "resp_2"}),
        );
        provider.script([Reply::text(&format!(
            "[EMAIL_1] {}",
            placeholders(&provider)[0]
        ))]);
        assert_eq!(
            gateway.call(RESPONSES, &third).await.text(),
            format!("{ANN} {BOB}")
        );
    }
}

#[tokio::test]
async fn another_pod_or_caller_gets_an_error_for_it_and_never_a_guess() {
    let (provider, gateway) = start(RESTORE).await;
    let other_pod = Gateway::start(&manifest(&provider, RESTORE)).await;
    name_both(&provider);
    gateway.call(RESPONSES, &ask(RESPONSES, ANN)).await;
    for second in second_turns() {
        assert_forgotten(&other_pod.call(RESPONSES, &second).await);
        for header in ["x-user-path", "api-key"] {
            let request = gateway.post(RESPONSES, &second).header(header, "/other");
            assert_forgotten(&request.seen().await);
        }
    }

    // What this turn brings needs no memory.
    provider.script([Reply::text("Noted.")]);
    let [second, ..] = second_turns();
    other_pod.call(RESPONSES, &second).await;
    provider.script([Reply::text(&placeholders(&provider)[0])]);
    assert_eq!(other_pod.call(RESPONSES, &second).await.text(), BOB);
}

#[tokio::test]
async fn a_request_that_joins_two_conversations_restores_neither_first_person() {
    let (provider, gateway) = start(RESTORE).await;
    name_both(&provider);
    gateway.call(RESPONSES, &ask(RESPONSES, ANN)).await;
    gateway
        .call(RESPONSES, &ask(RESPONSES, "eve@example.org"))
        .await;
    for other in ["resp_2", "unknown"] {
        let input = json!([{"id": other}, {"role": "user", "content": BOB}]);
        let both = json!({"model": "m", "previous_response_id": "resp_1", "input": input});
        assert_forgotten(&gateway.call(RESPONSES, &both).await);
    }
}

#[tokio::test]
async fn a_conversation_and_a_compaction_keep_their_people() {
    let (provider, gateway) = start(RESTORE).await;
    let turn = |text, id| with(ask(RESPONSES, text), json!({"conversation": id}));
    gateway.call(RESPONSES, &turn(ANN, json!("conv_1"))).await;
    provider.script([Reply::text(&placeholders(&provider)[0])]);
    let seen = gateway
        .call(RESPONSES, &turn(BOB, json!({"id": "conv_1"})))
        .await;
    assert_eq!(seen.text(), ANN);

    name_both(&provider);
    let compaction = json!({"type": "compaction", "encrypted_content": "AAAA"});
    let input = json!([compaction, {"role": "user", "content": BOB}]);
    assert_forgotten(
        &gateway
            .call(RESPONSES, &json!({"model": "m", "input": input}))
            .await,
    );
}

#[tokio::test]
async fn a_stored_response_is_fetched_with_its_values_or_not_at_all() {
    let (provider, gateway) = start(RESTORE).await;
    let other_pod = Gateway::start(&manifest(&provider, RESTORE)).await;
    provider.script([Reply::text("Dear [EMAIL_1]")]);
    let answer = gateway
        .call(RESPONSES, &ask(RESPONSES, ANN))
        .await
        .body_text();
    let stored: Value = serde_json::from_str(&answer.replace(ANN, "[EMAIL_1]")).unwrap();
    provider.always(move |_| Reply::json(200, stored.clone()));
    let path = "/v1/responses/resp_1";
    assert_eq!(gateway.get(path).seen().await.body_text(), answer);
    assert_forgotten(&other_pod.get(path).seen().await);
}

#[tokio::test]
async fn signed_thinking_keeps_its_person_when_the_app_drops_a_message() {
    let (provider, gateway) = start(RESTORE).await;
    let thinking =
        json!({"type": "thinking", "thinking": "Tell [EMAIL_1].", "signature": "Ab1c".repeat(40)});
    let content = json!([thinking, {"type": "text", "text": "Noted."}]);
    let first = json!({"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn"});
    provider.script([Reply::json(200, first)]);
    gateway.call(MESSAGES, &ask(MESSAGES, ANN)).await;

    name_both(&provider);
    let messages = json!([
        {"role": "user", "content": "(shortened)"},
        {"role": "assistant", "content": content},
        {"role": "user", "content": BOB},
    ]);
    let second = with(ask(MESSAGES, ""), json!({"messages": messages}));
    assert_eq!(
        gateway.call(MESSAGES, &second).await.text(),
        format!("{ANN} {BOB}")
    );
}

#[tokio::test]
async fn so_does_reasoning_that_the_provider_stores() {
    let (provider, gateway) = start(RESTORE).await;
    let reasoning =
        json!({"type": "reasoning", "id": format!("rs_{}", "a1".repeat(24)), "summary": []});
    let first =
        json!({"id": "resp_1", "object": "response", "status": "completed", "output": [reasoning]});
    provider.script([Reply::json(200, first)]);
    gateway.call(RESPONSES, &ask(RESPONSES, ANN)).await;

    name_both(&provider);
    let second = json!({"model": "m", "input": [reasoning, {"role": "user", "content": BOB}]});
    assert_eq!(
        gateway.call(RESPONSES, &second).await.text(),
        format!("{ANN} {BOB}")
    );
}

#[tokio::test]
async fn a_new_turn_changes_no_earlier_placeholder_whatever_the_order_of_members() {
    let parts = json!(["eve@exam", "ple.org"].map(|text| json!({"type": "text", "text": text})));
    let history = |count: usize| {
        let turns = [json!(parts), json!("Yes?"), json!(BOB)].into_iter().zip([
            "user",
            "assistant",
            "user",
        ]);
        let turns = turns.map(|(content, role)| json!({"role": role, "content": content}));
        turns.take(count).collect::<Value>()
    };
    let tools = json!([{"name": "mail", "description": "As ops@example.org"}]);
    for steps in [RESTORE, PLACEHOLDER] {
        let (provider, gateway) = start(steps).await;
        for (path, list, system) in [
            (MESSAGES, "messages", "system"),
            (RESPONSES, "input", "instructions"),
            (CHAT, "messages", "user"),
        ] {
            let mut sent = Vec::new();
            for count in [1, 3] {
                let body = json!({"model": "m", "max_tokens": 9, list: history(count), system: ANN, "tools": tools});
                gateway.call(path, &body).await;
                let body = provider.last_call().json();
                let system = (path != CHAT).then(|| body[system].clone());
                sent.push(json!([body["tools"], system, body[list][0]]));
            }
            assert_eq!(sent[0], sent[1], "{path}");
            assert!(!sent[0].to_string().contains("exam"));
        }
    }
}

async fn embedded(provider: &Provider, gateway: &Gateway, address: &str) -> String {
    let request = ask(EMBEDDINGS, &format!("Account of {address}"));
    assert_eq!(gateway.call(EMBEDDINGS, &request).await.status, 200);
    placeholders(provider).remove(0)
}

#[tokio::test]
async fn two_people_never_share_a_vector_and_one_keeps_theirs_across_restarts() {
    for steps in [RESTORE, PLACEHOLDER] {
        let provider = Provider::start().await;
        let (manifest, homes) = (
            manifest(&provider, steps),
            [0, 1].map(|_| TempDir::new().unwrap()),
        );
        let mut sent = Vec::new();
        for home in [&homes[0], &homes[0], &homes[1]] {
            let gateway =
                Gateway::start_with(&manifest, |it| it.env("XDG_STATE_HOME", home.path())).await;
            let ann = embedded(&provider, &gateway, ANN).await;
            assert_ne!(ann, embedded(&provider, &gateway, BOB).await);
            let again = ask(EMBEDDINGS, &format!("Account of {ANN}"));
            assert_eq!(gateway.call(EMBEDDINGS, &again).await.cache(), HIT);
            sent.push(ann);
        }
        assert_eq!(sent[0], sent[1]);
        assert_ne!(sent[0], sent[2], "anyone could work out the number");
    }
}

#[tokio::test]
async fn an_installations_id_is_the_key_and_with_no_key_a_value_is_refused() {
    let provider = Provider::start().await;
    let manifest = manifest(&provider, RESTORE);
    let start = async |installation: &str| {
        let home = TempDir::new().unwrap();
        std::fs::write(home.path().join("placeholder.key"), "damaged").unwrap();
        let flags = [
            "--installation",
            installation,
            "--state-dir",
            home.path().to_str().unwrap(),
        ];
        (
            Gateway::start_with(&manifest, |it| it.args(flags)).await,
            home,
        )
    };
    let id = "9b2f6c1e-0412-4875-9310-5d7e8a6b4c2f";
    let (one, two, named) = (start(id).await, start(id).await, start("prod").await);
    assert_eq!(
        embedded(&provider, &one.0, ANN).await,
        embedded(&provider, &two.0, ANN).await
    );

    let seen = named.0.call(EMBEDDINGS, &ask(EMBEDDINGS, ANN)).await;
    assert_error(&seen, 400, "guardrail_failed");
    assert!(seen.body_text().contains("UUID"));
    assert_eq!(
        named
            .0
            .call(EMBEDDINGS, &ask(EMBEDDINGS, "hello"))
            .await
            .status,
        200
    );
}
