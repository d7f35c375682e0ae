//! The one way to read an account: a whole, verified version, or none.

use std::io::ErrorKind;
use std::path::Path;

use super::generation::hashes;
use super::pointer::BadPointer;
use super::{Content, Folder, Generation, POINTER, Pointer, StoreError};
use crate::pair::{Format, Pair};

/// A reader starts again only if a writer got in between, so this many in a row are unlikely.
const ATTEMPTS: usize = 8;

/// Both files are in memory, so nothing that happens on the volume can tear a download.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub generation: Generation,
    pub content: Content,
    pub is_legacy: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NoVersion {
    #[error("no version is published")]
    Empty,
    #[error("that generation is not kept")]
    NotKept,
    #[error(transparent)]
    Pointer(#[from] BadPointer),
    #[error("{} is missing", .0.file())]
    Missing(Format),
    #[error("{} does not match its hash", .0.file())]
    Mismatch(Format),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl NoVersion {
    /// Whether the volume failed, so that there may be a version after all.
    pub fn is_unread(&self) -> bool {
        matches!(self, Self::Store(error) if !error.is_damage())
    }
}

impl Folder {
    /// The current version or, if that is whole, the kept generation that is `pinned`.
    pub fn load(&self, pinned: Option<&str>) -> Result<Version, NoVersion> {
        self.refuse_links()?;
        let read_pointer = || self.read_replaceable(POINTER);
        let mut attempt = 1;
        loop {
            let (pointer, error) = match read_pointer() {
                Ok(pointer) => match self.follow(pointer.as_deref(), pinned) {
                    Ok(version) => return Ok(version),
                    Err(error) => (pointer, error),
                },
                Err(error) => (None, error.into()),
            };
            if attempt == ATTEMPTS || !(is_stale(&error) || read_pointer()? != pointer) {
                return Err(error);
            }
            attempt += 1;
        }
    }

    fn follow(&self, pointer: Option<&[u8]>, pinned: Option<&str>) -> Result<Version, NoVersion> {
        let pointer = pointer.map(Pointer::parse).transpose()?;
        // A legacy pair dates from before the first invalidation.
        let written_in = pointer.as_ref().map_or(0, |pointer| pointer.epoch);
        let damaged = || StoreError::DamagedEpoch(self.path.join(super::EPOCH));
        if written_in < self.epoch()?.ok_or_else(damaged)? {
            return Err(NoVersion::Empty);
        }
        let (current, earlier) = match pointer {
            Some(pointer) => {
                let version = Version {
                    content: Content {
                        files: self.verified(&pointer.current)?,
                        headers: pointer.headers,
                    },
                    generation: pointer.current,
                    is_legacy: false,
                };
                (version, pointer.earlier)
            }
            None => (self.legacy()?, Vec::new()),
        };
        match pinned {
            Some(name) if name != current.generation.name => {
                let generation = earlier.into_iter().find(|it| it.name == name);
                let generation = generation.ok_or(NoVersion::NotKept)?;
                Ok(Version {
                    content: Content {
                        files: self.verified(&generation)?,
                        ..current.content
                    },
                    generation,
                    is_legacy: false,
                })
            }
            _ => Ok(current),
        }
    }

    pub(super) fn verified(&self, generation: &Generation) -> Result<Pair<Vec<u8>>, NoVersion> {
        let files = self.read_pair(&self.generation_path(&generation.name))?;
        generation.check(&files)?;
        Ok(files)
    }

    fn legacy(&self) -> Result<Version, NoVersion> {
        let files = match self.read_pair(&self.path) {
            Err(NoVersion::Missing(_)) => return Err(NoVersion::Empty),
            files => files?,
        };
        if files.v2ray.is_empty() || files.clash.is_empty() {
            return Err(NoVersion::Empty);
        }
        let hashes = hashes(&files);
        let name = format!("legacy-{}{}", &hashes.v2ray[..6], &hashes.clash[..6]);
        Ok(Version {
            generation: Generation { name, hashes },
            content: Content {
                files,
                headers: Pair::default(),
            },
            is_legacy: true,
        })
    }

    fn read_pair(&self, folder: &Path) -> Result<Pair<Vec<u8>>, NoVersion> {
        Pair::try_new(|format| {
            let bytes = self.read(&folder.join(format.file()))?;
            bytes.ok_or(NoVersion::Missing(format))
        })
    }
}

impl Generation {
    pub fn check(&self, files: &Pair<Vec<u8>>) -> Result<(), NoVersion> {
        let found = hashes(files);
        let differs = |format: &Format| found[*format] != self.hashes[*format];
        match Format::BOTH.into_iter().find(differs) {
            Some(format) => Err(NoVersion::Mismatch(format)),
            None => Ok(()),
        }
    }
}

/// On NFS, a file that another node replaced or removed while it was open here.
fn is_stale(error: &NoVersion) -> bool {
    matches!(error, NoVersion::Store(StoreError::Io { cause, .. })
        if cause.kind() == ErrorKind::StaleNetworkFileHandle)
}
