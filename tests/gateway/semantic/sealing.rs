//! `exact.encryptionKey` in a vector store: a real pgvector.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::secret;
use cachecar_tests::postgres::Postgres;

use super::stores::written;
use super::{HIT, QUESTION, REWORDED, Upstreams};

const SEALED: &str = "exact: {encryptionKey: {secretKeyRef: {name: seal, key: key}}}";

struct Rig {
    upstreams: Upstreams,
    postgres: Postgres,
}

impl Rig {
    async fn start() -> Self {
        let (upstreams, postgres) = tokio::join!(Upstreams::start(), Postgres::start());
        Self {
            upstreams,
            postgres,
        }
    }

    fn manifest(&self, key: Option<&str>) -> String {
        let store = format!("pgvector: {{url: '{}', table: t}}", self.postgres.url());
        match key {
            Some(key) => self.upstreams.manifest("", &store, SEALED) + &secret("seal", "key", key),
            None => self.upstreams.manifest("", &store, ""),
        }
    }

    async fn ask(&self, key: Option<&str>, text: &str) -> String {
        let gateway = Gateway::start(&self.manifest(key)).await;
        let seen = gateway.chat(text).await;
        if seen.cache() == HIT {
            return HIT.into();
        }
        written(&gateway).await;
        seen.cache_status("detail").into()
    }

    /// Whether any row gives away its question, its answer and its vector.
    async fn readable(&self) -> String {
        let query = "SELECT concat(bool_or(question LIKE '%password%'),
            bool_or(substr(answer, 1, 4) = '\\x28b52ffd'), bool_or((embedding::real[])[1] > 0.9)) FROM t";
        self.postgres.sql(query).await.trim().into()
    }
}

#[tokio::test]
async fn only_a_pod_with_the_key_reads_questions_answers_or_vectors() {
    let rig = Rig::start().await;
    rig.ask(Some("ours"), QUESTION).await;
    assert_eq!(rig.ask(Some("ours"), REWORDED).await, HIT);
    assert_eq!(rig.ask(Some("theirs"), REWORDED).await, "no_neighbour");
    assert_eq!(rig.readable().await, "fff");

    assert_eq!(rig.ask(None, REWORDED).await, "no_neighbour");
    assert_eq!(rig.readable().await, "ttt");
}

#[tokio::test]
async fn an_answer_that_was_moved_or_a_question_that_was_planted_is_a_miss() {
    let rig = Rig::start().await;
    rig.ask(Some("ours"), QUESTION).await;
    rig.ask(Some("ours"), "How do I close my account?").await;
    let swap = "UPDATE t SET answer = (SELECT answer FROM t other WHERE other.id <> t.id)";
    rig.postgres.sql(swap).await;
    assert_ne!(rig.ask(Some("ours"), REWORDED).await, HIT);

    let plant = format!("UPDATE t SET question = '{REWORDED}'");
    rig.postgres.sql(&plant).await;
    assert_eq!(rig.ask(Some("ours"), QUESTION).await, "no_neighbour");
}
