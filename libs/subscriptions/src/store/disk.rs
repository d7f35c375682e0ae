//! Each file-system step that the store takes, behind a trait so that tests can fail any of them.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;

use super::{StoreError, failed_to};

pub const LARGEST_FILE: usize = 32 << 20;
const FOLDER_MODE: u32 = 0o770;
const FILE_MODE: Mode = Mode::from_raw_mode(0o660);
const LOCK_POLL: Duration = Duration::from_millis(2);

pub trait Disk: Send + Sync {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Opens a file for writing, and creates it if need be.
    fn open(&self, path: &Path) -> io::Result<File>;
    fn lock(&self, file: &File, patience: Duration) -> io::Result<()>;
    /// Replaces the content in place, so the file is never empty in between.
    fn overwrite(&self, file: &File, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self, file: &File) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file or a tree, if it is there.
    fn remove(&self, path: &Path) -> io::Result<()>;
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (file, length) = open_regular(path, OFlags::RDONLY)?;
        if length > LARGEST_FILE as u64 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name()))
            .collect()
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(FOLDER_MODE).create(path)
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        Ok(open_regular(path, OFlags::RDWR | OFlags::CREATE)?.0)
    }

    /// `flock` belongs to the open file, so it keeps this process's threads apart too.
    fn lock(&self, file: &File, patience: Duration) -> io::Result<()> {
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if start.elapsed() < patience => {
                    thread::sleep(LOCK_POLL);
                }
                Err(TryLockError::WouldBlock) => {
                    let cause = format!("another writer has held it for {patience:?}");
                    return Err(io::Error::new(ErrorKind::TimedOut, cause));
                }
            }
        }
    }

    fn overwrite(&self, file: &File, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = match fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => fs::remove_dir_all(path),
            Ok(_) => fs::remove_file(path),
            Err(error) => Err(error),
        };
        removed.or_else(|error| {
            if is_absent(&error) {
                Ok(())
            } else {
                Err(error)
            }
        })
    }
}

/// A link could lead out of the root, and a pipe would block for ever.
fn open_regular(path: &Path, flags: OFlags) -> io::Result<(File, u64)> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let irregular = || io::Error::new(ErrorKind::InvalidData, "it is not a regular file");
    let file = match rustix::fs::open(path, flags, FILE_MODE) {
        Err(Errno::LOOP) => return Err(irregular()),
        opened => File::from(opened?),
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(irregular());
    }
    Ok((file, metadata.len()))
}

pub fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

/// Creates the root if need be. Every writer calls this first.
pub fn create_root(root: &Path) -> Result<(), StoreError> {
    // Modes must be right from the moment of creation: a kill between `mkdir` and `chmod` would
    // leave a folder that pods with other UIDs could never write.
    rustix::process::umask(Mode::RWXO);
    let mut builder = DirBuilder::new();
    let created = builder.recursive(true).mode(FOLDER_MODE).create(root);
    created.map_err(failed_to("create", root))
}

/// Checks that the root can be written, without writing.
pub fn check_root(root: &Path) -> Result<(), StoreError> {
    let writable = || {
        rustix::fs::access(root, Access::WRITE_OK | Access::EXEC_OK)?;
        match rustix::fs::statvfs(root)? {
            space if space.f_blocks > 0 && space.f_bavail == 0 => Err(Errno::NOSPC),
            _ => Ok(()),
        }
    };
    writable().map_err(|error| failed_to("write to", root)(error.into()))
}
