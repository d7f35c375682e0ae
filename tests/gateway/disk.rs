//! Answers that outlive the process.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, SendExt, cachecar};
use cachecar_tests::manifests::{config, secret};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, chat, streamed, with};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::redis::rig::{Rig, source, until_redis_is};

/// A provider, and a cache folder for gateways to use one after another or at once.
pub struct Shelf {
    pub provider: Provider,
    parent: TempDir,
}

impl Shelf {
    pub async fn new() -> Self {
        Self {
            provider: Provider::start().await,
            parent: TempDir::new().unwrap(),
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.parent.path().join("cache")
    }

    pub async fn gateway(&self, more: &str) -> Gateway {
        self.serve(&config(&self.provider, more), &[]).await
    }

    pub async fn serve(&self, manifest: &str, flags: &[&str]) -> Gateway {
        let folder = self.folder();
        Gateway::start_with(manifest, |it| it.arg("--cache-dir").arg(folder).args(flags)).await
    }

    fn files(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.folder()).unwrap();
        files.map(|it| it.unwrap().path()).collect()
    }

    fn holds(&self, text: &str) -> bool {
        let mut contents = self.files().into_iter().flat_map(fs::read);
        contents.any(|it| String::from_utf8_lossy(&it).contains(text))
    }
}

async fn kill(mut gateway: Gateway) {
    gateway.signal(Signal::KILL);
    gateway.wait().await;
}

async fn purge(gateway: &Gateway, what: Value) {
    assert_eq!(gateway.ops_post("/admin/purge", &what).await.status, 200);
}

#[tokio::test]
async fn answers_outlive_a_kill_and_only_their_owner_can_read_them() {
    let shelf = Shelf::new().await;
    for request in [chat("hi"), streamed(chat("hi"))] {
        let first = shelf.gateway("").await;
        let miss = first.call(CHAT, &request).await;
        kill(first).await;

        let second = shelf.gateway("").await;
        for store in ["disk", "memory"] {
            let hit = second.call(CHAT, &request).await;
            assert_eq!((source(&hit), &hit.body), (store, &miss.body));
        }
        for path in shelf.files().into_iter().chain([shelf.folder()]) {
            let mode = path.metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o077, 0, "{path:?}");
        }
    }
}

#[tokio::test]
async fn a_kill_amid_writes_loses_no_answer_that_was_handed_over() {
    let shelf = Shelf::new().await;
    let gateway = shelf.gateway("").await;
    let mut calls = tokio::task::JoinSet::new();
    for number in 0..60 {
        let call = gateway.post(CHAT, &chat(&number.to_string())).send();
        calls.spawn(async move { Some((number, call.await.ok()?.bytes().await.ok()?)) });
    }
    let mut answers = Vec::new();
    while answers.len() < 20 {
        answers.extend(calls.join_next().await.unwrap().unwrap());
    }
    kill(gateway).await;
    answers.extend(calls.join_all().await.into_iter().flatten());

    let gateway = shelf.gateway("").await;
    for (number, body) in answers {
        let hit = gateway.chat(&number.to_string()).await;
        assert_eq!((source(&hit), &hit.body), ("disk", &body));
    }
}

#[tokio::test]
async fn an_answer_expires_on_disk_and_is_then_deleted() {
    let shelf = Shelf::new().await;
    let manifest = config(&shelf.provider, "");
    let brief = shelf.serve(&manifest, &["--ttl", "1s"]).await;
    brief.chat("hi").await;
    kill(brief).await;
    assert!(shelf.holds("answer 1"));
    tokio::time::sleep(Duration::from_millis(1100)).await;

    let mut patient = shelf.gateway("").await;
    assert_eq!(source(&patient.chat("hi").await), "MISS");
    patient.stop().await;
    assert!(!shelf.holds("answer 1"));
}

#[tokio::test]
async fn a_purge_outlives_a_kill_and_leaves_nothing_of_what_it_names() {
    let other_model = with(chat("hi"), json!({"model": "other"}));
    for (kind, survivors) in [("key", 2), ("model", 1), ("all", 0)] {
        let shelf = Shelf::new().await;
        let gateway = shelf.gateway("").await;
        let old = gateway.chat("hi").await;
        let others = [other_model.clone(), chat("another question")];
        for request in &others {
            gateway.call(CHAT, request).await;
        }
        let what = match kind {
            "key" => json!({"key": old.cache_status("key")}),
            "model" => json!({"model": "m"}),
            _ => json!({"all": true}),
        };
        purge(&gateway, what).await;
        kill(gateway).await;
        assert!(!shelf.holds("answer 1"), "{kind}");

        let gateway = shelf.gateway("").await;
        assert_eq!(source(&gateway.chat("hi").await), "MISS");
        for (index, request) in others.iter().enumerate() {
            let expected = if index < survivors { "disk" } else { "MISS" };
            assert_eq!(
                source(&gateway.call(CHAT, request).await),
                expected,
                "{kind}"
            );
        }
        kill(gateway).await;
        assert_eq!(source(&shelf.gateway("").await.chat("hi").await), "disk");
    }
}

