//! The real all-MiniLM-L6-v2, in process.

use std::fs;
use std::path::{Path, PathBuf};

use cachecar_tests::eventually;
use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::config;
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{CHAT, chat, with};
use futures_util::future::join_all;
use serde_json::json;

use super::{HIT, PATIENT, QUESTION, REWORDED, is_up};

const MODEL: &str = "models--sentence-transformers--all-MiniLM-L6-v2";

/// Hugging Face's cache, as `tests/tools/install` filled it.
fn hugging_face_home() -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cache/cachecar");
    let tools = std::env::var_os("CACHECAR_TOOLS").map_or_else(default, PathBuf::from);
    tools.join("huggingface")
}

fn model_folder() -> PathBuf {
    let model = hugging_face_home().join("hub").join(MODEL);
    let commit = fs::read_to_string(model.join("refs/main")).expect("run tests/tools/install");
    model.join("snapshots").join(commit)
}

fn manifest(provider: &Provider, local: &str) -> String {
    let embedder = format!("embedder: {{{PATIENT}, local: {{{local}}}}}");
    config(
        provider,
        &format!("semantic: {{{embedder}, store: {{{PATIENT}}}}}"),
    )
}

async fn loaded(gateway: &Gateway) {
    eventually("the model has loaded", async || {
        is_up(gateway, "embedder").await
    })
    .await;
}

async fn from_the_cache() -> (Provider, Gateway) {
    let provider = Provider::start().await;
    let gateway = Gateway::start_with(&manifest(&provider, ""), |command| {
        command
            .env("HF_HOME", hugging_face_home())
            .env("HF_HUB_OFFLINE", "1")
    })
    .await;
    loaded(&gateway).await;
    (provider, gateway)
}

#[tokio::test]
async fn scores_agree_with_the_reference_implementation() {
    let (_provider, gateway) = from_the_cache().await;
    let long = "Orders ship on working days from our warehouse. ".repeat(20);
    // The cosines that ONNX Runtime gives, with Hugging Face's own tokenizer.
    for (a, b, cosine) in [
        (QUESTION, REWORDED, 0.9686),
        (
            "Cafés in Zürich (北京)?",
            "Please tell me the cafés in Zürich (北京)",
            0.9647,
        ),
        (
            &format!("Hello! {long}"),
            &format!("{long} Thanks in advance."),
            0.9683,
        ),
    ] {
        gateway.chat(a).await;
        let score: f64 = gateway
            .chat(b)
            .await
            .header("x-cache-score")
            .parse()
            .expect(b);
        assert!((score - cosine).abs() < 0.003, "{b}: {score}");
    }
}

#[tokio::test]
async fn text_that_the_model_cannot_see_never_matches() {
    let (_provider, gateway) = from_the_cache().await;
    let past_the_window = "a1 ".repeat(300);
    for (a, b, reason) in [
        (
            &*format!("{past_the_window}{QUESTION}"),
            &*format!("{past_the_window}{REWORDED}"),
            "too_long",
        ),
        (
            "เมืองหลวงของฝรั่งเศสคืออะไร",
            "วิธีทำต้มยำกุ้ง",
            "differs_in_literal",
        ),
        (
            "What does 👍 mean?",
            "What does 👎 mean?",
            "differs_in_literal",
        ),
    ] {
        gateway.chat(a).await;
        assert_eq!(gateway.chat(b).await.cache_status("detail"), reason);
    }
}

#[tokio::test]
async fn accuracy_on_everyday_pairs_holds() {
    let (_provider, gateway) = from_the_cache().await;
    let (mut hits, mut pairs) = ([0; 2], [0; 2]);
    for (seed, line) in include_str!("../../data/semantic/everyday.tsv")
        .lines()
        .enumerate()
    {
        let [label, a, b] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not a pair: {line}");
        };
        let alone = |text| with(chat(text), json!({"seed": seed}));
        gateway.call(CHAT, &alone(a)).await;
        let is_same = usize::from(label == "1");
        pairs[is_same] += 1;
        hits[is_same] += usize::from(gateway.call(CHAT, &alone(b)).await.cache() == HIT);
    }
    assert!(hits[1] * 100 >= pairs[1] * 75, "{hits:?} of {pairs:?}");
    assert_eq!(hits[0], 0);
}

#[tokio::test]
async fn a_model_loads_from_a_folder() {
    let provider = Provider::start().await;
    let local = format!("path: '{}'", model_folder().display());
    let gateway = Gateway::start(&manifest(&provider, &local)).await;
    loaded(&gateway).await;
    gateway.chat(QUESTION).await;
    assert_eq!(gateway.chat(REWORDED).await.cache(), HIT);
}

