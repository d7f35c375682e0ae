//! The real disk, except that a test decides the fate of each step. Syncs are only recorded.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::store::disk::{Disk, RealDisk};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Succeeds,
    Fails(io::ErrorKind),
    /// As NFS can do to a rename.
    SucceedsButReportsFailure,
    /// A step that takes space fails, after half of a write.
    DiskIsFull,
    /// A write stores other bytes, and reports success.
    IsCorrupted,
}

/// Is given the number of the step, from 0.
type Script = Box<dyn Fn(usize) -> Fate + Send + Sync>;

pub struct FaultyDisk {
    script: Script,
    steps: Mutex<Vec<String>>,
}

impl FaultyDisk {
    pub fn new(script: impl Fn(usize) -> Fate + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            script: Box::new(script),
            steps: Mutex::default(),
        })
    }

    pub fn sound() -> Arc<Self> {
        Self::new(|_| Fate::Succeeds)
    }

    /// Each step so far, such as `rename current`.
    pub fn steps(&self) -> Vec<String> {
        self.steps.lock().clone()
    }

    fn step<T>(
        &self,
        verb: &str,
        path: &Path,
        act: impl FnOnce(Fate) -> io::Result<T>,
    ) -> io::Result<T> {
        let name = path.file_name().unwrap_or_default().display();
        let mut steps = self.steps.lock();
        steps.push(format!("{verb} {name}").trim().to_owned());
        match (self.script)(steps.len() - 1) {
            Fate::Fails(kind) => Err(kind.into()),
            fate @ Fate::SucceedsButReportsFailure => {
                act(fate).and(Err(io::Error::other("lost reply")))
            }
            Fate::DiskIsFull if matches!(verb, "create" | "open") && !path.exists() => Err(full()),
            fate => act(fate),
        }
    }
}

fn full() -> io::Error {
    io::ErrorKind::StorageFull.into()
}

impl Disk for FaultyDisk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.step("read", path, |_| RealDisk.read(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        self.step("list", folder, |_| RealDisk.list(folder))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.step("create", path, |_| RealDisk.create_folder(path))
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.step("open", path, |_| RealDisk.open(path))
    }

    fn lock(&self, file: &File, patience: Duration) -> io::Result<()> {
        self.step("lock", Path::new(""), |_| RealDisk.lock(file, patience))
    }

    fn overwrite(&self, file: &File, bytes: &[u8]) -> io::Result<()> {
        self.step("write", Path::new(""), |fate| match fate {
            Fate::DiskIsFull if file.metadata()?.len() == 0 => RealDisk
                .overwrite(file, &bytes[..bytes.len() / 2])
                .and(Err(full())),
            Fate::IsCorrupted => RealDisk.overwrite(file, &vec![b'?'; bytes.len()]),
            _ => RealDisk.overwrite(file, bytes),
        })
    }

    fn sync(&self, _: &File) -> io::Result<()> {
        self.step("sync", Path::new(""), |_| Ok(()))
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.step("sync", path, |_| Ok(()))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step("rename", to, |_| RealDisk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step("remove", path, |_| RealDisk.remove(path))
    }
}
