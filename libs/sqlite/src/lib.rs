//! One SQLite connection, opened on first use and used off the runtime's threads.
//!
//! The file is its owner's alone, and several processes may use it. One that turns out to be
//! corrupt is renamed, never deleted, and a new one is begun.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rusqlite::{Connection, ErrorCode};
use tokio::sync::Mutex;

/// A small page cache, and a write-ahead log that stays small beside the database.
pub const PRAGMAS: &str = "PRAGMA cache_size = -256; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 256;
    PRAGMA journal_size_limit = 1048576; PRAGMA temp_store = MEMORY";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {}: {cause}", path.display())]
    Open { path: PathBuf, cause: Box<Self> },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    /// The database is sound, and its user can't make sense of what it holds.
    #[error(transparent)]
    Content(Box<dyn std::error::Error + Send + Sync>),
}

/// Runs on each new connection, to set its pragmas and bring the schema up to date.
pub type Prepare = fn(&mut Connection) -> Result<(), Error>;

pub struct Database(Arc<Mutex<Slot>>);

struct Slot {
    /// `None` for memory.
    path: Option<PathBuf>,
    prepare: Prepare,
    connection: Option<Connection>,
    /// The file that was last opened. Another process may have put a new one at `path`.
    inode: Option<u64>,
}

impl Database {
    pub fn new(path: Option<PathBuf>, prepare: Prepare) -> Self {
        Self(Arc::new(Mutex::new(Slot {
            path,
            prepare,
            connection: None,
            inode: None,
        })))
    }

    /// Whether nothing has needed it yet. An idle sidecar then spends no memory on it.
    pub fn is_dormant(&self) -> bool {
        self.0.try_lock().is_ok_and(|it| it.connection.is_none())
    }

    /// Folds the write-ahead log into the file.
    pub async fn close(&self) {
        self.0.lock().await.connection.take();
    }

    /// If `work` finds the file corrupt, it runs again on a new one.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // Waiting here and not in the pool means that a hung disk holds one thread at most.
        let mut slot = self.0.clone().lock_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let result = slot.connect().and_then(&work);
            match (&result, slot.path.clone()) {
                (Err(error), Some(path)) if error.is_corruption_of(&path) => {
                    slot.set_aside(&path, error)?;
                    slot.connect().and_then(work)
                }
                _ => result,
            }
        });
        task.await.map_err(io::Error::from)?
    }
}

impl Slot {
    fn connect(&mut self) -> Result<&mut Connection, Error> {
        let is_in_place = self.path.as_deref().and_then(inode) == self.inode;
        let connection = match (self.connection.take(), self.path.clone()) {
            (Some(connection), _) if is_in_place => connection,
            (_, None) => self.prepared(Connection::open_in_memory()?)?,
            (_, Some(path)) => self.open(&path).map_err(|cause| Error::Open {
                path,
                cause: cause.into(),
            })?,
        };
        Ok(self.connection.insert(connection))
    }

    fn open(&mut self, path: &Path) -> Result<Connection, Error> {
        let mut folder = DirBuilder::new();
        folder.recursive(true).mode(0o700).create(folder_of(path))?;
        let _turn = lock_folder_of(path);
        // SQLite gives its other files the mode of this one.
        let mut options = File::options();
        match options.write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            created => drop(created),
        }
        self.inode = inode(path);
        self.prepared(Connection::open(path)?)
    }

    fn prepared(&self, mut connection: Connection) -> Result<Connection, Error> {
        (self.prepare)(&mut connection)?;
        Ok(connection)
    }

    fn set_aside(&mut self, path: &Path, cause: &Error) -> io::Result<()> {
        let _turn = lock_folder_of(path);
        if inode(path) == self.inode {
            let millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
            let aside = with_suffix(path, &format!(".corrupt-{millis}"));
            for suffix in ["", "-wal", "-shm"] {
                match fs::rename(with_suffix(path, suffix), with_suffix(&aside, suffix)) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            let aside = aside.display();
            tracing::error!(%cause, %aside, "a corrupt database was set aside, and a new one begun");
        }
        // Only now: SQLite writes nothing on closing a file that has moved.
        self.connection = None;
        Ok(())
    }
}

impl Error {
    /// A file with neither the header nor the name of a database is someone else's, not a corrupt one.
    fn is_corruption_of(&self, path: &Path) -> bool {
        let extension = path.extension().and_then(|it| it.to_str());
        match self {
            Self::Open { cause, .. } => cause.is_corruption_of(path),
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseCorrupt) => true,
                Some(ErrorCode::NotADatabase) => {
                    matches!(extension, Some("sqlite" | "sqlite3" | "db"))
                }
                _ => false,
            },
            Self::Io(_) | Self::Content(_) => false,
        }
    }
}

/// Makes processes take turns at creating and renaming, where the file system can lock a folder.
fn lock_folder_of(path: &Path) -> Option<File> {
    let folder = File::open(folder_of(path)).ok()?;
    folder.lock().ok().map(|()| folder)
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn inode(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|it| it.ino())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
