//! The life of an injected pod.

use cachecar_tests::manifests::{cache_config, config, secret};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{chat, streamed};
use serde_json::json;

use crate::programs::{fetch, run, state_folder, until};
use crate::team::{CONFIG, NODE, Team, parse_answer, renaming, sidecar_of};
use crate::workloads::{CALL, IMAGE, annotated, deployment, job, pod, running};

#[tokio::test]
async fn a_job_completes_and_its_init_container_calls_on_its_first_line() {
    let team = Team::new("job").await;
    team.configure("").await;
    let call = |name| [running(name, CALL, &chat("hello"))];
    let spec = json!({"spec": {"initContainers": call("setup"), "containers": call("app")}});
    team.apply(job(pod("once", spec))).await;
    team.wait("condition=Complete", "job/once").await;

    let setup = team.kubectl("logs job/once -c setup").await.ok();
    assert_eq!(parse_answer(&setup).cache(), "MISS");
    let app = team.kubectl("logs job/once").await;
    assert!(!app.err.contains("Defaulted"), "{app:?}");
    assert_eq!(parse_answer(&app.ok()).cache(), "HIT (exact)");
    team.counts(json!({"total": 0})).await;
}

#[tokio::test]
async fn a_pod_waits_for_its_config_and_is_refused_until_the_chain_is_there() {
    let team = Team::new("order").await;
    team.try_apply(pod("app", json!({})))
        .await
        .warned("does not exist; the pod waits");
    team.wait(
        "jsonpath={.status.initContainerStatuses[0].state.running}",
        "pod/app",
    )
    .await;
    let ops = team.ops_url("app").await;
    until("the sidecar listens", async || {
        let response = cachecar_tests::client()
            .get(format!("{ops}/readyz"))
            .send()
            .await;
        assert_eq!(response.ok()?.status(), 503);
        Some(())
    })
    .await;
    assert_eq!(team.get("pod/app").await["status"]["phase"], "Pending");

    team.configure("guardrailChain: baseline").await;
    team.wait("condition=Ready", "pod/app").await;
    let message = team.condition(CONFIG, "Ready", "ChainUnavailable").await;
    assert!(message.contains("requests are refused"), "{message}");
    assert_eq!(team.ask("app", "hello").await.status, 503);
    assert_eq!(team.provider.count(), 0);

    team.apply(renaming("guarded")).await;
    team.enforced("guardrailchain/baseline").await;
    assert_eq!(team.ask("app", "hello").await.text(), "guarded 1");
    team.counts(json!({"current": 1, "needsRestart": 0})).await;
}

#[tokio::test]
async fn a_rolling_restart_loses_no_stream_and_serves_calls_made_after_sigterm() {
    let team = Team::new("rolling").await;
    team.configure("").await;
    let gate = Gate::default();
    let held = gate.clone();
    team.provider
        .always(move |call| match call.text().contains("report") {
            true => Reply::text("noted"),
            false => Reply::deltas(["one ", "two"]).pause_after(2, &held),
        });
    // Each pod streams without pause. Told to stop, it ends its stream and then reports how many broke.
    let script = r#"trap 'stop=1' TERM; broken=0
        ask() { curl -sSf "$OPENAI_BASE_URL/chat/completions" -H 'cache-control: no-store' -d "$1"; }
        until [ "$stop" ]; do ask "$1" | grep -q DONE || broken=$(expr $broken + 1); sleep 0.2; done
        ask "{\"model\":\"m\",\"messages\":[{\"role\":\"user\",\"content\":\"report $broken\"}]}""#;
    let app = running("app", script, &streamed(chat("talk")));
    let spec = json!({"spec": {"containers": [app], "terminationGracePeriodSeconds": 150}});
    let old = team.deploy(deployment(pod("app", spec), 2)).await;
    team.provider.wait_for_calls(2).await;

    team.kubectl("rollout restart deployment/app").await.ok();
    team.rolled_out().await;
    gate.open();
    team.wait("delete", &format!("pods {}", old.join(" ")))
        .await;

    let calls = team.provider.calls();
    let prompts = calls
        .iter()
        .map(|it| it.json()["messages"][0]["content"].clone());
    let reports: Vec<_> = prompts.filter(|it| it != "talk").collect();
    assert_eq!(reports, ["report 0", "report 0"]);
    assert_eq!(team.provider.cancelled(), 0);
}

