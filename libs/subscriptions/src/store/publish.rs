//! Making fetched content the current version.

use std::path::Path;

use jiff::Timestamp;

use super::generation::{hashes, next_name};
use super::locked::Locked;
use super::{
    Content, Folder, GENERATIONS, Generation, POINTER, Pointer, Progress, Stage, StoreError,
    Ticket, failed_to,
};
use crate::pair::Format;

const DRAFT: &str = "current.draft";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub generation: String,
    /// False if the content was unchanged, and only its headers were updated.
    pub is_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Discarded {
    #[error("the account was invalidated meanwhile")]
    Invalidated,
    #[error("the account's URL or filter changed meanwhile")]
    SourceChanged,
    #[error("a later refresh finished first")]
    Overtaken,
}

impl Folder {
    /// Keeps `keep` generations. A new one is named `wanted`, if that keeps the names in order.
    /// `is_configured` is asked under the lock whether this pod still has the ticket's source.
    pub fn publish(
        &self,
        ticket: &Ticket,
        content: &Content,
        keep: usize,
        wanted: Option<&str>,
        is_configured: impl FnOnce() -> bool,
    ) -> Result<Result<Published, Discarded>, StoreError> {
        let hashes = hashes(&content.files);
        let locked = self.lock()?;
        let live = locked.live_pointer();
        let latest = locked.progress.as_ref();
        if locked.writable_epoch()? != ticket.epoch {
            return Ok(Err(Discarded::Invalidated));
        }
        if !is_configured() || latest.is_some_and(|latest| latest.source != ticket.source) {
            return Ok(Err(Discarded::SourceChanged));
        }
        if live.is_some_and(|pointer| pointer.ticket > ticket.number) {
            return Ok(Err(Discarded::Overtaken));
        }

        let mut kept: Vec<_> = live
            .iter()
            .flat_map(|it| it.generations())
            .cloned()
            .collect();
        let is_new = !kept
            .first()
            .is_some_and(|current| current.hashes == hashes && self.verified(current).is_ok());
        let current = if is_new {
            let name = locked.new_name(wanted)?;
            Generation { name, hashes }
        } else {
            kept.remove(0)
        };
        kept.truncate(keep.saturating_sub(1));
        let pointer = Pointer {
            current,
            earlier: kept,
            epoch: ticket.epoch,
            ticket: ticket.number,
            headers: content.headers.clone(),
        };
        locked.commit(&pointer, is_new.then_some(content))?;

        // Until the rename is durable, a power cut could bring back the pointer to the old files.
        match locked.sync_folder(&self.path) {
            Ok(()) => locked.tidy(Some(&pointer)),
            Err(error) => tracing::warn!(%error, "a published subscription may not be durable"),
        }
        let generation = pointer.current.name;
        locked.note(&succeeded(latest, ticket, &generation));
        Ok(Ok(Published { generation, is_new }))
    }
}

impl Locked<'_> {
    fn new_name(&self, wanted: Option<&str>) -> Result<String, StoreError> {
        let mut used = self.folder.list(&self.folder.path.join(GENERATIONS))?;
        used.extend(self.parsed_pointer().map(|it| it.current.name.clone()));
        used.extend(self.progress.as_ref().map(|it| it.generation.clone()));
        let used = used.iter().map(String::as_str);
        Ok(next_name(used, wanted, Timestamp::now()))
    }

    /// Writes the `new` generation, if there is one, and then the pointer; or leaves neither.
    fn commit(&self, pointer: &Pointer, new: Option<&Content>) -> Result<(), StoreError> {
        let folder = self.folder.generation_path(&pointer.current.name);
        // Drafted inside the generation: if the lock was lost and another writer has removed the
        // folder, the rename fails and no pointer leads to nothing.
        let draft = folder.join(DRAFT);
        let roll_back = || self.abandon(if new.is_some() { &folder } else { &draft });
        let text = pointer.to_text();
        new.map_or(Ok(()), |content| self.write_generation(&folder, content))
            .and_then(|()| self.write(&draft, text.as_bytes()))
            .inspect_err(|_| roll_back())?;

        let path = self.folder.path.join(POINTER);
        let Err(error) = self.rename(&draft, &path) else {
            return Ok(());
        };
        // NFS can report that a rename failed after it succeeded. If there is no telling, the
        // files stay for the next writer to keep or remove.
        if self.folder.read_replaceable(POINTER)?.as_deref() == Some(text.as_bytes()) {
            return Ok(());
        }
        roll_back();
        Err(error)
    }

    fn write_generation(&self, folder: &Path, content: &Content) -> Result<(), StoreError> {
        let generations = self.folder.path.join(GENERATIONS);
        self.folder.ensure_folder(&generations)?;
        let created = self.folder.disk.create_folder(folder);
        created.map_err(failed_to("create", folder))?;
        for format in Format::BOTH {
            self.write(&folder.join(format.file()), &content.files[format])?;
        }
        self.sync_folder(folder)?;
        self.sync_folder(&generations)
    }
}

fn succeeded(latest: Option<&Progress>, ticket: &Ticket, generation: &str) -> Progress {
    let mut progress = latest.cloned().unwrap_or_default();
    if progress.ticket <= ticket.number {
        progress.ticket = ticket.number;
        progress.source.clone_from(&ticket.source);
        progress.reach(Stage::Succeeded);
    }
    Progress {
        refreshed: Some(Timestamp::now()),
        failures: 0,
        error: None,
        generation: generation.to_owned(),
        ..progress
    }
}
