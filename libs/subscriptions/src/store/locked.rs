//! An account under its writers' lock: beginning a refresh, invalidating and cleaning up.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use jiff::Timestamp;

use super::pointer::BadPointer;
use super::{
    EPOCH, Folder, GENERATIONS, POINTER, PROGRESS, Pointer, Progress, Stage, StoreError, failed_to,
};
use crate::pair::Format;

/// What a refresh saw when it began. It may publish only if none of that has been superseded.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub(super) number: u64,
    pub(super) epoch: u64,
    pub(super) source: String,
}

/// The state of an account, read under the lock. Dropping it unlocks.
pub(super) struct Locked<'a> {
    pub folder: &'a Folder,
    epoch_file: File,
    /// `None` if the file is damaged.
    epoch: Option<u64>,
    pointer: Option<Result<Pointer, BadPointer>>,
    pub progress: Option<Progress>,
}

impl Folder {
    /// Begins a refresh, unless the fleet's progress shows that none is due.
    pub fn begin(
        &self,
        source: &str,
        is_due: impl FnOnce(Option<&Progress>) -> bool,
    ) -> Result<Option<Ticket>, StoreError> {
        let locked = self.lock()?;
        if !is_due(locked.progress.as_ref()) {
            return Ok(None);
        }
        let epoch = locked.writable_epoch()?;
        // Before anything is written, so that debris cannot keep a full volume full.
        if !matches!(locked.pointer, Some(Err(_))) {
            locked.tidy(locked.live_pointer());
        }
        let progress = locked.next_progress(source, Stage::Running);
        locked.record(&progress)?;
        Ok(Some(Ticket {
            number: progress.ticket,
            epoch,
            source: source.to_owned(),
        }))
    }

    /// Tells the fleet why a refresh failed, unless a later one has begun.
    pub fn fail(&self, ticket: &Ticket, error: String) -> Result<(), StoreError> {
        let mut locked = self.lock()?;
        match locked.progress.take() {
            Some(mut progress) if progress.ticket == ticket.number => {
                progress.reach(Stage::Failed);
                progress.failures = progress.failures.saturating_add(1);
                progress.error = Some(error);
                locked.record(&progress)
            }
            _ => Ok(()),
        }
    }

    /// Voids the account's version and every refresh that has begun. Returns the new epoch.
    pub fn invalidate(&self, source: &str) -> Result<u64, StoreError> {
        let locked = self.lock()?;
        // No count of invalidations comes near the clock, so that is safe in place of a lost one.
        let lost = || Timestamp::now().as_microsecond().unsigned_abs();
        let in_pointer = locked.parsed_pointer().map_or(0, |pointer| pointer.epoch);
        let last = locked.epoch.unwrap_or_else(lost).max(in_pointer);
        let epoch = last.saturating_add(1);
        // From here on there is no version, whichever of the removals below a crash leaves undone.
        locked.write_epoch(epoch)?;

        let names = [
            POINTER,
            GENERATIONS,
            Format::V2ray.file(),
            Format::Clash.file(),
        ];
        let removals = names.map(|name| locked.remove(&self.path.join(name)));
        locked.note(&Progress {
            failures: 0,
            error: None,
            ..locked.next_progress(source, Stage::Invalidated)
        });
        removals.into_iter().collect::<Result<(), _>>()?;
        locked.sync_folder(&self.path)?;
        Ok(epoch)
    }

    pub(super) fn lock(&self) -> Result<Locked<'_>, StoreError> {
        self.refuse_links()?;
        self.ensure_folder(&self.path)?;
        let path = self.path.join(EPOCH);
        let epoch_file = self.disk.open(&path).map_err(failed_to("open", &path))?;
        let lock = self.disk.lock(&epoch_file, self.patience);
        lock.map_err(failed_to("lock", &path))?;
        // Opening the folder makes an NFS client drop what it has cached of the names in it.
        self.list(&self.path)?;
        let pointer = self.read_replaceable(POINTER)?;
        let locked = Locked {
            folder: self,
            epoch_file,
            epoch: self.epoch()?,
            pointer: pointer.as_deref().map(Pointer::parse),
            progress: self.progress()?,
        };
        // Takes the file's block now, so that invalidation needs no space on a full volume.
        let metadata = locked.epoch_file.metadata();
        if metadata.map_err(failed_to("read", &path))?.len() == 0 {
            // Empty also means 0, whereas a garbled file would void a legacy pair.
            let empty_again = |_: &_| drop(self.disk.overwrite(&locked.epoch_file, b""));
            locked.write_epoch(0).inspect_err(empty_again)?;
        }
        Ok(locked)
    }

    pub(super) fn ensure_folder(&self, path: &Path) -> Result<(), StoreError> {
        match self.disk.create_folder(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => {
                created.map_err(failed_to("create", path))?;
                let parent = path.parent().expect("it is below the root");
                let synced = self.disk.sync_folder(parent);
                synced.map_err(failed_to("sync", parent))
            }
        }
    }

    pub(super) fn list(&self, path: &Path) -> Result<Vec<String>, StoreError> {
        match self.disk.list(path) {
            Err(error) if super::disk::is_absent(&error) => Ok(Vec::new()),
            names => {
                let names = names.map_err(failed_to("list", path))?.into_iter();
                Ok(names.filter_map(|name| name.into_string().ok()).collect())
            }
        }
    }
}

