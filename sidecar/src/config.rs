//! Where the config comes from, and how a change reaches the gateway.
//!
//! Files are polled. That sees through the kubelet's symlink swaps and editors' renames alike, and
//! works on any file system.

mod changes;
mod compiled;
mod defaults;
mod manifests;
#[cfg_attr(not(target_os = "linux"), path = "config/writers_unknown.rs")]
mod writers;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cachecar_crds::DecodeError;
use cachecar_crds::manifest::ManifestError;
use tokio::runtime::Handle;

pub use manifests::{Manifests, read_files, resources, unknown_labels};

use self::changes::Changes;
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
    /// What a panic says could quote a secret, and `/revision` is open to all.
    #[error("a bug in cachecar stopped it from loading; see the panic on standard error")]
    Panic,
}

/// Loads the config now, and again whenever it changes. Only the first load can fail.
pub fn follow(source: Source, gateway: Arc<Gateway>) -> Result<(), Error> {
    match source {
        Source::Defaults {
            upstream,
            installation,
        } => defaults::load(upstream.as_ref(), &installation, &gateway)?,
        Source::Manifests(manifests) => {
            let mut changes = Changes::start(&manifests.files);
            manifests.load(&changes.contents, &gateway)?;
            poll(gateway, move |gateway| match changes.next() {
                Some(contents) => manifests.load(contents, gateway),
                None => Ok(()),
            });
        }
        Source::Compiled { file, last_good } => {
            let mut mounted = compiled::Mounted::start(file, last_good, &gateway);
            poll(gateway, move |gateway| mounted.reload(gateway));
        }
    }
    Ok(())
}

/// Reading files and compiling patterns take time, so they get a thread of their own.
fn poll(
    gateway: Arc<Gateway>,
    mut reload: impl FnMut(&Gateway) -> Result<(), Error> + Send + 'static,
) {
    let runtime = Handle::current();
    thread::spawn(move || {
        let _in_runtime = runtime.enter();
        loop {
            thread::sleep(POLL);
            if let Err(error) = surviving_a_panic(|| reload(&gateway)) {
                gateway.refuse(error.to_string());
            }
        }
    });
}

/// A config is swapped in last, so a panic leaves the running one whole. Each source has by then
/// noted what it read, so the same config is not tried again.
fn surviving_a_panic(reload: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    catch_unwind(AssertUnwindSafe(reload)).unwrap_or(Err(Error::Panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_refusal_that_does_not_quote_it() {
        let error = surviving_a_panic(|| panic!("sk-secret")).unwrap_err();
        assert!(matches!(error, Error::Panic) && !error.to_string().contains("sk-secret"));
    }
}
