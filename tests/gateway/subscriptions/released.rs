//! A folder that the first release wrote: an invalidation, and then two generations.

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/released/subscriptions");

#[tokio::test]
async fn it_is_served_whole_and_a_refresh_carries_on_from_it() {
    let panel = Panel::start().await;
    let mut copy = std::process::Command::new("cp");
    copy.arg("-R").arg(format!("{FOLDER}/alice"));
    assert!(copy.arg(panel.volume.path()).status().unwrap().success());
    let [earlier, current] = <[_; 2]>::try_from(panel.generations()).unwrap();
    panel.server.always(|_| Reply::error(500));
    let gateway = panel.gateway().await;

    assert_serves(&gateway, "second").await;
    let served = download(&gateway, "/clash.yaml").await;
    assert_eq!(served.header(GENERATION), current);
    let quota = "upload=1; download=2; total=9";
    assert_eq!(served.header("subscription-userinfo"), quota);
    let pinned = download(&gateway, &format!("/v2ray.txt?generation={earlier}")).await;
    assert_eq!(pinned.body_text(), v2ray("first"));
    assert!(listed(&gateway).await["refreshedAt"].is_string());

    panel.offer("third");
    assert_eq!(refresh(&gateway).await.json()["result"], "published");
    assert_serves(&gateway, "third").await;
    assert_eq!(panel.generations()[0], current);
}
