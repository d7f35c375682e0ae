//! The embedded store.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cachecar_tests::eventually;
use cachecar_tests::gateway::Gateway;
use cachecar_tests::provider::Provider;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{ask, is_up, pick, priced, report, requests};

#[tokio::test]
async fn usage_in_the_state_directory_outlives_a_restart() {
    let provider = Provider::start().await;
    let (manifest, state) = (priced(&provider, "{}"), tempfile::tempdir().unwrap());
    let start = || Gateway::start_with(&manifest, |it| it.arg("--state-dir").arg(state.path()));
    let mut gateway = start().await;
    assert!(!state.path().join("usage.sqlite").exists());
    gateway.chat("hello").await;
    assert!(gateway.stop().await.success());

    assert_eq!(requests(&start().await, "").await, 1);
}

#[tokio::test]
async fn with_no_flag_a_users_gateways_keep_usage_in_that_users_state_directory() {
    let provider = Provider::start().await;
    for (variable, below) in [
        ("HOME", ".local/state/cachecar"),
        ("XDG_STATE_HOME", "cachecar"),
    ] {
        let (manifest, home) = (priced(&provider, "{}"), tempfile::tempdir().unwrap());
        let start = || Gateway::start_with(&manifest, |it| it.env(variable, home.path()));
        let (mut one, mut other) = tokio::join!(start(), start());
        tokio::join!(one.chat("one"), other.chat("other"));
        tokio::join!(requests(&one, ""), requests(&other, ""));
        one.stop().await;
        other.chat("more").await;
        other.stop().await;

        assert_eq!(requests(&start().await, "").await, 3);
        let file = home.path().join(below).join("usage.sqlite");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[tokio::test]
async fn a_home_that_cannot_be_written_leaves_usage_in_memory_and_says_so() {
    let manifest = priced(&Provider::start().await, "{}");
    let gateway = Gateway::start_with(&manifest, |it| it.env("HOME", "/dev/null")).await;
    assert_eq!(requests(&gateway, "").await, 0);
    assert!(gateway.logs().contains("usage will not outlive"));
}

#[tokio::test]
async fn a_corrupt_database_is_set_aside_once_and_a_new_one_begun() {
    let provider = Provider::start().await;
    // From its header on, from its first table on, and in its totals alone.
    for spoilt_from in [0, 4096, 5 * 4096] {
        let (manifest, state) = (priced(&provider, "{}"), tempfile::tempdir().unwrap());
        let start = || Gateway::start_with(&manifest, |it| it.arg("--state-dir").arg(state.path()));
        let mut before = start().await;
        before.chat("before").await;
        before.stop().await;
        let file = state.path().join("usage.sqlite");
        let mut bytes = fs::read(&file).unwrap();
        bytes[spoilt_from..].fill(b'x');
        fs::write(&file, &bytes).unwrap();

        let (mut one, mut other) = tokio::join!(start(), start());
        tokio::join!(one.chat("one"), other.chat("other"));
        tokio::join!(one.stop(), other.stop());
        assert_eq!(requests(&start().await, "").await, 2, "{spoilt_from}");
        assert!((one.logs() + &other.logs()).contains("set aside"));
        let files = fs::read_dir(&state)
            .unwrap()
            .map(|it| fs::read(it.unwrap().path()));
        assert_eq!(files.flatten().filter(|it| *it == bytes).count(), 1);
    }
}

#[tokio::test]
async fn a_reload_keeps_usage_and_the_prices_that_it_had() {
    let provider = Provider::start().await;
    let gateway = Gateway::start(&priced(&provider, "{}")).await;
    gateway.chat("one").await;
    assert_eq!(requests(&gateway, "").await, 1);
    let dearer = priced(&provider, "{retention: 9d}").replace("output: 4000", "output: 8000");
    gateway.reload(&dearer).await;
    gateway.chat("two").await;
    assert_eq!(report(&gateway, "usage/summary").await["total_cost"], 0.08);
}

#[tokio::test]
async fn totals_stay_exact_while_the_log_sheds_and_what_is_shed_is_counted() {
    let provider = Provider::start().await;
    let gateway = Gateway::start(&priced(&provider, "{logRate: 1}")).await;
    gateway.chat("hot").await;
    let hit = async |number| {
        let path = format!("/team/{}/{number}", number % 2);
        ask(&gateway, [&path, "", "m", "hot"]).await;
    };
    stream::iter(0..2_400).for_each_concurrent(16, hit).await;

    let summary = report(&gateway, "usage/summary?cache_mode=cached").await;
    let fields = "total_requests total_tokens total_cost";
    assert_eq!(pick(&summary, fields), json!([2_400, 36_000, 72.0]));
    let team = requests(&gateway, "cache_mode=all&user_path=/team/1").await;
    assert_eq!(team, 1_200);

    let log = report(&gateway, "usage/log?cache_mode=all").await;
    let [kept, shed] = ["total", "shed_requests"].map(|name| log[name].as_f64().unwrap());
    assert!(shed > 0.0);
    assert_eq!(kept + shed, 2_401.0);
    assert_eq!(gateway.metric("cachecar_usage_shed_total", &[]).await, shed);
}

#[tokio::test]
async fn a_path_that_cannot_be_written_is_reported_and_fails_no_request() {
    let provider = Provider::start().await;
    let manifest = priced(&provider, "{sqlite: {path: cachecar.yaml/usage.sqlite}}");
    let gateway = Gateway::start(&manifest).await;
    assert_eq!(gateway.chat("hello").await.status, 200);
    eventually("the store is down", async || !is_up(&gateway).await).await;
    assert!(
        gateway
            .logs()
            .contains("cannot open cachecar.yaml/usage.sqlite")
    );

    let manifest = priced(&provider, "{sqlite: {path: new/usage.sqlite}}");
    gateway.reload(&manifest).await;
    eventually("the store is up", async || is_up(&gateway).await).await;
    assert_eq!(requests(&gateway, "").await, 1);
}