#[tokio::test]
async fn gateways_on_one_folder_share_answers_and_purges_but_configs_do_not() {
    let shelf = Shelf::new().await;
    let other = config(&shelf.provider, "").replace("name: default", "name: other");
    let (here, there, apart) = tokio::join!(
        shelf.gateway(""),
        shelf.gateway(""),
        shelf.serve(&other, &[])
    );
    let old = here.chat("hi").await;
    assert_eq!(source(&there.chat("hi").await), "disk");
    assert_eq!(source(&apart.chat("hi").await), "MISS");

    purge(&here, json!({"all": true})).await;
    let is_gone = async || there.chat("hi").await.body != old.body;
    eventually("the purged answer is gone", is_gone).await;
    assert_eq!(
        source(&shelf.serve(&other, &[]).await.chat("hi").await),
        "disk"
    );
}

#[tokio::test]
async fn a_purge_by_the_fleet_reaches_a_disk_whose_gateway_was_not_running() {
    let (shelf, rig) = (Shelf::new().await, Rig::start().await);
    let (other, cable) = rig.pod_on_cable().await;
    let manifest = rig.manifest_at(cable.port(), "60s", "");
    let gateway = shelf.serve(&manifest, &[]).await;
    let old = gateway.chat("hi").await;
    gateway.chat("kept").await;
    kill(gateway).await;
    purge(&other, json!({"key": old.cache_status("key")})).await;

    cable.cut();
    let blind = shelf.serve(&manifest, &[]).await;
    let explained = json!({"requests": [{"body": chat("hi")}]});
    let explained = blind.ops_post("/admin/explain", &explained).await.json();
    assert_eq!(explained["requests"][0]["reason"], "store_down");

    for name in rig.redis.entries().await {
        let () = rig.redis.run(&["DEL", &name]).await;
    }
    cable.mend();
    until_redis_is(true, &blind).await;
    assert_eq!(source(&blind.chat("hi").await), "MISS");
    assert_eq!(source(&blind.chat("kept").await), "disk");
}

#[tokio::test]
async fn sealed_answers_are_unreadable_and_need_their_key() {
    let shelf = Shelf::new().await;
    let sealing = "exact: {encryptionKey: {secretKeyRef: {name: seal, key: key}}}";
    let sealed = |key| config(&shelf.provider, sealing) + &secret("seal", "key", key);
    let miss = shelf.serve(&sealed("one"), &[]).await.chat("hi").await;
    assert!(!shelf.holds("answer 1") && !shelf.holds(miss.cache_status("key")));

    let keyless = shelf.gateway(sealing).await;
    assert_eq!(source(&keyless.chat("hi").await), "MISS");
    assert!(!shelf.holds("answer 2") && keyless.logs().contains("the disk is not used"));
    for (key, expected) in [("two", "MISS"), ("one", "disk")] {
        let gateway = shelf.serve(&sealed(key), &[]).await;
        assert_eq!(source(&gateway.chat("hi").await), expected);
    }
}

#[tokio::test]
async fn the_file_stays_within_its_size_and_keeps_the_newest() {
    let shelf = Shelf::new().await;
    shelf.provider.always(|call| {
        let mut random = fastrand::Rng::with_seed(call.number as u64);
        Reply::text(&String::from_iter(
            (0..100_000).map(|_| random.alphanumeric()),
        ))
    });
    let mut gateway = shelf
        .gateway("exact: {maxMemory: 0, disk: {maxSize: 1Mi}}")
        .await;
    for number in 0..25 {
        gateway.chat(&number.to_string()).await;
    }
    assert_eq!(source(&gateway.chat("18").await), "disk");
    assert_eq!(source(&gateway.chat("0").await), "MISS");
    gateway.stop().await;
    let sizes = shelf
        .files()
        .into_iter()
        .map(|it| it.metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= 1 << 20);
}

#[tokio::test]
async fn a_corrupt_file_is_set_aside_and_a_new_one_begun() {
    let shelf = Shelf::new().await;
    fs::create_dir(shelf.folder()).unwrap();
    fs::write(shelf.folder().join("answers.sqlite"), "what is left of it").unwrap();
    assert_eq!(source(&shelf.gateway("").await.chat("hi").await), "MISS");
    assert_eq!(source(&shelf.gateway("").await.chat("hi").await), "disk");
    assert!(shelf.holds("what is left of it"));
}

#[tokio::test]
async fn a_disk_that_cannot_be_used_fails_no_request_and_a_purge_says_so() {
    let (_provider, gateway) = crate::start("exact: {disk: {path: cachecar.yaml/cache}}").await;
    let miss = gateway.chat("hi").await;
    assert_eq!(
        (miss.status, miss.cache_status("detail")),
        (200, "store_down")
    );
    assert!(gateway.logs().contains("cannot open cachecar.yaml/cache"));

    let order = gateway.ops(reqwest::Method::POST, "/admin/purge");
    let refused = order.json(&json!({"all": true})).seen().await;
    assert_eq!(refused.json()["error"]["code"], "purge_unsaved");
    assert_eq!(source(&gateway.chat("hi").await), "MISS");

    let mut serve = cachecar();
    serve.args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--ops-listen",
        "127.0.0.1:0",
    ]);
    serve.args(["-f", "cachecar.yaml", "--cache-dir", "cachecar.yaml/cache"]);
    let output = serve.current_dir(gateway.folder()).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("--cache-dir cachecar.yaml/cache"));
}
