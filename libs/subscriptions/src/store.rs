//! The generation store: blocking code that many processes run on one folder.
//!
//! ```text
//! <account>/current         the pointer, replaced by a rename as the last step of a publish
//! <account>/epoch           advanced by invalidation; never replaced, so it is also the lock
//! <account>/refresh         the fleet's progress: who asked the provider last, and how it went
//! <account>/generations/<generation>/{v2ray.txt,clash.yaml}
//! <account>/{v2ray.txt,clash.yaml}    the legacy layout
//! ```
//!
//! Readers take no lock. A writer locks twice, to `begin` and to `publish`, and fetches between.

mod disk;
mod generation;
mod load;
mod locked;
mod pointer;
mod progress;
mod properties;
mod publish;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cachecar_crds::spec::subscriptions::is_plain_name;

use self::disk::{Disk, RealDisk};
pub use self::disk::{LARGEST_FILE, check_root, create_root};
pub use self::generation::Generation;
#[cfg(test)]
pub use self::generation::hashes;
pub use self::load::{NoVersion, Version};
pub use self::locked::Ticket;
pub use self::pointer::Pointer;
pub use self::progress::{Progress, Stage};
pub use self::publish::Discarded;
use crate::pair::Pair;

pub const POINTER: &str = "current";
pub const GENERATIONS: &str = "generations";
const EPOCH: &str = "epoch";
const PROGRESS: &str = "refresh";

/// The provider's response headers that clients rely on, by lower-case name.
pub type Headers = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub files: Pair<Vec<u8>>,
    pub headers: Pair<Headers>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{0:?} is not an account id")]
    BadId(String),
    #[error("{} is damaged; invalidate the account to repair it", .0.display())]
    DamagedEpoch(PathBuf),
    #[error("{} was written by a newer release", .0.display())]
    NewerFormat(PathBuf),
}

impl StoreError {
    /// Whether the volume answered, but something other than the store's files is on it.
    pub fn is_damage(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, InvalidData, NotADirectory};
        match self {
            Self::Io { cause, .. } => {
                matches!(cause.kind(), FileTooLarge | InvalidData | NotADirectory)
            }
            _ => true,
        }
    }
}

/// Names the step that an I/O error came from.
fn failed_to(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| StoreError::Io {
        action,
        path: path.to_owned(),
        cause,
    }
}

/// One account's folder.
pub struct Folder {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    /// How long to wait for another writer.
    patience: Duration,
}

impl Folder {
    pub fn new(root: &Path, id: &str, patience: Duration) -> Result<Self, StoreError> {
        if !is_plain_name(id) {
            return Err(StoreError::BadId(id.to_owned()));
        }
        Ok(Self {
            path: root.join(id),
            disk: Arc::new(RealDisk),
            patience,
        })
    }

    fn generation_path(&self, name: &str) -> PathBuf {
        self.path.join(GENERATIONS).join(name)
    }

    /// `None` if there is no such file.
    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, StoreError> {
        match self.disk.read(path) {
            Err(error) if disk::is_absent(&error) => Ok(None),
            read => read.map(Some).map_err(failed_to("read", path)),
        }
    }

    /// Reads a file that a writer replaces. Anything else in its place reads as an empty one.
    fn read_replaceable(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        match self.read(&self.path.join(name)) {
            Err(error) if error.is_damage() => Ok(Some(Vec::new())),
            read => read,
        }
    }

    /// 0 for an account that was never invalidated. `None` if the file is damaged.
    fn epoch(&self) -> Result<Option<u64>, StoreError> {
        let bytes = self.read(&self.path.join(EPOCH))?.unwrap_or_default();
        Ok(match String::from_utf8_lossy(&bytes).trim() {
            "" => Some(0),
            text => text.parse().ok(),
        })
    }

    pub fn progress(&self) -> Result<Option<Progress>, StoreError> {
        let bytes = self.read_replaceable(PROGRESS)?;
        Ok(bytes.and_then(|bytes| Progress::parse(&bytes)))
    }

    /// A link in place of a folder would lead reads, writes and removals out of the root.
    fn refuse_links(&self) -> Result<(), StoreError> {
        for path in [&self.path, &self.path.join(GENERATIONS)] {
            if path.is_symlink() {
                let cause = io::Error::new(io::ErrorKind::InvalidData, "it is a symbolic link");
                return Err(failed_to("use", path)(cause));
            }
        }
        Ok(())
    }
}