#[tokio::test]
async fn a_burst_that_queues_for_the_model_opens_no_breaker() {
    let (provider, gateway) = from_the_cache().await;
    let hurried = manifest(&provider, "").replacen(PATIENT, "timeout: 5ms", 1);
    gateway.reload(&hurried).await;
    let long = "Orders ship on working days from our warehouse. ".repeat(20);
    let texts: Vec<_> = (0..48).map(|number| format!("{long}{number}")).collect();
    let burst = join_all(texts.iter().map(|text| gateway.chat(text))).await;
    let reasons: Vec<_> = burst.iter().map(|it| it.cache_status("detail")).collect();
    assert!(reasons.contains(&"embedder_busy") && !reasons.contains(&"embedder_down"));
    assert!(is_up(&gateway, "embedder").await);
}

/// A stand-in for the hub, which sends the weights on to `cdn` as the real one does.
async fn hub(cdn: &Provider) -> Provider {
    let (hub, cdn) = (Provider::start().await, cdn.url());
    hub.always(move |call| {
        let prefix = "/mirror/sentence-transformers/all-MiniLM-L6-v2/resolve/main/";
        let reply = match call.path.strip_prefix(prefix).unwrap() {
            "model.safetensors" => Reply::error(302).header("location", &format!("{cdn}/blob")),
            "1_Pooling/config.json" => Reply::error(404),
            name => file(name),
        };
        reply.header("x-repo-commit", &"a".repeat(40))
    });
    hub
}

fn file(name: &str) -> Reply {
    let content = fs::read(model_folder().join(name)).unwrap();
    Reply::raw(200, "application/octet-stream", [content])
}

async fn downloading(provider: &Provider, hub: &Provider, state_dir: &Path) -> Gateway {
    Gateway::start_with(&manifest(provider, ""), |command| {
        command.env("HF_ENDPOINT", format!("{}/mirror/", hub.url()));
        command
            .env("HF_TOKEN", "hf_secret")
            .arg("--state-dir")
            .arg(state_dir)
    })
    .await
}

#[tokio::test]
async fn the_pod_serves_while_the_model_downloads_and_downloads_it_once() {
    let (provider, cdn, gate) = (
        Provider::start().await,
        Provider::start().await,
        Gate::default(),
    );
    let (hub, state) = (hub(&cdn).await, tempfile::tempdir().unwrap());
    hub.script([Reply::error(503)]);
    cdn.script([file("model.safetensors").after(&gate)]);
    let gateway = downloading(&provider, &hub, state.path()).await;

    cdn.wait_for_calls(1).await;
    assert_eq!(gateway.ops_get("/readyz").await.status, 200);
    assert_eq!(gateway.chat("Ping").await.cache(), "MISS");
    assert_eq!(gateway.chat("Ping").await.cache(), "HIT (exact)");
    assert!(gateway.logs().contains("the hub answered 503"));
    gate.open();
    loaded(&gateway).await;
    gateway.chat(QUESTION).await;
    assert_eq!(gateway.chat(REWORDED).await.cache(), HIT);
    assert_eq!(
        hub.last_call().header("authorization"),
        Some("Bearer hf_secret")
    );
    assert_eq!(cdn.last_call().header("authorization"), None);

    drop(gateway);
    let downloads = hub.count();
    loaded(&downloading(&provider, &hub, state.path()).await).await;
    assert_eq!(hub.count(), downloads);
}

#[tokio::test]
async fn a_model_loads_where_nothing_can_be_written() {
    let (provider, cdn) = (Provider::start().await, Provider::start().await);
    cdn.script([file("model.safetensors")]);
    let (hub, state) = (hub(&cdn).await, tempfile::tempdir().unwrap());
    fs::write(state.path().join("models"), "not a folder").unwrap();
    let gateway = downloading(&provider, &hub, state.path()).await;
    loaded(&gateway).await;
    assert!(gateway.logs().contains("can't cache the model"));
}

#[tokio::test]
async fn a_folder_that_holds_no_usable_model_is_named_with_the_cause() {
    let provider = Provider::start().await;
    let real = |name| fs::read_to_string(model_folder().join(name)).unwrap();
    let config = real("config.json");
    for (config, cause) in [
        (None, "config.json: No such file"),
        (
            Some(config.replace("\"bert\"", "\"mpnet\"")),
            "this is mpnet",
        ),
        (
            Some(config.replace(": 12,", ": 0,")),
            "its sizes are impossible",
        ),
        (Some(format!("\u{feff}{config}")), "model.safetensors: "),
    ] {
        let folder = tempfile::tempdir().unwrap();
        if let Some(config) = config {
            fs::write(folder.path().join("config.json"), config).unwrap();
        }
        fs::write(folder.path().join("tokenizer.json"), real("tokenizer.json")).unwrap();
        // What a clone without Git LFS leaves.
        fs::write(
            folder.path().join("model.safetensors"),
            "version https://git-lfs",
        )
        .unwrap();
        let gateway = Gateway::start(&manifest(
            &provider,
            &format!("path: '{}'", folder.path().display()),
        ))
        .await;
        eventually(cause, async || gateway.logs().contains(cause)).await;
        assert_eq!(
            gateway.chat(QUESTION).await.cache_status("detail"),
            "embedder_down"
        );
    }
}
