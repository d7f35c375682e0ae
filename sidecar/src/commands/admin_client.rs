//! Calls to a running gateway's admin routes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use http::Method;
use reqwest::RequestBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::trust::Trust;

#[derive(Clone, clap::Args)]
pub struct AdminClient {
    /// The gateway's ops listener.
    #[arg(
        long,
        env = "CACHECAR_OPS_URL",
        default_value = "http://127.0.0.1:7812"
    )]
    url: url::Url,
    /// The admin key. The variable keeps it out of the process list.
    #[arg(long, env = "CACHECAR_ADMIN_KEY", hide_env_values = true)]
    admin_key: Option<String>,
    /// A file that holds the admin key.
    #[arg(long, env = "CACHECAR_ADMIN_KEY_FILE", value_name = "FILE")]
    admin_key_file: Option<PathBuf>,
}

impl AdminClient {
    /// Another gateway with the same key.
    pub fn at(&self, url: &url::Url) -> Self {
        Self {
            url: url.clone(),
            ..self.clone()
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Method::GET, path, |request| request)
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(Method::POST, path, |request| request.json(body))
    }

    #[tokio::main(flavor = "current_thread")]
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> anyhow::Result<T> {
        let client = Trust::new(None)?.client().no_proxy().build()?;
        let mut request = fill(client.request(method, self.url.join(path)?));
        if let Some(key) = self.key()? {
            request = request.bearer_auth(key.trim());
        }
        let response = request
            .timeout(Duration::from_mins(2))
            .send()
            .await
            .with_context(|| format!("no gateway answers at {}; --url names another", self.url))?;
        let status = response.status();
        if !status.is_success() {
            let body: Value = response.json().await.unwrap_or_default();
            let message = body["error"]["message"]
                .as_str()
                .unwrap_or("no reason given");
            bail!("the gateway answered {status}: {message}");
        }
        Ok(response.json().await?)
    }

    fn key(&self) -> anyhow::Result<Option<String>> {
        match (&self.admin_key, &self.admin_key_file) {
            (None, Some(file)) => std::fs::read_to_string(file)
                .map(Some)
                .with_context(|| file.display().to_string()),
            (key, _) => Ok(key.clone()),
        }
    }
}
