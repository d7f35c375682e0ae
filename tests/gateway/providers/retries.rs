//! Trying the same target again.

use std::time::{Duration, Instant};

use cachecar_tests::gateway::SendExt;
use cachecar_tests::provider::Reply;
use cachecar_tests::requests::{CHAT, chat};

use super::{Pair, target};

#[tokio::test]
async fn the_answer_to_a_retry_of_the_first_target_is_stored() {
    let pair = Pair::start("").await;
    pair.first.script([Reply::error(503)]);
    for outcome in ["MISS", "HIT (exact)"] {
        let seen = pair.chat("hi").await;
        assert_eq!((seen.cache(), &*seen.text()), (outcome, "answer 2"));
    }
    assert_eq!(pair.counts(), (2, 0));
}

#[tokio::test]
async fn retries_are_bounded_and_a_provider_can_have_its_own_bound() {
    let pair = Pair::start("").await;
    let manifest = Pair::manifest(
        &pair.first,
        &pair.backup,
        "failover: {retries: 3, backoff: 1ms}",
    );
    let own = "{name: backup, failover: {retries: 1}, ";
    pair.gateway
        .reload(&manifest.replace("{name: backup, ", own))
        .await;
    pair.first.always(|_| Reply::error(500));
    pair.backup.always(|_| Reply::error(503));
    assert_eq!((pair.chat("hi").await.status, pair.counts()), (503, (4, 2)));
}

#[tokio::test]
async fn retries_add_to_an_sdks_own_and_do_not_multiply_them() {
    let pair = Pair::start("").await;
    pair.first.always(|_| Reply::error(500));
    for count in ["0", "1", "2"] {
        let request = pair.gateway.post(CHAT, &chat("hi"));
        assert_eq!(
            request
                .header("x-stainless-retry-count", count)
                .seen()
                .await
                .status,
            500
        );
    }
    assert_eq!(pair.first.count(), 4);
}

#[tokio::test]
async fn a_short_retry_after_is_waited_out() {
    let pair = Pair::start("failover: {backoff: 1ms}").await;
    pair.first
        .script([Reply::error(429).header("retry-after", "1")]);
    let start = Instant::now();
    assert_eq!(target(&pair.chat("hi").await), "first/a");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_long_one_or_a_refusal_moves_on_and_reaches_the_app_if_nothing_answers() {
    let pair = Pair::start("").await;
    for (name, value) in [("retry-after", "3600"), ("x-should-retry", "false")] {
        pair.first
            .always(move |_| Reply::error(429).header(name, value));
        assert_eq!(target(&pair.chat("hi").await), "backup/b");
        let seen = pair.gateway.chat("hi").await;
        assert_eq!((seen.status, seen.header(name)), (429, value));
    }
    assert_eq!(pair.counts(), (4, 2));
}
