//! Paired subscription files, kept consistent on a shared volume.

use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use axum::Router;
use cachecar_core::Health;
use cachecar_crds::Config;

pub type Error = io::Error;

/// The interface that the sidecar calls. It has no store behind it yet, so it serves no route.
#[derive(Clone)]
pub struct Subscriptions;

impl Subscriptions {
    pub fn start(_mounted_at: Option<PathBuf>, _ip: IpAddr) -> Self {
        Self
    }

    pub fn configure(&self, _config: &Config, _http: reqwest::Client) {}

    pub fn routes(&self) -> Router {
        Router::new()
    }

    pub fn admin_routes(&self) -> Router {
        Router::new()
    }

    pub fn health(&self) -> Vec<Health> {
        Vec::new()
    }

    pub async fn shutdown(&self) {}
}

pub fn restore(_snapshot: impl Read, _root: &Path) -> Result<Vec<String>, Error> {
    Err(io::ErrorKind::Unsupported.into())
}
