//! Identical concurrent misses reach the provider once.

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::provider::{Gate, Reply};
use cachecar_tests::requests::*;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::start;

/// Sends `count` copies of a request that is in flight, and returns once all wait for it.
async fn waiters(gateway: &Gateway, request: &Value, count: usize) -> Vec<JoinHandle<Seen>> {
    let joined = async || {
        gateway
            .metric("cachecar_coalescing_total", &["\"joined\""])
            .await as usize
    };
    let before = joined().await;
    let waiters = (0..count).map(|_| send(gateway, request)).collect();
    eventually("all are waiting", async || joined().await == before + count).await;
    waiters
}

fn send(gateway: &Gateway, request: &Value) -> JoinHandle<Seen> {
    tokio::spawn(gateway.post(CHAT, request).seen())
}

async fn answers(calls: Vec<JoinHandle<Seen>>) -> Vec<Seen> {
    join_all(calls)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// The gateway has no sign to show that it has noticed a hang-up, so a round trip stands in for one.
async fn hang_up(gateway: &Gateway, call: JoinHandle<Seen>) {
    call.abort();
    assert!(call.await.unwrap_err().is_cancelled());
    gateway.revision().await;
}

/// A request, and a reply to it that stops halfway: before the headers, or inside the stream.
fn held_calls(gate: &Gate) -> [(Value, Reply); 2] {
    [
        (chat("hi"), Reply::numbered().after(gate)),
        (streamed(chat("hi")), Reply::numbered().pause_after(2, gate)),
    ]
}

#[tokio::test]
async fn waiters_get_the_leaders_answer() {
    for form in 0..2 {
        let (provider, gateway) = start("").await;
        let gate = Gate::default();
        let (request, reply) = held_calls(&gate)[form].clone();
        provider.script([reply]);
        let leader = send(&gateway, &request);
        provider.wait_for_calls(1).await;
        let waiters = waiters(&gateway, &request, 8).await;

        gate.open();
        let led = leader.await.unwrap();
        for seen in answers(waiters).await {
            assert_eq!(
                (seen.cache(), seen.cache_status("detail")),
                ("HIT (exact)", "coalesced")
            );
            assert_eq!(seen.body, led.body);
        }
        assert_eq!((led.cache(), provider.count()), ("MISS", 1));
    }
}

#[tokio::test]
async fn after_a_failure_waiters_make_their_own_calls_all_at_once() {
    let cut = Reply::deltas(["a", "b"]).cut_after(2);
    for (request, failure) in [(chat("hi"), Reply::error(400)), (streamed(chat("hi")), cut)] {
        let (provider, gateway) = start("").await;
        let (first, rest) = (Gate::default(), Gate::default());
        provider.script([failure.after(&first)]);
        provider.script(vec![Reply::text("own").after(&rest); 4]);
        let _leader = send(&gateway, &request);
        provider.wait_for_calls(1).await;
        let waiters = waiters(&gateway, &request, 4).await;

        first.open();
        // None of the four has an answer yet, so none waited for another.
        provider.wait_for_calls(5).await;
        rest.open();
        for seen in answers(waiters).await {
            assert_eq!((seen.cache(), seen.text().as_str()), ("MISS", "own"));
        }
    }
}

#[tokio::test]
async fn a_waiter_gives_up_after_the_longest_wait() {
    let (provider, gateway) = start("exact: {longestWait: 50ms}").await;
    provider.script([Reply::numbered().after(&Gate::default())]);
    let _leader = send(&gateway, &chat("hi"));
    provider.wait_for_calls(1).await;
    assert_eq!(gateway.chat("hi").await.text(), "answer 2");
}

#[tokio::test]
async fn the_first_client_leaving_does_not_fail_the_others() {
    for form in 0..2 {
        let (provider, gateway) = start("").await;
        let gate = Gate::default();
        let (request, reply) = held_calls(&gate)[form].clone();
        provider.script([reply]);
        let leader = send(&gateway, &request);
        provider.wait_for_calls(1).await;
        let waiters = waiters(&gateway, &request, 2).await;

        hang_up(&gateway, leader).await;
        gate.open();
        for seen in answers(waiters).await {
            assert_eq!(seen.text(), "answer 1");
        }
        assert_eq!((provider.count(), provider.cancelled()), (1, 0));
    }
}

#[tokio::test]
async fn when_all_have_left_the_upstream_call_is_cancelled() {
    for (form, count) in [(0, 0), (1, 0), (0, 2), (1, 2)] {
        let (provider, gateway) = start("").await;
        let (request, reply) = held_calls(&Gate::default())[form].clone();
        provider.script([reply]);
        let leader = send(&gateway, &request);
        provider.wait_for_calls(1).await;
        let waiters = waiters(&gateway, &request, count).await;

        for call in [leader].into_iter().chain(waiters) {
            hang_up(&gateway, call).await;
        }
        eventually("the provider sees the hang-up", async || {
            provider.cancelled() == 1
        })
        .await;
        assert_eq!(gateway.call(CHAT, &request).await.cache(), "MISS");
    }
}

#[tokio::test]
async fn other_credentials_and_bypasses_do_not_wait() {
    let (provider, gateway) = start("").await;
    provider.script([Reply::numbered().after(&Gate::default())]);
    let _leader = send(&gateway, &chat("hi"));
    provider.wait_for_calls(1).await;
    for (name, value, text) in [
        ("authorization", "Bearer b", "answer 2"),
        ("cache-control", "no-cache", "answer 3"),
    ] {
        let seen = gateway
            .post(CHAT, &chat("hi"))
            .header(name, value)
            .seen()
            .await;
        assert_eq!(seen.text(), text);
    }
}
