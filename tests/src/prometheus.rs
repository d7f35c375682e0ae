//! A real Prometheus on loopback, with the chart's rules, and the dashboards' queries to put to it.

mod dashboard;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub use dashboard::queries;

use crate::gateway::SendExt;
use crate::{PATIENCE, client, eventually};

pub fn chart() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../charts/cachecar")
}

pub struct Prometheus {
    url: String,
    client: reqwest::Client,
    _process: Child,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes `/metrics` at each origin. The targets get `labels`, and then `relabelings` apply.
    pub async fn start(origins: &[String], labels: Value, relabelings: Value) -> Self {
        let targets = origins.iter().enumerate().map(|(index, origin)| {
            let mut labels = labels.clone();
            labels["pod"] = format!("pod-{index}").into();
            json!({"targets": [origin.trim_start_matches("http://")], "labels": labels})
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [chart().join("alerts.yaml")],
            "scrape_configs": [{
                "job_name": "cachecar",
                "static_configs": targets.collect::<Vec<_>>(),
                "relabel_configs": relabelings,
            }],
        });
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("log");
        fs::write(folder.path().join("config.yaml"), config.to_string()).unwrap();
        let process = Command::new("prometheus")
            .args(["--config.file=config.yaml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(&folder)
            .stderr(File::create(&log).unwrap())
            .kill_on_drop(true)
            .spawn()
            .expect("prometheus is on PATH");

        let address = || {
            let log = fs::read_to_string(&log).unwrap();
            let (_, rest) = log.split_once("msg=\"Listening on\"")?;
            let (_, rest) = rest.split_once("address=")?;
            let (address, _) = rest.split_once(char::is_whitespace)?;
            log.contains("Server is ready").then(|| address.to_owned())
        };
        eventually("Prometheus is ready", async || address().is_some()).await;
        Self {
            url: format!("http://{}", address().unwrap()),
            client: client(),
            _process: process,
            _folder: folder,
        }
    }

    /// The values of an instant query's series. NaN is left out: a panel shows it as no data.
    pub async fn values(&self, query: &str) -> Vec<f64> {
        let request = self.client.get(format!("{}/api/v1/query", self.url));
        let answer = request.query(&[("query", query)]).seen().await.json();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        let series = answer["data"]["result"].as_array().unwrap().iter();
        series
            .map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
            .filter(|value: &f64| value.is_finite())
            .collect()
    }

    /// Calls `traffic` again and again until every query has had data.
    pub async fn expect_data(&self, mut queries: Vec<String>, mut traffic: impl AsyncFnMut()) {
        let start = Instant::now();
        while !queries.is_empty() {
            assert!(start.elapsed() < PATIENCE, "no data for {queries:#?}");
            traffic().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            for query in std::mem::take(&mut queries) {
                if self.values(&query).await.is_empty() {
                    queries.push(query);
                }
            }
        }
    }
}

/// Runs the operator's dashboard against the replicas at `origins`. `keep_busy` must cause a
/// reconcile and an admission, and at least one config must have a sidecar.
pub async fn check_operator(origins: &[String], keep_busy: impl AsyncFnMut()) {
    let prometheus = Prometheus::start(origins, json!({}), json!([])).await;
    prometheus.expect_data(queries("operator"), keep_busy).await;
}
