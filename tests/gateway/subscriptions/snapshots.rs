use cachecar_tests::gateway::cachecar;

use super::*;

/// Returns whether it succeeded, and all that it printed.
async fn restore(snapshot: &[u8], root: &Path) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, snapshot).unwrap();
    let mut command = cachecar();
    command
        .args(["subscriptions", "restore"])
        .arg(file.path())
        .arg("--root")
        .arg(root);
    let output = command.output().await.unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.success(), printed.unwrap())
}

async fn snapshot(gateway: &Gateway) -> Vec<u8> {
    let answer = gateway.ops_get("/admin/subscriptions/snapshot").await;
    assert_eq!((answer.status, answer.broke), (200, false));
    answer.body.into()
}

#[tokio::test]
async fn a_standby_serves_the_complete_accounts_of_a_snapshot() {
    let (panel, standby) = (Panel::start().await, Panel::start().await);
    panel.server.always(|call| match call.path.as_str() {
        "/alice" => reply(call, "one").header("subscription-userinfo", "total=9"),
        _ => Reply::error(500),
    });
    for (id, files) in [
        ("half", &["v2ray.txt"][..]),
        ("legacy", &["v2ray.txt", "clash.yaml"]),
    ] {
        let folder = panel.volume.path().join(id);
        fs::create_dir(&folder).unwrap();
        for file in files {
            fs::write(folder.join(file), "old").unwrap();
        }
    }
    let (url, token) = (panel.server.url(), from("token"));
    let accounts = ["alice", "empty", "half", "legacy"]
        .map(|id| format!("{{id: {id}, url: '{url}/{id}', {token}}}"));
    let gateway = started(&panel.manifest_of("", &accounts.join(","))).await;

    let (succeeded, output) = restore(&snapshot(&gateway).await, standby.volume.path()).await;
    assert!(succeeded, "{output}");
    assert_eq!(names(standby.volume.path()), ["alice", "legacy"]);
    standby.server.always(|_| Reply::error(500));
    let restored = standby.gateway().await;
    assert_serves(&restored, "one").await;
    let answer = download(&restored, "/clash.yaml").await;
    assert_eq!(answer.header("subscription-userinfo"), "total=9");
    assert_eq!([answer.header(GENERATION)], *panel.generations());
}

#[tokio::test]
async fn a_restore_into_a_root_in_use_publishes_like_a_refresh() {
    let panel = Panel::start().await;
    let gateway = panel.gateway().await;
    let saved = snapshot(&gateway).await;
    invalidate(&gateway).await;
    let (gate, late) = panel.stalled_refresh(&gateway, "late").await;
    panel.server.always(|_| Reply::error(500));
    assert!(restore(&saved, panel.volume.path()).await.0);
    gate.open();
    assert_eq!(late.await.unwrap().status, 409);
    assert_serves(&gateway, "one").await;
}

#[tokio::test]
async fn a_damaged_snapshot_is_refused_and_changes_nothing() {
    let panel = Panel::start().await;
    let whole = snapshot(&panel.gateway().await).await;
    let mut tampered = whole.clone();
    tampered[512] ^= 1;
    // Swapping bytes in a member's name keeps its checksum.
    let mut escaping = whole.clone();
    escaping.swap(0, "alice".len());

    for (snapshot, cause) in [
        (&tampered[..], "does not match its hash"),
        (&escaping, "not a file or folder of an account"),
        (&whole[..whole.len() - 1024], "cut short"),
        (&whole[..600], "tar archive"),
        (b"{\"error\": \"unauthorized\"}", "tar archive"),
        (b"", "cut short"),
    ] {
        let root = TempDir::new().unwrap();
        let (succeeded, output) = restore(snapshot, root.path()).await;
        assert!(!succeeded && output.contains(cause), "{cause}: {output}");
        assert_eq!(names(root.path()), [""; 0]);
    }
}
