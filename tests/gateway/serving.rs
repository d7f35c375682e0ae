//! Starting, reloading and stopping.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use cachecar_crds::{Resources, compile, manifest};
use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, SendExt, cachecar};
use cachecar_tests::manifests::{chain, config, secret};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::*;
use rustix::process::Signal;
use serde_json::json;

use crate::start;

fn redacting(provider: &Provider, pattern: &str) -> String {
    let steps = format!("response: [{{name: hide, replace: {{pattern: '{pattern}', with: '#'}}}}]");
    config(provider, "guardrailChain: c") + &chain("c", &steps)
}

/// The file that the operator would write.
fn compiled(manifests: &str) -> Vec<u8> {
    let mut resources = Resources::default();
    manifest::read("", manifests.as_bytes(), &mut resources).unwrap();
    let resource = resources.cache_configs.values().next().unwrap();
    compile("test", resource, &resources, None)
        .config
        .unwrap()
        .encode()
}

#[tokio::test]
async fn with_no_file_it_starts_with_defaults() {
    // No request is made, as the default providers are real hosts.
    let gateway = Gateway::start("").await;
    assert_eq!(gateway.ops_get("/readyz").await.status, 200);
    let question = json!({"requests": [{"body": chat("hi")}, {"path": MESSAGES, "body": ask(MESSAGES, "hi")}]});
    let explained = gateway.ops_post("/admin/explain", &question).await.json();
    assert!(
        explained["requests"][0]["parts"]
            .to_string()
            .contains("https://api.openai.com")
    );
    assert!(
        explained["requests"][1]["parts"]
            .to_string()
            .contains("https://api.anthropic.com")
    );
}

#[tokio::test]
async fn upstream_takes_an_origin_or_a_base_url() {
    let provider = Provider::start().await;
    for suffix in ["", "/", "/v1", "/v1/"] {
        let url = provider.url() + suffix;
        let gateway = Gateway::start_with("", |it| it.args(["--upstream", &url])).await;
        for path in [CHAT, MESSAGES, SYSTEM_ONE] {
            assert_eq!(gateway.call(path, &ask(path, "hi")).await.status, 200);
            assert_eq!(provider.last_call().path, path, "{url}");
        }
    }
}

#[tokio::test]
async fn a_new_response_step_makes_old_entries_miss_and_applies() {
    let provider = Provider::start().await;
    let gateway = Gateway::start(&redacting(&provider, "nothing")).await;
    gateway.chat("hi").await;
    assert_eq!(gateway.chat("hi").await.text(), "answer 1");

    gateway.reload(&redacting(&provider, "answer")).await;
    for outcome in ["MISS", "HIT (exact)"] {
        let seen = gateway.chat("hi").await;
        assert_eq!((seen.cache(), seen.text().as_str()), (outcome, "# 2"));
    }
}

#[tokio::test]
async fn a_bad_reload_keeps_the_running_config() {
    let provider = Provider::start().await;
    let gateway = Gateway::start(&redacting(&provider, "answer")).await;
    let running = gateway.revision().await["revision"].clone();
    for (manifest, cause) in [
        (config(&provider, "guardrailChian: c"), "guardrailChian"),
        (config(&provider, "guardrailChain: gone"), "gone"),
        (
            redacting(&provider, "(unclosed"),
            "spec.response[0].replace.pattern",
        ),
        ("kind: [".into(), "cachecar.yaml"),
        (String::new(), "no CacheConfig"),
    ] {
        gateway.reload(&manifest).await;
        let state = gateway.revision().await;
        assert_eq!(state["revision"], running);
        assert!(
            state["refused"]["reason"].as_str().unwrap().contains(cause),
            "{state}"
        );
        assert_eq!(gateway.chat("hi").await.text(), "# 1");
    }
    gateway.reload(&config(&provider, "")).await;
    assert!(gateway.revision().await["refused"].is_null());
}

