//! An answer that a caller has replaced, by asking for a younger one.

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::secret;
use cachecar_tests::requests::{CHAT, chat};
use futures_util::{StreamExt, stream};

use crate::redis::rig::{Rig, source, until_redis_is};

async fn refresh(pod: &Gateway, question: &str) -> Seen {
    let request = pod.post(CHAT, &chat(question));
    request.header("cache-control", "max-age=0").seen().await
}

async fn until_it_serves(pod: &Gateway, fresh: &Seen) {
    let has_it = async || pod.chat("hi").await.body == fresh.body;
    eventually("the pod serves the fresh answer", has_it).await;
}

#[tokio::test]
async fn every_pod_serves_the_fresh_answer_and_keeps_the_others() {
    for sealing in ["", "encryptionKey: {secretKeyRef: {name: seal, key: key}}"] {
        let rig = Rig::start().await;
        let manifest = rig.manifest(sealing) + &secret("seal", "key", "a key");
        let (here, there) = (
            Gateway::start(&manifest).await,
            Gateway::start(&manifest).await,
        );
        there.chat("kept").await;
        here.chat("hi").await;
        assert_eq!(source(&there.chat("hi").await), "redis");
        for _ in 0..2 {
            until_it_serves(&there, &refresh(&here, "hi").await).await;
        }
        // A late announcement of the first refresh may have sent it to Redis once.
        let is_in_memory = async || source(&here.chat("hi").await) == "memory";
        eventually("the refreshing pod keeps its own answer", is_in_memory).await;
        assert_eq!(source(&there.chat("kept").await), "memory");
        assert_eq!(rig.provider.count(), 4);
    }
}

#[tokio::test]
async fn a_pod_that_missed_more_than_redis_remembers_reads_redis_again() {
    let rig = Rig::start().await;
    let (here, (there, cable)) = (rig.pod().await, rig.pod_on_cable().await);
    there.chat("hi").await;
    there.chat("kept").await;
    cable.cut();
    until_redis_is(false, &there).await;
    let fresh = refresh(&here, "hi").await;
    let another = async |_| drop(refresh(&here, "another").await);
    stream::iter(0..520).for_each_concurrent(8, another).await;

    cable.mend();
    until_redis_is(true, &there).await;
    assert_eq!(there.chat("hi").await.body, fresh.body);
    assert_eq!(source(&there.chat("kept").await), "redis");
}
