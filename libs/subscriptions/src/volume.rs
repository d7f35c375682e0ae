//! The store as async code sees it: each call has a deadline, and none blocks the gateway.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::store::{Folder, StoreError, check_root, create_root};
use crate::workers::Workers;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error("no volume is mounted in this pod, and spec.subscriptions.path is not set")]
    NotMounted,
    #[error("the volume did not answer within {0:?}")]
    Hung(Duration),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Volume {
    root: PathBuf,
    timeout: Mutex<Duration>,
    /// Apart, so that writers who wait for a lock or a sync never delay a download.
    readers: Workers,
    writers: Workers,
    /// What the last probe found wrong.
    fault: Mutex<Option<String>>,
}

impl Volume {
    pub fn new(root: PathBuf, timeout: Duration) -> Self {
        Self {
            root,
            timeout: Mutex::new(timeout),
            readers: Workers::new("volume-read", 8),
            writers: Workers::new("volume-write", 4),
            fault: Mutex::default(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn set_timeout(&self, timeout: Duration) {
        *self.timeout.lock() = timeout;
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&Folder) -> T + Send + 'static,
    ) -> Result<T, VolumeError> {
        let timeout = *self.timeout.lock();
        let folder = Folder::new(&self.root, id, timeout)?;
        within(timeout, self.readers.run(move || work(&folder))).await
    }

    /// A write that misses its deadline may still happen later, whole.
    pub async fn write<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&Folder) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, VolumeError> {
        let timeout = *self.timeout.lock();
        let (root, folder) = (self.root.clone(), Folder::new(&self.root, id, timeout)?);
        let job = self.writers.run(move || {
            create_root(&root)?;
            work(&folder)
        });
        Ok(within(3 * timeout, job).await??)
    }

    /// Checks that the root answers and can be written, and logs a change.
    pub async fn probe(&self) -> Result<(), VolumeError> {
        let (root, timeout) = (self.root.clone(), *self.timeout.lock());
        let job = self
            .readers
            .run(move || create_root(&root).and_then(|()| check_root(&root)));
        let result = within(timeout, job).await.and_then(|it| Ok(it?));
        let fault = result.as_ref().err().map(ToString::to_string);
        let before = std::mem::replace(&mut *self.fault.lock(), fault.clone());
        let path = self.root.display();
        match fault {
            _ if fault == before => {}
            Some(error) => tracing::error!(%path, error, "the subscription volume is unusable"),
            None => tracing::info!(%path, "the subscription volume is usable again"),
        }
        result
    }

    pub async fn watch(self: Arc<Self>) {
        loop {
            // The result is kept for `fault`.
            drop(self.probe().await);
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }
}

async fn within<T>(deadline: Duration, job: impl Future<Output = T>) -> Result<T, VolumeError> {
    let result = tokio::time::timeout(deadline, job).await;
    result.map_err(|_| VolumeError::Hung(deadline))
}