#[tokio::test]
async fn it_runs_restricted_under_a_quota_with_any_uid_and_no_token() {
    let team = Team::new("locked").await;
    team.label_namespace("pod-security.kubernetes.io/enforce=restricted")
        .await;
    let hard = "requests.cpu=1,requests.memory=1Gi,limits.cpu=2,limits.memory=1Gi";
    team.kubectl(&format!("create quota all --hard {hard}"))
        .await
        .ok();
    team.wait("jsonpath={.status.hard}", "quota/all").await;
    team.configure("").await;
    let context = json!({"runAsUser": 1000680000, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let app = json!({
        "name": "app",
        "image": IMAGE,
        "resources": {"limits": {"cpu": "500m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let spec = json!({"automountServiceAccountToken": false, "securityContext": context, "containers": [app]});
    team.start(pod("app", json!({"spec": spec}))).await;

    assert_eq!(team.ask("app", "hello").await.cache(), "MISS");
    let started = team.get("pod/app").await;
    assert_eq!(started["spec"]["securityContext"], context);
    assert_eq!(
        sidecar_of(&started)["resources"]["limits"]["memory"],
        "256Mi"
    );
    assert_eq!(
        started["spec"]["containers"][0]["volumeMounts"],
        json!(null)
    );
    let exec = team.kubectl("exec app -- id -u").await;
    assert_eq!((exec.out.trim(), &*exec.err), ("1000680000", ""));
    team.kubectl("exec app -c cachecar -- sh -c true")
        .await
        .refused("not found");

    // The app shares loopback with the admin routes, so they want the generated key.
    let admin = r#"curl -si localhost:7812/admin/status -H "authorization: Bearer $1""#;
    assert_eq!(team.curl("app", admin, "guess").await.status, 401);
    assert_eq!(
        team.curl("app", admin, team.admin_key().await).await.status,
        200
    );
    team.kubectl("exec app -c cachecar -- cachecar purge --all")
        .await
        .ok();
    assert_eq!(team.ask("app", "hello").await.cache(), "MISS");
    let metrics = fetch(&format!("{}/metrics", team.ops_url("app").await)).await;
    assert!(metrics.contains(r#"k8s_pod_name="app""#), "{metrics}");
}

#[tokio::test]
async fn a_pod_can_move_the_ports_and_send_upstream_calls_through_a_proxy() {
    let team = Team::new("proxy").await;
    let proxy = Provider::start_on(NODE.into()).await;
    proxy.always(|_| Reply::error(403));
    let host = team.provider.url().replace("http://", "");
    team.apply(cache_config(&format!(
        "providers: [{{name: a, type: openai, baseUrl: 'https://{host}/v1'}}]"
    )))
    .await;
    let own = format!(
        "{{port: 9001, opsPort: 9002, env: [{{name: HTTPS_PROXY, value: '{}'}}]}}",
        proxy.url()
    );
    team.start(annotated("app", "cachecar.dev/sidecar", &own))
        .await;
    team.counts(json!({"current": 1, "needsRestart": 0})).await;

    assert_eq!(team.ask("app", "hello").await.status, 502);
    assert_eq!(proxy.last_call().method, "CONNECT");
    assert_eq!(proxy.last_call().header("host"), Some(&*host));
}

#[tokio::test]
async fn an_annotation_pins_the_user_paths_that_a_pod_may_use() {
    let team = Team::new("pinned").await;
    let workflow =
        "workflows: [{name: legal, match: {userPath: /team/legal}, guardrailChain: baseline}]";
    team.apply(renaming("legal") + &config(&team.provider, workflow))
        .await;
    team.start(annotated("app", "cachecar.dev/user-path", "/team/legal"))
        .await;

    assert_eq!(team.ask("app", "hello").await.text(), "legal 1");
    let elsewhere = format!("{CALL} -H 'x-user-path: /team/sales'");
    assert_eq!(
        team.curl("app", &elsewhere, chat("hello")).await.status,
        403
    );
    let fingerprints = &team.get(CONFIG).await["status"]["fingerprints"];
    assert_eq!(fingerprints[0]["workflow"], "legal");
}

#[tokio::test]
async fn a_secret_counts_only_while_it_is_labelled_and_its_edits_reach_the_pod() {
    let team = Team::new("secrets").await;
    let (url, key) = (team.provider.url(), "{secretKeyRef: {name: llm, key: key}}");
    team.kubectl("create secret generic llm --from-literal key=sk-one")
        .await
        .ok();
    team.apply(cache_config(&format!(
        "providers: [{{name: a, type: openai, baseUrl: '{url}/v1', apiKey: {key}}}]"
    )))
    .await;
    team.start(pod("app", json!({}))).await;
    let message = team.condition(CONFIG, "Ready", "SecretUnavailable").await;
    assert!(message.contains("lacks the label"), "{message}");
    assert_eq!(team.event("SecretUnavailable").await, message);
    assert_eq!(team.ask("app", "hello").await.status, 503);

    for key in ["sk-two", "sk-three"] {
        team.apply(secret("llm", "key", key)).await;
        until("the provider gets the new key", async || {
            team.ask("app", &fastrand::u64(..).to_string()).await;
            let sent = team.provider.calls().pop()?;
            (sent.header("authorization")? == format!("Bearer {key}")).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn the_images_have_a_user_and_ca_roots_and_no_shell() {
    for image in ["sidecar", "operator"] {
        let archive = format!("{}/{image}.tar", state_folder());
        let part = async |name: &str| run(&format!("tar -xOf {archive} {name}")).await.json();
        let manifest = &part("manifest.json").await[0];
        let config = part(manifest["Config"].as_str().unwrap()).await;
        assert_eq!(config["config"]["User"], "65532:65532");

        let layers = manifest["Layers"].as_array().unwrap().iter();
        let layers: Vec<_> = layers.map(|it| it.as_str().unwrap()).collect();
        let list = format!("tar -xf {archive} {} --to-command", layers.join(" "));
        let files = crate::programs::run_with(&list, &["tar -t"], "").await.ok();
        assert!(
            files.contains("etc/ssl/certs/ca-certificates.crt"),
            "{files}"
        );
        let programs = files
            .lines()
            .filter(|it| it.contains("bin/") && !it.ends_with('/'));
        assert_eq!(programs.count(), 1, "{files}");
    }
}
