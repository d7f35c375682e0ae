//! Standby snapshots: a tar of each account's pointer and current generation, in the store's layout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use cachecar_crds::spec::subscriptions::{Subscriptions, is_plain_name};
use jiff::Timestamp;

use crate::pair::{Format, Pair};
use crate::store::{
    Content, Discarded, Folder, GENERATIONS, LARGEST_FILE, NoVersion, POINTER, Pointer, StoreError,
    Version, create_root,
};

const BLOCK: usize = 512;
/// What ends a tar archive. Without it, a snapshot was cut short.
pub const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// Why a snapshot was not restored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the snapshot as a whole, uncompressed tar archive: {0}")]
    Unreadable(#[from] io::Error),
    #[error("the snapshot holds {0:?}, which is not a file or folder of an account")]
    Foreign(PathBuf),
    #[error("account `{0}` is damaged in the snapshot: {1}")]
    Damaged(String, NoVersion),
    #[error("account `{0}` was not restored: {1}")]
    Discarded(String, Discarded),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// One account's part of the archive.
pub fn entries(id: &str, version: Version) -> io::Result<Vec<u8>> {
    let Content { files, headers } = version.content;
    let pointer = Pointer {
        current: version.generation,
        earlier: Vec::new(),
        epoch: 0,
        ticket: 0,
        headers,
    };
    let mut archive = tar::Builder::new(Vec::new());
    let mut append = |path: PathBuf, bytes: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o660);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, path, bytes)
    };
    for format in Format::BOTH {
        append(file_path(id, &pointer, format), &files[format])?;
    }
    append(Path::new(id).join(POINTER), pointer.to_text().as_bytes())?;
    let mut bytes = archive.into_inner()?;
    bytes.truncate(bytes.len() - END.len());
    Ok(bytes)
}

/// Publishes each account of a snapshot in `root`, which may be in use. Returns their ids.
///
/// The whole snapshot is verified first, so a damaged one changes nothing.
pub fn restore(snapshot: impl Read, root: &Path) -> Result<Vec<String>, Error> {
    create_root(root)?;
    let archive = Archive::spool(snapshot, root)?;
    let ids = archive.ids();
    for id in &ids {
        archive.account(id)?;
    }
    let keep = Subscriptions::default().keep();
    for id in &ids {
        let (name, content) = archive.account(id)?;
        let folder = Folder::new(root, id, LOCK_PATIENCE)?;
        // No pod has this source, so the fleet refreshes the account when it next looks.
        let ticket = folder.begin("", |_| true)?.expect("it is due");
        let published = folder.publish(&ticket, &content, keep, Some(&name), || true)?;
        published.map_err(|cause| Error::Discarded(id.clone(), cause))?;
    }
    Ok(ids)
}

/// A snapshot in an unnamed file, because it can be larger than a sidecar's memory.
struct Archive {
    file: File,
    /// The offset and length of each member.
    members: BTreeMap<PathBuf, (u64, usize)>,
}

impl Archive {
    fn spool(mut snapshot: impl Read, root: &Path) -> Result<Self, Error> {
        let mut spool = || {
            let mut file = tempfile::tempfile_in(root)?;
            io::copy(&mut snapshot, &mut file)?;
            file.rewind().map(|()| file)
        };
        let file = spool().map_err(|cause| StoreError::Io {
            action: "copy the snapshot into",
            path: root.to_owned(),
            cause,
        })?;
        let mut archive = tar::Archive::new(file);
        let mut members = BTreeMap::new();
        for entry in archive.entries_with_seek()? {
            let entry = entry?;
            let (kind, path) = (entry.header().entry_type(), entry.path()?);
            if kind.is_dir() {
                continue;
            }
            match member_path(&path) {
                Some(path) if kind.is_file() && entry.size() <= LARGEST_FILE as u64 => {
                    members.insert(path, (entry.raw_file_position(), entry.size() as usize));
                }
                _ => return Err(Error::Foreign(path.into_owned())),
            }
        }
        // The reader stops at the first block of the end mark, and just as quietly if there is none.
        let mut file = archive.into_inner();
        file.read_exact(&mut [0; BLOCK])
            .map_err(|_| io::Error::other("it is cut short"))?;
        Ok(Self { file, members })
    }

    fn ids(&self) -> Vec<String> {
        let folders = self.members.keys().filter_map(|path| path.iter().next());
        let mut ids: Vec<_> = folders.map(|id| id.display().to_string()).collect();
        ids.dedup();
        ids
    }

    /// The name of an account's generation, and its verified content.
    fn account(&self, id: &str) -> Result<(String, Content), Error> {
        let damaged = |cause| Error::Damaged(id.to_owned(), cause);
        let pointer = self.read(&Path::new(id).join(POINTER))?.unwrap_or_default();
        let pointer = Pointer::parse(&pointer).map_err(|cause| damaged(cause.into()))?;
        let files = Pair::try_new(|format| {
            let bytes = self.read(&file_path(id, &pointer, format))?;
            bytes.ok_or_else(|| damaged(NoVersion::Missing(format)))
        })?;
        pointer.current.check(&files).map_err(damaged)?;
        let headers = pointer.headers;
        Ok((pointer.current.name, Content { files, headers }))
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Some(&(offset, length)) = self.members.get(path) else {
            return Ok(None);
        };
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(bytes))
    }
}

fn file_path(id: &str, pointer: &Pointer, format: Format) -> PathBuf {
    [id, GENERATIONS, &pointer.current.name, format.file()]
        .iter()
        .collect()
}

/// The path without a leading `./`, if it is one that a snapshot holds.
fn member_path(path: &Path) -> Option<PathBuf> {
    let names = path.components().filter(|part| *part != Component::CurDir);
    let names: Option<Vec<_>> = names
        .map(|part| part.as_os_str().to_str().filter(|name| is_plain_name(name)))
        .collect();
    match names?.as_slice() {
        names @ ([_, POINTER] | [_, GENERATIONS, _, _]) => Some(names.iter().collect()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Generation, hashes};

    #[test]
    fn a_snapshot_with_any_byte_changed_gives_its_own_files_or_an_error() {
        let files = Pair::new(|format| format.name().into());
        let version = Version {
            generation: Generation {
                name: "g".into(),
                hashes: hashes(&files),
            },
            content: Content {
                files: files.clone(),
                ..Content::default()
            },
            is_legacy: false,
        };
        let whole = [entries("alice", version).unwrap(), END.into()].concat();
        let (root, mut random) = (
            tempfile::TempDir::new().unwrap(),
            fastrand::Rng::with_seed(3),
        );
        let mut refused = 0;
        for at in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[at] ^= random.u8(1..);
            match Archive::spool(&bytes[..], root.path()).and_then(|it| it.account("alice")) {
                Ok((_, content)) => assert_eq!(content.files, files),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 3 * BLOCK);
    }
}
