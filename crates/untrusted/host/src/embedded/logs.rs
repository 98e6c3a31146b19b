//! Logs as rows of one SQLite table, synced at each commit.

use std::path::Path;

use cloister_crypto::{Name, Sealed};
use cloister_wire::host::{Fault, Halt, Reply};
use cloister_wire::limits;
use rusqlite::{Connection, ErrorCode, Result, params};

const VERSION: u32 = 1;

pub(super) struct Logs(Connection);

impl Logs {
    pub fn open(path: &Path) -> Result<Self, Halt> {
        let opened = Connection::open(path).and_then(|database| {
            database.execute_batch(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
            )?;
            let version: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
            if version == 0 {
                database.execute_batch(&format!(
                    "BEGIN;
                     CREATE TABLE blocks (log BLOB, position INTEGER, block BLOB NOT NULL, PRIMARY KEY (log, position));
                     PRAGMA user_version = {VERSION};
                     COMMIT"
                ))?;
            }
            Ok((database, version))
        });
        let path = path.display();
        match opened {
            Ok((database, 0 | VERSION)) => Ok(Self(database)),
            Ok((_, later)) => {
                Err(Halt::Misconfigured(format!("{path} has format version {later}, which this release cannot read")))
            }
            Err(cause) if classify(&cause) == Fault::Damaged => {
                Err(Halt::Untrusted(format!("{path} is damaged: {cause}")))
            }
            Err(cause) => Err(Halt::Failed(format!("cannot open {path}: {cause}"))),
        }
    }

    /// Returns whether `position` was the log's end.
    pub fn append(&self, log: Name, position: u64, block: &Sealed) -> Result<bool> {
        if position != self.end(log)? {
            return Ok(false);
        }
        self.0.prepare_cached("INSERT INTO blocks VALUES (?, ?, ?)")?.execute(params![
            log.0,
            position,
            block.as_bytes()
        ])?;
        Ok(true)
    }

    pub fn read(&self, log: Name, from: u64) -> Result<Reply> {
        let mut select = self
            .0
            .prepare_cached("SELECT position, block FROM blocks WHERE log = ? AND position >= ? ORDER BY position")?;
        let mut rows = select.query(params![log.0, signed(from)])?;
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while bytes < limits::READ_PAGE
            && let Some(row) = rows.next()?
            && row.get::<_, u64>(0)? == from + blocks.len() as u64
        {
            let block: Vec<u8> = row.get(1)?;
            bytes += block.len();
            blocks.push(Sealed::from_store(block));
        }
        Ok(Reply::Blocks { blocks, end: self.end(log)? })
    }

    pub fn trim(&self, log: Name, before: u64) -> Result<()> {
        self.0
            .prepare_cached("DELETE FROM blocks WHERE log = ? AND position < ?")?
            .execute(params![log.0, signed(before)])
            .map(drop)
    }

    fn end(&self, log: Name) -> Result<u64> {
        self.0
            .prepare_cached("SELECT coalesce(max(position) + 1, 0) FROM blocks WHERE log = ?")?
            .query_row([log.0], |row| row.get(0))
    }
}

fn signed(position: u64) -> i64 {
    position.try_into().unwrap_or(i64::MAX)
}

/// The statements are fixed, so whatever is not the machine's fault is the file's.
fn classify(cause: &rusqlite::Error) -> Fault {
    use ErrorCode::*;
    match cause.sqlite_error_code() {
        Some(DiskFull) => Fault::Full,
        Some(SystemIoFailure | CannotOpen | PermissionDenied | ReadOnly | OutOfMemory | DatabaseBusy) => {
            Fault::Unavailable
        }
        _ => Fault::Damaged,
    }
}

pub(super) fn fault(cause: rusqlite::Error) -> Fault {
    eprintln!("warning: the store of logs failed: {cause}");
    classify(&cause)
}
