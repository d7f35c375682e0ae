//! Identical misses in different pods.

use std::time::Duration;

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::provider::{Gate, Reply};
use cachecar_tests::requests::{CHAT, chat, streamed};
use rustix::process::Signal;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::redis::rig::{Rig, source};

const PATIENT: &str = "longestWait: 10m";

/// One pod whose call is held at the provider, and two that wait for it.
struct Race {
    rig: Rig,
    gate: Gate,
    leader: Gateway,
    leading: JoinHandle<reqwest::Result<reqwest::Response>>,
    waiting: Vec<(Gateway, JoinHandle<Seen>)>,
}

impl Race {
    async fn start(request: &Value, leaders_reply: Reply) -> Self {
        let (rig, gate) = (Rig::start().await, Gate::default());
        rig.provider.script([leaders_reply.after(&gate)]);
        let leader = rig.pod_with(PATIENT).await;
        let leading = tokio::spawn(leader.post(CHAT, request).send());
        rig.provider.wait_for_calls(1).await;

        let mut waiting = Vec::new();
        for _ in 0..2 {
            let met = lease_checks(&rig).await;
            let pod = rig.pod_with(PATIENT).await;
            let call = tokio::spawn(pod.post(CHAT, request).seen());
            waiting.push((pod, call));
            eventually("the pod waits", async || lease_checks(&rig).await > met).await;
        }
        Self {
            rig,
            gate,
            leader,
            leading,
            waiting,
        }
    }

    async fn waiters_answers(&mut self) -> Vec<Seen> {
        let calls = self.waiting.iter_mut().map(|(_, call)| call);
        futures_util::future::try_join_all(calls).await.unwrap()
    }

    /// Holds the waiters' calls until both have arrived, which shows that they don't queue.
    async fn waiters_call_at_once(mut self, free_them: impl FnOnce(&mut Self)) {
        let theirs = Gate::default();
        let held = Reply::numbered().after(&theirs);
        self.rig.provider.script([held.clone(), held]);
        free_them(&mut self);
        self.rig.provider.wait_for_calls(3).await;
        theirs.open();
        for answer in self.waiters_answers().await {
            assert_eq!(source(&answer), "MISS");
        }
    }
}

/// Each attempt to take a lease looks at its TTL, and nothing else does.
async fn lease_checks(rig: &Rig) -> u64 {
    let stats: String = rig.redis.run(&["INFO", "commandstats"]).await;
    let calls = stats.split_once("cmdstat_pttl:calls=").unwrap().1;
    calls.split_once(',').unwrap().0.parse().unwrap()
}

#[tokio::test]
async fn the_provider_is_called_once_even_if_it_takes_longer_than_a_lease() {
    for (request, time) in [(chat("hi"), 2500), (streamed(chat("hi")), 0)] {
        let mut race = Race::start(&request, Reply::numbered()).await;
        tokio::time::sleep(Duration::from_millis(time)).await;
        race.gate.open();
        let first = Seen::read((&mut race.leading).await.unwrap().unwrap()).await;
        for answer in race.waiters_answers().await {
            assert_eq!((answer.cache(), &answer.body), ("HIT (exact)", &first.body));
        }
        assert_eq!(race.rig.provider.count(), 1);
    }
}

#[tokio::test]
async fn an_unstorable_answer_frees_the_others() {
    let race = Race::start(&chat("hi"), Reply::error(400)).await;
    race.waiters_call_at_once(|race| race.gate.open()).await;
}

#[tokio::test]
async fn a_leader_that_dies_frees_the_others() {
    let race = Race::start(&chat("hi"), Reply::numbered()).await;
    race.waiters_call_at_once(|race| race.leader.signal(Signal::KILL))
        .await;
}

#[tokio::test]
async fn a_leader_whose_client_leaves_frees_the_others() {
    let race = Race::start(&chat("hi"), Reply::numbered()).await;
    race.waiters_call_at_once(|race| race.leading.abort()).await;
}

#[tokio::test]
async fn when_redis_dies_each_pod_carries_on_alone() {
    let race = Race::start(&chat("hi"), Reply::numbered()).await;
    race.waiters_call_at_once(|race| race.rig.redis.stop())
        .await;
}

#[tokio::test]
async fn no_pod_waits_past_its_longest_wait() {
    let race = Race::start(&chat("hi"), Reply::numbered()).await;
    let impatient = race.rig.pod_with("longestWait: 200ms").await;
    assert_eq!(impatient.chat("hi").await.text(), "answer 2");
    assert!(!race.leading.is_finished());
}

#[tokio::test]
async fn garbage_in_place_of_a_lease_holds_nobody_up() {
    let rig = Rig::start().await;
    let pod = rig.pod_with("maxMemory: 0, longestWait: 10m").await;
    let (entry, _) = rig.store(&pod, "hi").await;
    let lease = entry.replace(":entry:", ":lease:");
    for command in ["SET", "LPUSH"] {
        let () = rig.redis.run(&["DEL", &entry, &lease]).await;
        let () = rig.redis.run(&[command, &lease, "garbage"]).await;
        assert_eq!(source(&pod.chat("hi").await), "MISS");
    }
}
