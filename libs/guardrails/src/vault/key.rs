//! The key that derives a placeholder from its value. Every process that serves a config must have
//! the same, for good, and the provider must not be able to guess it.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use cachecar_core::{Key, KeyHasher};
use cachecar_crds::Scope;
use tempfile::NamedTempFile;
use uuid::Uuid;

const FILE: &str = "placeholder.key";

#[derive(Clone, Copy)]
pub struct Secret {
    pub key: Key,
    /// If not, it goes with this process.
    pub lasts: bool,
}

impl Secret {
    /// An installation is named by its cluster's random id, unless somebody has chosen a name.
    pub fn of(scope: &Scope, folder: Option<&Path>, fallback: Uuid) -> Self {
        let from_file = || {
            read_or_create(folder?)
                .inspect_err(
                    |error| tracing::warn!(%error, "`{FILE}` in the state directory is unusable"),
                )
                .ok()
        };
        let lasting = Uuid::try_parse(&scope.installation).ok().or_else(from_file);
        let mut hasher = KeyHasher::default();
        hasher.part(FILE).part(lasting.unwrap_or(fallback));
        Self {
            key: hasher.part(&scope.namespace).part(&scope.name).finish(),
            lasts: lasting.is_some(),
        }
    }
}

fn read_or_create(folder: &Path) -> io::Result<Uuid> {
    let path = folder.join(FILE);
    if !path.try_exists()? {
        std::fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", Uuid::new_v4())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            // Another process was first, and its key is the key.
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => {
                return Err(failed.error);
            }
            _ => {}
        }
    }
    let text = std::fs::read_to_string(path)?;
    Uuid::try_parse(text.trim()).map_err(|_| io::Error::other("it does not hold a UUID"))
}
