//! Real processes publish, invalidate and read on one folder while they are killed at random.
//! `CACHECAR_KILLS=1000` runs it in full.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;

use super::*;

const WRITERS: u64 = 3;

#[derive(Default)]
struct Model {
    /// Each refresh gets the next version when it first reaches the panel.
    next_version: Arc<AtomicU64>,
    /// The versions below this began before an invalidation that has been acknowledged.
    floor: AtomicU64,
    pairs_read: AtomicU64,
    invalidations: AtomicU64,
    is_over: AtomicBool,
}

#[tokio::test]
async fn no_kill_tears_a_pair_revives_a_version_or_leaves_growing_debris() {
    let kills: u64 = std::env::var("CACHECAR_KILLS").map_or(30, |it| it.parse().unwrap());
    let (panel, model) = (Panel::start().await, Model::default());
    panel.offer("v0");
    model.next_version.store(1, SeqCst);
    let survivor = panel.gateway().await;

    let writers = async {
        let writers =
            (0..WRITERS).map(|seed| write_and_die(&panel, &model, seed, kills.div_ceil(WRITERS)));
        futures_util::future::join_all(writers).await;
        model.is_over.store(true, SeqCst);
    };
    let reader = async {
        let mut newest = String::new();
        while !model.is_over.load(SeqCst) {
            if let Some(generation) = read_pair(&survivor, &model).await {
                assert!(generation >= newest, "{generation} came after {newest}");
                newest = generation;
            }
            let row = listed(&survivor).await;
            assert!(row["state"] == "ready" || row["state"] == "empty", "{row}");
            // Two that are kept, and one from each writer that died since the last clean-up.
            assert!(panel.generations().len() as u64 <= 2 + WRITERS);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::join!(writers, reader);

    let [versions, pairs, invalidations] = [
        &*model.next_version,
        &model.pairs_read,
        &model.invalidations,
    ]
    .map(|it| it.load(SeqCst));
    println!(
        "{kills} kills, {versions} refreshes, {invalidations} invalidations, {pairs} pairs read"
    );
    assert!(versions > kills && invalidations > 0 && pairs > 0);
    for node in ["next", "last"] {
        panel.offer(node);
        assert_eq!(refresh(&survivor).await.status, 200);
    }
    assert_serves(&survivor, "last").await;
    assert_eq!(
        names(&panel.path("")),
        ["current", "epoch", "generations", "refresh"]
    );
    let files = panel
        .generations()
        .into_iter()
        .map(|it| names(&panel.path("generations").join(it)));
    assert_eq!(files.collect::<Vec<_>>(), [["clash.yaml", "v2ray.txt"]; 2]);
}

async fn write_and_die(panel: &Panel, model: &Model, seed: u64, kills: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..kills {
        // Writers share one URL. Each reaches it through a proxy of its own, which can therefore
        // give both fetches of a refresh the same version.
        let (proxy, version) = (Provider::start().await, Arc::new(Mutex::new(None)));
        let (own, next) = (version.clone(), model.next_version.clone());
        proxy.always(move |call| {
            let version = *own
                .lock()
                .unwrap()
                .get_or_insert_with(|| next.fetch_add(1, SeqCst));
            reply(call, &format!("v{version}"))
        });
        let manifest = panel.manifest("timeout: 10m,", "");
        let mut gateway =
            Gateway::start_with(&manifest, |it| it.env("HTTP_PROXY", proxy.url())).await;

        let mut choices = random.fork();
        let mut act = async || {
            if choices.u8(..5) == 0 {
                let begun = model.next_version.load(SeqCst);
                invalidate(&gateway).await;
                model.floor.fetch_max(begun, SeqCst);
                model.invalidations.fetch_add(1, SeqCst);
            }
            *version.lock().unwrap() = None;
            let answer = refresh(&gateway).await;
            assert!(matches!(answer.status, 200 | 409), "{answer:?}");
            read_pair(&gateway, model).await;
        };
        // The first round shows how long one takes, so that the kill lands anywhere in the next.
        let start = std::time::Instant::now();
        act().await;
        let delay = start.elapsed().mul_f64(random.f64());
        let work = async {
            loop {
                act().await;
            }
        };
        tokio::time::timeout(delay, work).await.unwrap_err();
        gateway.signal(Signal::KILL);
        gateway.wait().await;
    }
}

/// Downloads both files of one generation, and returns its name if there is one.
async fn read_pair(gateway: &Gateway, model: &Model) -> Option<String> {
    let floor = model.floor.load(SeqCst);
    let first = download(gateway, "/clash.yaml").await;
    if first.status != 200 {
        assert_eq!(first.json()["error"]["code"], "no_version");
        return None;
    }
    let version: String = first
        .body_text()
        .chars()
        .filter(char::is_ascii_digit)
        .collect();
    let node = format!("v{version}");
    assert_eq!(first.body_text(), clash(&node));
    assert!(
        version.parse::<u64>().unwrap() >= floor,
        "{node} was invalidated"
    );

    let generation = first.header(GENERATION);
    let second = download(gateway, &format!("/v2ray.txt?generation={generation}")).await;
    if second.status == 200 {
        assert_eq!(second.body_text(), v2ray(&node), "the pair is torn");
        model.pairs_read.fetch_add(1, SeqCst);
    } else {
        assert!(matches!(second.status, 410 | 503), "{second:?}");
    }
    Some(generation.to_owned())
}
