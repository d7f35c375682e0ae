//! What the disk's database holds: entries as Redis would have them, and a purge log for each scope.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cachecar_core::{Entry, Key};
use cachecar_sqlite::{Error, PRAGMAS};
use rusqlite::TransactionBehavior::Immediate;
use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use crate::Absence;
use crate::envelope::Envelope;
use crate::local::Local;
use crate::purges::{Log, Purge, clock};

const VERSION: i64 = 1;

/// The columns beside a value only say when to delete it. What is served rests on the value alone,
/// which may be sealed.
const SCHEMA: &str = "
    CREATE TABLE entries (
        name TEXT PRIMARY KEY,
        scope TEXT NOT NULL,
        model TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        expires INTEGER NOT NULL, -- milliseconds since 1970
        value BLOB NOT NULL
    );
    CREATE INDEX entries_by_expiry ON entries (expires);
    CREATE INDEX entries_by_epoch ON entries (scope, epoch, model);
    CREATE TABLE purges (
        scope TEXT PRIMARY KEY,
        swept INTEGER NOT NULL, -- the last stamp whose entries have been deleted
        log BLOB NOT NULL
    );";

/// The most rows that one step of a sweep deletes, so that requests get their turn.
const CHUNK: usize = 500;

pub struct File {
    envelope: Envelope,
    local: Arc<Local>,
    max_size: usize,
}

pub fn prepare(connection: &mut Connection) -> Result<(), Error> {
    // Together these leave nothing of a deleted entry in the file.
    connection.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = FAST")?;
    connection.execute_batch(PRAGMAS)?;
    let creating = connection.transaction_with_behavior(Immediate)?;
    match creating.query_row("PRAGMA user_version", [], |row| row.get(0))? {
        0 => creating.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {VERSION}"))?,
        VERSION => {}
        other => {
            let cause = format!("it has version {other}, and this release reads {VERSION}");
            return Err(Error::Content(cause.into()));
        }
    }
    Ok(creating.commit()?)
}

impl File {
    pub fn new(envelope: Envelope, local: Arc<Local>, max_size: usize) -> Self {
        Self {
            envelope,
            local,
            max_size,
        }
    }

    pub fn get(
        &self,
        connection: &mut Connection,
        keys: &[Key],
    ) -> Result<Vec<Result<Entry, Absence>>> {
        self.sync(connection)?;
        let reading = connection.transaction()?;
        let mut select = reading.prepare_cached("SELECT value FROM entries WHERE name = ?")?;
        let read = keys.iter().map(|key| {
            let name = self.envelope.entry_name(key);
            let value = select.query_row([&name], |row| row.get(0)).optional()?;
            Ok((self.envelope).read(key, &name, value.unwrap_or_default()))
        });
        read.collect()
    }

    pub fn put(
        &self,
        connection: &mut Connection,
        entries: &[Arc<Entry>],
        grace: Duration,
    ) -> Result<()> {
        // An entry with no log beside it would be deleted.
        self.sync(connection)?;
        let writing = connection.transaction_with_behavior(Immediate)?;
        for entry in entries {
            let name = self.envelope.entry_name(&entry.key);
            let value = self.envelope.close(&name, entry);
            if value.len() > self.max_size / 2 {
                writing.execute("DELETE FROM entries WHERE name = ?", [&name])?;
                continue;
            }
            let life = millis(entry.ttl.saturating_add(grace));
            let expires = since_1970(entry.stored_at).saturating_add(life);
            let (model, epoch) = (self.model_id(&entry.model), entry.purge_epoch as i64);
            writing
                .prepare_cached("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?)")?
                .execute(params![
                    name,
                    self.envelope.stem(),
                    model,
                    epoch,
                    expires,
                    value
                ])?;
        }
        self.make_room(&writing)?;
        writing.commit()
    }

    /// Makes the file's purge log and this pod's the same.
    pub fn sync(&self, connection: &mut Connection) -> Result<()> {
        let stored = self.stored_log(connection)?;
        if stored.is_some_and(|it| it.starts_with(self.local.log().head())) {
            return Ok(());
        }
        let scope = self.envelope.stem();
        let writing = connection.transaction_with_behavior(Immediate)?;
        match self.stored_log(&writing)?.and_then(|it| Log::decode(&it)) {
            Some(stored) => self.local.update(|mine| mine.merge(&stored, clock())),
            // Nobody can know what was purged.
            None => drop(writing.execute("DELETE FROM entries WHERE scope = ?", [scope])?),
        }
        writing.execute(
            "INSERT INTO purges VALUES (?, 0, ?) ON CONFLICT DO UPDATE SET log = excluded.log",
            params![scope, self.local.log().encode()],
        )?;
        writing.commit()
    }

    /// Deletes some of what has expired or was purged. Returns whether there may be more.
    pub fn sweep(&self, connection: &mut Connection) -> Result<bool> {
        let (scope, log) = (self.envelope.stem(), self.local.log());
        let select = "SELECT swept FROM purges WHERE scope = ?";
        let swept: i64 =
            (connection.prepare_cached(select)?).query_row([scope], |row| row.get(0))?;
        for (stamp, what) in log.since(swept as u64) {
            let (column, value) = match what {
                Purge::Key(key) => ("name", self.envelope.entry_name(key)),
                Purge::Model(model) => ("model", self.model_id(model)),
                Purge::All => ("scope", scope.to_owned()),
            };
            let voided = format!("scope = ? AND epoch < ? AND {column} = ?");
            if delete_some(connection, &voided, params![scope, stamp as i64, value])? {
                return Ok(true);
            }
            let mark = "UPDATE purges SET swept = ? WHERE scope = ?";
            connection.execute(mark, params![stamp as i64, scope])?;
            // This takes the entries out of the write-ahead log too, and outlasts a power cut.
            connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        delete_some(connection, "expires < ?", [since_1970(SystemTime::now())])
    }

    fn stored_log(&self, connection: &Connection) -> Result<Option<Vec<u8>>> {
        let mut select = connection.prepare_cached("SELECT log FROM purges WHERE scope = ?")?;
        let log = select.query_row([self.envelope.stem()], |row| row.get(0));
        log.optional()
    }

    /// Drops the entries that are nearest to their end until the file fits.
    fn make_room(&self, connection: &Connection) -> Result<()> {
        let mut used = connection.prepare_cached(
            "SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
        )?;
        let mut evict = connection.prepare_cached(
            "DELETE FROM entries WHERE rowid = (SELECT rowid FROM entries ORDER BY expires LIMIT 1)",
        )?;
        while used.query_row([], |row| row.get::<_, i64>(0))? as usize > self.max_size {
            if evict.execute([])? == 0 {
                break;
            }
        }
        Ok(())
    }

    fn model_id(&self, model: &str) -> String {
        format!("{:.16}", self.envelope.id_of(model).to_string())
    }
}

/// Looks before it deletes, so that an idle gateway takes no lock. Returns whether there may be more.
fn delete_some(
    connection: &Connection,
    condition: &str,
    values: impl Params + Copy,
) -> Result<bool> {
    let rows = format!("SELECT rowid FROM entries WHERE {condition} LIMIT {CHUNK}");
    let delete = format!("DELETE FROM entries WHERE rowid IN ({rows})");
    let is_due = connection.prepare_cached(&rows)?.exists(values)?;
    Ok(is_due && connection.execute(&delete, values)? == CHUNK)
}

fn since_1970(time: SystemTime) -> i64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
