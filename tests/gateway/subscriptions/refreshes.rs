use std::time::{Duration, Instant};

use super::*;

#[tokio::test]
async fn the_fleet_asks_once_an_interval_and_every_pod_serves_the_result() {
    let panel = Panel::start().await;
    let pods = futures_util::future::join_all([(); 3].map(|()| panel.gateway())).await;
    assert_eq!(panel.server.count(), 2);
    panel.offer("two");
    assert_eq!(refresh(&pods[0]).await.json()["result"], "published");
    assert_eq!(panel.server.count(), 4);
    assert_serves(&pods[2], "two").await;

    let (start, interval) = (Instant::now(), Duration::from_millis(300));
    panel.offer("three");
    for pod in &pods {
        pod.reload(&panel.manifest("interval: 300ms,", "")).await;
    }
    panel.server.wait_for_calls(4 + 2 * 6).await;
    assert!(
        start.elapsed() >= 5 * interval,
        "pods did not share the schedule"
    );
    eventually("it is published", async || {
        download(&pods[1], "/clash.yaml").await.body_text() == clash("three")
    })
    .await;
}

#[tokio::test]
async fn unchanged_content_makes_no_generation_but_updates_the_quota() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    let (before, quota) = (
        panel.generations(),
        "upload=1; download=2; total=9; expire=",
    );
    panel.server.always(move |call| match is_clash(call) {
        true => reply(call, "one")
            .header("subscription-userinfo", quota)
            .header("content-disposition", "attachment; filename=机场.yaml")
            .header("set-cookie", "session=1"),
        false => reply(call, "one"),
    });
    assert_eq!(refresh(&gateway).await.json()["result"], "unchanged");
    assert_eq!(panel.generations(), before);

    let (clash, v2ray) = (
        download(&gateway, "/clash.yaml").await,
        download(&gateway, "/v2ray.txt").await,
    );
    assert_eq!(
        [&clash, &v2ray].map(|it| it.header("subscription-userinfo")),
        [quota; 2]
    );
    assert!(
        clash.headers["content-disposition"]
            .as_bytes()
            .ends_with("机场.yaml".as_bytes())
    );
    assert_eq!(
        [
            v2ray.header("content-disposition"),
            clash.header("set-cookie")
        ],
        [""; 2]
    );
}