#[tokio::test]
async fn a_file_that_is_rewritten_slowly_is_not_loaded_until_its_writer_closes_it() {
    let provider = Provider::start().await;
    let company = |word: &str| {
        let steps = format!("prompt: [{{name: words, block: {{pattern: {word}}}}}]");
        chain("company", &steps).replace("GuardrailChain", "ClusterGuardrailChain")
    };
    let head = config(&provider, "");
    let gateway = Gateway::start(&(head.clone() + &company("secret"))).await;
    let path = gateway.folder().join("cachecar.yaml");

    for (is_removed_first, word) in [(false, "first"), (true, "second")] {
        let before = gateway.revision().await["revision"].take();
        if is_removed_first {
            fs::remove_file(&path).unwrap();
        }
        let mut file = File::create(&path).unwrap();
        file.write_all(head.as_bytes()).unwrap();
        let paused = Instant::now();
        while paused.elapsed() < Duration::from_secs(1) {
            assert_eq!(gateway.chat("secret").await.status, 400);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        write!(file, "{}", company(&format!("secret|{word}"))).unwrap();
        drop(file);
        eventually("the whole file is loaded", async || {
            gateway.revision().await["revision"] != before
        })
        .await;
        assert_eq!(gateway.chat(word).await.status, 400);
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_missing_secret_does_not_hold_back_a_guardrail_edit() {
    let (provider, gateway) = start("").await;
    let keyed = "type: anthropic, apiKey: {secretKeyRef: {name: llm, key: k}},";
    let manifest = redacting(&provider, "answer").replace("type: anthropic,", keyed);
    gateway.reload(&manifest).await;
    assert_eq!(gateway.chat("hi").await.text(), "# 1");
    assert_eq!(
        gateway.call(MESSAGES, &ask(MESSAGES, "hi")).await.status,
        503
    );

    gateway
        .reload(&(manifest + &secret("llm", "k", "sk-hidden")))
        .await;
    assert_eq!(
        gateway
            .call(MESSAGES, &ask(MESSAGES, "a private prompt"))
            .await
            .status,
        200
    );
    assert!(!gateway.logs().contains("sk-hidden") && !gateway.logs().contains("private"));
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why() {
    let (provider, running) = start("").await;
    let folder = running.folder();
    fs::write(
        folder.join("bad.yaml"),
        config(&provider, "exact: {ttl: soon}"),
    )
    .unwrap();
    let second = config(&provider, "").replace("name: default", "name: second");
    fs::write(folder.join("second.yaml"), second).unwrap();
    let taken = running.url.trim_start_matches("http://");
    for (args, cause) in [
        (
            &["-f", "bad.yaml"][..],
            "bad.yaml: CacheConfig default: spec.exact.ttl: `soon` is not a duration",
        ),
        (&["-f", "absent.yaml"], "absent.yaml: No such file"),
        (
            &["-f", "cachecar.yaml", "-f", "second.yaml"],
            "--config: default/default, default/second",
        ),
        (&["--upstream", "ftp://127.0.0.1"], "must start with http"),
        (&["--listen", taken], "Address already in use"),
    ] {
        let mut command = cachecar();
        command
            .env("CACHECAR_LISTEN", "127.0.0.1:0")
            .env("CACHECAR_OPS_LISTEN", "127.0.0.1:0");
        let output = command
            .current_dir(folder)
            .arg("serve")
            .args(args)
            .output()
            .await
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn in_a_pod_it_waits_for_its_config_and_keeps_the_last_good_one() {
    let provider = Provider::start().await;
    let volume = tempfile::tempdir().unwrap();
    let (file, state) = (volume.path().join("config"), volume.path().join("state"));
    let container = async || {
        Gateway::start_with("", |it| {
            it.arg("--compiled")
                .arg(&file)
                .arg("--state-dir")
                .arg(&state)
        })
        .await
    };

    let mut gateway = container().await;
    assert_eq!(gateway.ops_get("/healthz").await.status, 200);
    assert_eq!(gateway.ops_get("/readyz").await.status, 503);
    assert_eq!(gateway.chat("hi").await.status, 503);
    fs::write(&file, compiled(&redacting(&provider, "answer"))).unwrap();
    eventually("it is ready", async || {
        gateway.ops_get("/readyz").await.status == 200
    })
    .await;
    assert_eq!(gateway.ops_get("/admin/status").await.status, 401);
    eventually("it has a copy", async || state.join("last-good").exists()).await;
    gateway.stop().await;

    fs::remove_file(&file).unwrap();
    let mut gateway = container().await;
    assert_eq!(gateway.chat("hi").await.text(), "# 1");
    gateway.stop().await;

    fs::write(&file, "not a config").unwrap();
    let gateway = container().await;
    assert_eq!(gateway.chat("hi").await.text(), "# 2");
    eventually("it reports the refusal", async || {
        gateway.revision().await["refused"].is_object()
    })
    .await;
}

#[tokio::test]
async fn it_loads_a_config_that_the_first_release_compiled() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/data/released/compiled/config");
    // No request is made, as the config names a provider that is not there.
    let gateway = Gateway::start_with("", |it| it.args(["--compiled", file])).await;
    let state = gateway.revision().await;
    assert_eq!(state["revision"], "937d368c79db2be3", "{state}");

    let requests = ["hi", "a forbidden word"].map(|text| json!({"body": chat(text)}));
    let explain = gateway.ops(reqwest::Method::POST, "/admin/explain");
    let explain = explain.bearer_auth("made-up-admin-key");
    let explained = explain
        .json(&json!({"requests": requests}))
        .seen()
        .await
        .json();
    let explained = [0, 1].map(|index| explained["requests"][index].to_string());
    assert!(
        explained[0].contains("http://127.0.0.1:9/v1"),
        "{explained:?}"
    );
    assert!(explained[1].contains("guardrail_blocked"), "{explained:?}");
}

#[tokio::test]
async fn sigterm_lets_open_streams_finish() {
    let (provider, mut gateway) = start("").await;
    let gate = Gate::default();
    provider.script([Reply::deltas(["all ", "of it"]).pause_after(2, &gate)]);
    let open = tokio::spawn(gateway.post(CHAT, &streamed(chat("hi"))).seen());
    provider.wait_for_calls(1).await;

    gateway.signal(Signal::TERM);
    eventually("it is draining", async || {
        gateway.ops_get("/readyz").await.status == 503
    })
    .await;
    gate.open();
    let seen = open.await.unwrap();
    assert_eq!((seen.text().as_str(), seen.broke), ("all of it", false));
    assert!(gateway.wait().await.success());
}