impl Locked<'_> {
    /// The epoch to publish in, if this release may publish here at all.
    pub fn writable_epoch(&self) -> Result<u64, StoreError> {
        let path = &self.folder.path;
        if let Some(Err(BadPointer::Newer(_))) = self.pointer {
            return Err(StoreError::NewerFormat(path.join(POINTER)));
        }
        self.epoch
            .ok_or_else(|| StoreError::DamagedEpoch(path.join(EPOCH)))
    }

    pub fn parsed_pointer(&self) -> Option<&Pointer> {
        self.pointer.as_ref()?.as_ref().ok()
    }

    /// The pointer, unless it is void.
    pub fn live_pointer(&self) -> Option<&Pointer> {
        let epoch = self.epoch?;
        self.parsed_pointer().filter(|it| it.epoch >= epoch)
    }

    /// Removes the generations that `pointer` does not name. What stays is removed next time.
    pub fn tidy(&self, pointer: Option<&Pointer>) {
        let folder = self.folder;
        let sweep = || {
            let kept = || pointer.into_iter().flat_map(Pointer::generations);
            for name in folder.list(&folder.path.join(GENERATIONS))? {
                if !kept().any(|generation| generation.name == name) {
                    self.remove(&folder.generation_path(&name))?;
                }
            }
            if pointer.is_some() || self.epoch != Some(0) {
                for format in Format::BOTH {
                    self.remove(&folder.path.join(format.file()))?;
                }
            }
            Ok::<_, StoreError>(())
        };
        if let Err(error) = sweep() {
            tracing::warn!(%error, "old subscription files remain");
        }
    }

    fn next_progress(&self, source: &str, stage: Stage) -> Progress {
        let mut progress = self.progress.clone().unwrap_or_default();
        let in_pointer = self.parsed_pointer().map_or(0, |pointer| pointer.ticket);
        progress.ticket = progress.ticket.max(in_pointer).saturating_add(1);
        source.clone_into(&mut progress.source);
        progress.reach(stage);
        progress
    }

    fn record(&self, progress: &Progress) -> Result<(), StoreError> {
        let path = self.folder.path.join(PROGRESS);
        let draft = path.with_extension("draft");
        self.write(&draft, progress.to_text().as_bytes())
            .and_then(|()| self.rename(&draft, &path))
            .inspect_err(|_| self.abandon(&draft))
    }

    /// Records the end of work that stands whether or not the fleet hears of it.
    pub fn note(&self, progress: &Progress) {
        if let Err(error) = self.record(progress) {
            tracing::warn!(%error, "the fleet may refresh a subscription early");
        }
    }

    fn write_epoch(&self, epoch: u64) -> Result<(), StoreError> {
        let path = self.folder.path.join(EPOCH);
        self.fill(&self.epoch_file, &path, format!("{epoch}\n").as_bytes())
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        let file = self.folder.disk.open(path);
        self.fill(&file.map_err(failed_to("create", path))?, path, bytes)
    }

    /// Writes, syncs and reads back.
    fn fill(&self, file: &File, path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
        let disk = &self.folder.disk;
        disk.overwrite(file, bytes)
            .map_err(failed_to("write", path))?;
        disk.sync(file).map_err(failed_to("sync", path))?;
        if self.folder.read(path)?.as_deref() != Some(bytes) {
            let cause = std::io::Error::other("it reads back differently");
            return Err(failed_to("write", path)(cause));
        }
        Ok(())
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<(), StoreError> {
        let renamed = self.folder.disk.rename(from, to);
        renamed.map_err(failed_to("replace", to))
    }

    pub fn sync_folder(&self, path: &Path) -> Result<(), StoreError> {
        let synced = self.folder.disk.sync_folder(path);
        synced.map_err(failed_to("sync", path))
    }

    fn remove(&self, path: &Path) -> Result<(), StoreError> {
        let removed = self.folder.disk.remove(path);
        removed.map_err(failed_to("remove", path))
    }

    /// Rolls back after an error, which stays the one that is reported.
    pub fn abandon(&self, path: &Path) {
        if let Err(error) = self.remove(path) {
            tracing::warn!(%error, "the next refresh will clean up");
        }
    }
}