#[tokio::test]
async fn a_failure_keeps_the_last_version_and_shows_everywhere_without_secrets() {
    let panel = Panel::start().await;
    let manifest = panel.manifest("maxSize: 1Ki,", "");
    let (gateway, other) = (started(&manifest).await, started(&manifest).await);
    let body = |text: &str| Reply::raw(200, "text/plain", [text.to_owned()]);
    let failures = [
        (Reply::error(403), "answered 403"),
        (body("<html>Log in</html>"), "HTML page"),
        (body("proxies: []"), "no nodes"),
        (body(&"#".repeat(2000)), "larger than maxSize"),
        (
            Reply::raw(200, "text/plain", [clash("cut"), clash("more")]).cut_after(1),
            "cannot fetch",
        ),
        (
            Reply::error(302).header("location", "/again"),
            "redirects too many times",
        ),
    ];
    for (count, (failure, cause)) in (1..).zip(failures) {
        panel.server.always(move |call| {
            if is_clash(call) {
                failure.clone()
            } else {
                reply(call, "half")
            }
        });
        let answer = refresh(&gateway).await;
        assert_eq!(answer.status, 502);
        let row = listed(&other).await;
        assert!(row["error"].as_str().unwrap().contains(cause), "{row}");
        assert_eq!(row["failures"], count);
        assert_serves(&other, "one").await;
        let shown = [answer.body_text(), row.to_string(), gateway.logs()].concat();
        assert!(!shown.contains(URL_SECRET) && !shown.contains(TOKEN) && !shown.contains("/sub?"));
    }
    let failed = gateway.metric(
        "cachecar_subscription_refreshes_total",
        &[r#"result="failed""#],
    );
    assert_eq!(failed.await, 6.0);
    let age = other.metric("cachecar_subscription_age_seconds", &[r#"account="alice""#]);
    assert!(age.await > 0.0);

    panel.offer("two");
    refresh(&gateway).await;
    assert_eq!(listed(&other).await["error"], Value::Null);
}

#[tokio::test]
async fn a_provider_that_hangs_times_out() {
    let (panel, gate) = (Panel::start().await, Gate::default());
    panel
        .server
        .always(move |call| reply(call, "one").after(&gate));
    let gateway = started(&panel.manifest("timeout: 50ms,", "")).await;
    let row = listed(&gateway).await;
    assert!(
        row["error"]
            .as_str()
            .unwrap()
            .contains("did not finish within 50ms"),
        "{row}"
    );
}

#[tokio::test]
async fn each_format_can_have_its_own_url_and_be_redirected() {
    let panel = Panel::start().await;
    panel.server.always(|call| match call.path.as_str() {
        "/c" => Reply::error(301).header("location", "/moved"),
        "/moved" => Reply::raw(200, "text/yaml", [clash("own")]),
        _ => Reply::raw(200, "text/plain", [v2ray("own")]),
    });
    let (url, token) = (panel.server.url(), from("token"));
    let account =
        format!("{{id: alice, clash: {{url: '{url}/c'}}, v2ray: {{url: '{url}/v'}}, {token}}}");
    assert_serves(&started(&panel.manifest_of("", &account)).await, "own").await;
}

#[tokio::test]
async fn a_refresh_that_another_pod_invalidates_leaves_nothing() {
    let panel = Panel::start().await;
    let (slow, other) = (panel.gateway().await, panel.gateway().await);
    let (gate, late) = panel.stalled_refresh(&slow, "late").await;
    invalidate(&other).await;
    gate.open();
    assert_eq!(late.await.unwrap().status, 409);
    assert_serves_nothing(&slow).await;
    assert_eq!(names(&panel.path("")), ["epoch", "refresh"]);
}

#[tokio::test]
async fn a_refresh_that_a_later_one_overtakes_is_discarded() {
    let panel = Panel::start().await;
    let (slow, other) = (panel.gateway().await, panel.gateway().await);
    let (gate, late) = panel.stalled_refresh(&slow, "late").await;
    panel.offer("newer");
    assert_eq!(refresh(&other).await.status, 200);
    gate.open();
    assert_eq!(late.await.unwrap().status, 409);
    assert_serves(&slow, "newer").await;
}

#[tokio::test]
async fn a_refresh_is_discarded_when_the_filter_changes_in_its_own_pod_or_another() {
    for changed in 0..2 {
        let panel = Panel::start().await;
        let pods = [panel.gateway().await, panel.gateway().await];
        let (gate, late) = panel.stalled_refresh(&pods[0], "late").await;
        // The new filter's own refresh fails, so nothing overtakes the old one.
        panel.server.always(|_| Reply::error(500));
        pods[changed]
            .reload(&panel.manifest("", "maxMultiplier: 2,"))
            .await;
        eventually("the new filter was tried", async || {
            listed(&pods[0]).await["failures"] == 1
        })
        .await;
        gate.open();
        assert_eq!(late.await.unwrap().status, 409);
        assert_serves(&pods[0], "one").await;
    }
}

#[tokio::test]
async fn a_reload_that_keeps_the_source_disturbs_no_refresh() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    let (gate, answer) = panel.stalled_refresh(&gateway, "two").await;
    gateway
        .reload(&panel.manifest("keep: 3,", "interval: 2h,"))
        .await;
    gate.open();
    assert_eq!(answer.await.unwrap().status, 200);
    assert_eq!(panel.server.count(), 4);
}

#[tokio::test]
async fn a_list_that_is_cut_short_fails_the_refresh_and_a_shorter_one_does_not() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    let offer = |list: &'static str| {
        let node = |n| format!("- {{name: n{n}, type: trojan, server: b{n}.example, port: 443}}\n");
        let config = format!("proxies:\n{}", [1, 2, 3].map(node).concat());
        panel.server.always(move |call| {
            let list = BASE64_STANDARD.encode(list).replace('=', "");
            let body = if is_clash(call) { config.clone() } else { list };
            Reply::raw(200, "text/plain", [body])
        });
    };
    offer("trojan://p@b1.example:443#n1\ntrojan://p@b2.ex");
    let failed = refresh(&gateway).await;
    assert_eq!(failed.status, 502);
    assert!(failed.body_text().contains("cut short"));
    assert_serves(&gateway, "one").await;

    offer("trojan://p@b1.example:443#n1\ntrojan://p@b2.example:443#n2");
    assert_eq!(refresh(&gateway).await.json()["result"], "published");
}
