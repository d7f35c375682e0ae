//! `spec.exact`, and the variables that fill it in.

use cachecar_tests::gateway::{Gateway, cachecar, check};
use cachecar_tests::manifests::{config, secret};
use cachecar_tests::provider::Provider;
use cachecar_tests::redis::Redis;

use super::rig::{Rig, source, until_redis_is};

/// The name of the one entry, and the seconds that it has left.
async fn only_entry(redis: &Redis) -> (String, u64) {
    let [name] = <[String; 1]>::try_from(redis.entries().await).unwrap();
    let left = redis.run(&["TTL", &name]).await;
    (name, left)
}

#[tokio::test]
async fn variables_fill_in_what_the_spec_leaves_unset() {
    let (rig, named) = (Rig::start().await, Redis::start().await);
    let variables = [
        ("REDIS_URL", &*rig.redis.url()),
        ("REDIS_KEY_RESPONSES", "variable:"),
        ("REDIS_TTL_RESPONSES", "600"),
    ];
    let unset = config(&rig.provider, "exact: {redis: {timeout: 60s}}");
    let pod = Gateway::start_with(&unset, |command| command.envs(variables)).await;
    pod.chat("hi").await;
    let (name, left) = only_entry(&rig.redis).await;
    assert!(name.starts_with("variable:") && (500..=600).contains(&left));

    let url = named.url();
    let set =
        format!("exact: {{ttl: 2h, redis: {{url: '{url}', keyPrefix: 'spec:', timeout: 60s}}}}");
    pod.reload(&config(&rig.provider, &set)).await;
    pod.chat("again").await;
    let (name, left) = only_entry(&named).await;
    assert!(name.starts_with("spec:") && (7100..=7200).contains(&left));
}

#[tokio::test]
async fn the_url_variable_alone_turns_redis_on() {
    let rig = Rig::start().await;
    let manifest = config(&rig.provider, "");
    let pod = Gateway::start_with(&manifest, |it| it.env("REDIS_URL", rig.redis.url())).await;
    cachecar_tests::eventually("an answer is in Redis", async || {
        pod.chat(&fastrand::u64(..).to_string()).await;
        !rig.redis.entries().await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_bad_variable_stops_the_start_and_is_named() {
    let provider = Provider::start().await;
    for (name, value) in [
        ("REDIS_TTL_RESPONSES", "1h"),
        ("REDIS_TTL_RESPONSES", "0"),
        ("REDIS_URL", "user:hunter2@127.0.0.1:1"),
    ] {
        let mut serve = cachecar();
        serve.args(["serve", "--upstream", &provider.url()]);
        serve.args(["--listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0"]);
        let output = serve.env(name, value).output().await.unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(
            message.contains(name) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_reload_keeps_the_connection() {
    let rig = Rig::start().await;
    let pod = rig.pod().await;
    pod.chat("hi").await;
    let connection = async || {
        let clients: String = rig.redis.run(&["CLIENT", "LIST"]).await;
        let pods = clients.lines().filter(|it| !it.contains("cmd=client"));
        Vec::from_iter(pods.map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    let before = connection().await;
    pod.reload(&rig.manifest("ttl: 2h")).await;
    pod.chat("again").await;
    assert_eq!((before.len(), connection().await), (1, before));
}

#[tokio::test]
async fn a_missing_secret_turns_only_redis_off_until_it_appears() {
    let rig = Rig::start().await;
    let exact = "exact: {redis: {urlFrom: {secretKeyRef: {name: redis, key: url}}, timeout: 60s}}";
    let manifest = config(&rig.provider, exact);
    let pod = Gateway::start(&manifest).await;
    until_redis_is(false, &pod).await;
    pod.chat("hi").await;
    assert_eq!(source(&pod.chat("hi").await), "memory");
    assert!(pod.logs().contains("Secret `redis` is unavailable"));

    pod.reload(&(manifest + &secret("redis", "url", &rig.redis.url())))
        .await;
    pod.chat("again").await;
    assert_eq!(source(&rig.pod().await.chat("again").await), "redis");
}

#[tokio::test]
async fn a_bad_spec_is_refused_with_its_field() {
    let provider = Provider::start().await;
    for (exact, expected) in [
        ("ttl: 0s", "spec.exact.ttl: must be more than 0"),
        (
            "maxMemory: lots",
            "spec.exact.maxMemory: `lots` is not a size",
        ),
        ("redis: {uri: x}", "unknown field `uri`"),
        (
            "redis: {url: 'http://r'}",
            "redis.url: the URL must start with redis://",
        ),
        (
            "redis: {url: 'redis://:hunter2@r/x'}",
            "the number of a database",
        ),
        ("redis: {timeout: 0s}", "redis.timeout: must be more than 0"),
        (
            "redis: {cluster: {nodes: [r]}}",
            "cluster.nodes[0]: must be HOST:PORT",
        ),
        (
            "redis: {cluster: {}, sentinel: {masterName: m}}",
            "at most one of sentinel and cluster",
        ),
    ] {
        let (passed, output) = check(config(&provider, &format!("exact: {{{exact}}}"))).await;
        assert!(!passed && output.contains(expected), "{output}");
        assert!(!output.contains("hunter2"));
    }
}
