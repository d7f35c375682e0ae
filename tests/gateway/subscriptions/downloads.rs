use cachecar_tests::client;
use cachecar_tests::gateway::check;

use super::*;

#[tokio::test]
async fn the_format_follows_the_target_or_else_the_user_agent() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    assert_serves(&gateway, "one").await;
    for (query, agent, expected) in [
        ("", "clash-verge/v2.0", clash("one")),
        ("?target=auto", "mihomo/1.19", clash("one")),
        ("", "v2rayNG/1.9", v2ray("one")),
        ("", "curl/8", v2ray("one")),
        ("?target=ClashMeta", "v2rayN", clash("one")),
        ("?target=v2ray", "ClashX", v2ray("one")),
    ] {
        let answer = request(&gateway, query)
            .header("user-agent", agent)
            .seen()
            .await;
        assert_eq!(answer.body_text(), expected, "{query} {agent}");
    }
    assert_eq!(download(&gateway, "?target=surge").await.status, 400);
}

#[tokio::test]
async fn a_wrong_token_and_an_unknown_account_look_alike() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    let get = async |path: &str| {
        let mut answer = gateway.get(&format!("/subscriptions/{path}")).seen().await;
        answer.headers.remove("date");
        (answer.status, answer.headers, answer.body)
    };
    for token in [TOKEN, "t0ken%2Bof%2Falice"] {
        assert_eq!(get(&format!("alice/clash.yaml?token={token}")).await.0, 200);
    }
    let refused = get("alice/clash.yaml?token=wrong").await;
    assert_eq!(refused.0, 404);
    for path in ["alice/clash.yaml", "alice?token=", "alice?target=surge"] {
        assert_eq!(get(path).await, refused, "{path}");
    }
    for id in ["bob", "..%2Falice", "alice%2F..%2Falice", "%FF"] {
        assert_eq!(
            get(&format!("{id}/clash.yaml?token={TOKEN}")).await,
            refused,
            "{id}"
        );
    }
}

#[tokio::test]
async fn a_client_can_revalidate_and_pin_its_second_file_to_its_first() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    let first = download(&gateway, "/clash.yaml").await;
    let revalidate = || {
        request(&gateway, "/clash.yaml")
            .header("if-none-match", first.header("etag"))
            .seen()
    };
    assert_eq!(revalidate().await.status, 304);

    let pinned = format!("/v2ray.txt?generation={}", first.header(GENERATION));
    panel.offer("two");
    refresh(&gateway).await;
    assert_eq!(revalidate().await.body_text(), clash("two"));
    assert_eq!(download(&gateway, &pinned).await.body_text(), v2ray("one"));
    panel.offer("three");
    refresh(&gateway).await;
    assert_eq!(download(&gateway, &pinned).await.status, 410);
    assert_eq!(
        download(&gateway, "/v2ray.txt?generation=..").await.status,
        410
    );
}

#[tokio::test]
async fn tampering_with_one_file_withholds_both_until_a_refresh() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    panel.offer("two");
    refresh(&gateway).await;
    let file = format!("generations/{}/clash.yaml", panel.generations()[1]);
    fs::write(panel.path(&file), clash("owt")).unwrap();
    assert_serves_nothing(&gateway).await;
    let row = listed(&gateway).await;
    assert_eq!(row["state"], "damaged");
    assert_eq!(row["error"], "clash.yaml does not match its hash");
    refresh(&gateway).await;
    assert_serves(&gateway, "two").await;
}

#[tokio::test]
async fn a_legacy_pair_is_served_until_the_first_publish() {
    let panel = Panel::start().await;
    panel.server.always(|_| Reply::error(500));
    fs::create_dir(panel.path("")).unwrap();
    fs::write(panel.path("clash.yaml"), clash("old")).unwrap();
    let gateway = panel.gateway().await;
    assert_serves_nothing(&gateway).await;
    fs::write(panel.path("v2ray.txt"), v2ray("old")).unwrap();
    assert_serves(&gateway, "old").await;

    panel.offer("new");
    refresh(&gateway).await;
    assert_serves(&gateway, "new").await;
    assert_eq!(
        names(&panel.path("")),
        ["current", "epoch", "generations", "refresh"]
    );
}

