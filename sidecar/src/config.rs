//! Where the config comes from, and how a change reaches the gateway.
//!
//! Files are polled. That sees through the kubelet's symlink swaps and editors' renames alike, and
//! works on any file system.

mod compiled;
mod defaults;
mod manifests;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cachecar_crds::DecodeError;
use cachecar_crds::manifest::ManifestError;
use tokio::runtime::Handle;

pub use manifests::{Manifests, read_files, resources, unknown_labels};

use crate::gateway::{Gateway, LoadError};

const POLL: Duration = Duration::from_millis(100);

pub enum Source {
    Defaults {
        upstream: Option<url::Url>,
        installation: String,
    },
    Manifests(Manifests),
    Compiled {
        file: PathBuf,
        last_good: Option<PathBuf>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("the files hold no CacheConfig{}", .0.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default())]
    NoConfig(Option<String>),
    #[error("the files hold several CacheConfigs; choose one with --config: {0}")]
    SeveralConfigs(String),
    /// One problem on each line.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Load(#[from] LoadError),
}

/// Loads the config now, and again whenever it changes. Only the first load can fail.
pub fn follow(source: Source, gateway: Arc<Gateway>) -> Result<(), Error> {
    match source {
        Source::Defaults {
            upstream,
            installation,
        } => defaults::load(upstream.as_ref(), &installation, &gateway)?,
        Source::Manifests(manifests) => {
            let mut seen = read_files(&manifests.files);
            manifests.load(&seen, &gateway)?;
            poll(move || manifests.reload(&mut seen, &gateway));
        }
        Source::Compiled { file, last_good } => {
            let mut mounted = compiled::Mounted::start(file, last_good, &gateway);
            poll(move || mounted.reload(&gateway));
        }
    }
    Ok(())
}

/// Reading files and compiling patterns take time, so they get a thread of their own.
fn poll(mut check: impl FnMut() + Send + 'static) {
    let runtime = Handle::current();
    thread::spawn(move || {
        let _in_runtime = runtime.enter();
        loop {
            thread::sleep(POLL);
            check();
        }
    });
}
