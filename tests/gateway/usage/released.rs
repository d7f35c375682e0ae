//! The databases that release 0.1.0 wrote give every figure that they gave it.

use std::fs;
use std::path::{Path, PathBuf};

use cachecar_tests::gateway::Gateway;
use cachecar_tests::postgres::Postgres;
use cachecar_tests::provider::Provider;
use serde_json::{Map, Value};

use super::{priced, report, requests};

const FOR_LONG: &str = "retention: 3650d, logRetention: 3650d";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("data/released")
        .join(name)
}

/// Later releases may add members.
fn assert_holds(now: &Value, then: &Value, at: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (name, then) in then {
                assert_holds(&now[name], then, &format!("{at}.{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            (now.iter().zip(then)).for_each(|(now, then)| assert_holds(now, then, at));
        }
        _ => assert_eq!(now, then, "{at}"),
    }
}

async fn assert_whole_and_usable(usage: &str, reports: &str) {
    let provider = Provider::start().await;
    let gateway = Gateway::start(&priced(&provider, &format!("{{{usage}, {FOR_LONG}}}"))).await;
    let reports = fs::read(fixture(reports)).unwrap();
    for (path, then) in serde_json::from_slice::<Map<_, _>>(&reports).unwrap() {
        assert_holds(&report(&gateway, &path).await, &then, &path);
    }
    gateway.chat("new").await;
    let ever = "start_date=2000-01-01&end_date=9999-01-01&cache_mode=all";
    assert_eq!(requests(&gateway, ever).await, 6);
}

#[tokio::test]
async fn in_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("usage.sqlite");
    fs::copy(fixture("usage.sqlite"), &path).unwrap();
    assert_whole_and_usable(&format!("sqlite: {{path: {path:?}}}"), "usage.sqlite.json").await;
}

#[tokio::test]
async fn in_postgres() {
    let postgres = Postgres::start().await;
    postgres
        .sql(&fs::read_to_string(fixture("usage.postgres.sql")).unwrap())
        .await;
    let usage = format!("postgres: {{url: '{}'}}", postgres.url());
    assert_whole_and_usable(&usage, "usage.postgres.json").await;
    let view = "SELECT sum(requests), sum(hits), round(sum(saved_cost)::numeric, 3), sum(own_calls)
        FROM cachecar_usage_by_namespace";
    assert_eq!(postgres.sql(view).await, "6|1|0.144|0");
}