#[tokio::test]
async fn downloads_in_progress_are_bounded_and_an_invalidation_tears_none() {
    let (panel, large) = (Panel::start().await, "#".repeat(12 << 20));
    panel.server.always(|_| Reply::error(500));
    fs::create_dir(panel.path("")).unwrap();
    fs::write(panel.path("clash.yaml"), &large).unwrap();
    fs::write(panel.path("v2ray.txt"), v2ray("old")).unwrap();
    let gateway = panel.gateway().await;

    let begin = async || request(&gateway, "/clash.yaml").send().await.unwrap();
    let (unread, _second, third) = (begin().await, begin().await, begin().await);
    assert_eq!(Seen::read(third).await.json()["error"]["code"], "busy");
    invalidate(&gateway).await;
    assert_serves_nothing(&gateway).await;
    assert!(Seen::read(unread).await.body == large);
}

#[tokio::test]
async fn the_extra_port_serves_downloads_and_nothing_else() {
    let panel = Panel::start().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let gateway = started(&panel.manifest(&format!("port: {},", address.port()), "")).await;
    eventually("the taken port is reported", async || {
        gateway
            .logs()
            .contains("cannot open spec.subscriptions.port")
    })
    .await;
    drop(taken);

    let status = async |path: &str| {
        let request = client().get(format!("http://{address}{path}"));
        Some(
            request
                .bearer_auth(TOKEN)
                .send()
                .await
                .ok()?
                .status()
                .as_u16(),
        )
    };
    let file = "/subscriptions/alice/clash.yaml";
    eventually("the port is open", async || status(file).await == Some(200)).await;
    for path in ["/v1/models", "/admin/subscriptions", "/metrics", "/healthz"] {
        assert_eq!(status(path).await, Some(404), "{path}");
    }
    gateway.reload(&panel.manifest("", "")).await;
    eventually("the port is closed", async || status(file).await.is_none()).await;
}

#[tokio::test]
async fn a_missing_secret_disables_only_its_own_account() {
    let (panel, url, token) = (Panel::start().await, from("urlFrom"), from("token"));
    let missing = "{secretKeyRef: {name: missing, key: value}}";
    let accounts = format!(
        "{{id: alice, {url}, {token}}}, {{id: bob, urlFrom: {missing}, {token}}}, {{id: eve, {url}, token: {missing}}}"
    );
    let gateway = started(&panel.manifest_of("", &accounts)).await;
    assert_serves(&gateway, "one").await;
    for (id, code) in [("bob", "account_disabled"), ("eve", "unknown_account")] {
        let request = gateway.get(&format!("/subscriptions/{id}"));
        assert_eq!(
            request.bearer_auth(TOKEN).seen().await.json()["error"]["code"],
            code
        );
    }
    assert_eq!(names(panel.volume.path()), ["alice"]);
}

#[tokio::test]
async fn check_names_the_field_that_is_wrong() {
    let (panel, token) = (Panel::start().await, from("token"));
    for (account, expected) in [
        ("id: ../a, url: 'http://a.test'", "accounts[0].id"),
        ("id: a", "set url, or urlFrom, or both"),
        (
            "id: a, clash: {url: 'http://a.test'}",
            "or both clash and v2ray",
        ),
        ("id: a, url: 'file:///a'", "accounts[0].url"),
        (
            "id: a, url: 'http://a.test', maxMultiplier: -1",
            "maxMultiplier",
        ),
        ("id: a, url: 'http://a.test', interval: 0s", "interval"),
    ] {
        let (passed, output) =
            check(panel.manifest_of("", &format!("{{{account}, {token}}}"))).await;
        assert!(!passed && output.contains(expected), "{account}: {output}");
    }
}
