//! Logs as rows of one SQLite table, synced at each commit.

use std::path::Path;

use cloister_crypto::{Name, Sealed};
use cloister_wire::host::{Halt, Reply};
use cloister_wire::limits;
use rusqlite::{Connection, Result, params};

use super::database::{self, signed};

pub(super) struct Logs(Connection);

impl Logs {
    pub fn open(path: &Path) -> Result<Self, Halt> {
        let tables =
            "CREATE TABLE blocks (log BLOB, position INTEGER, block BLOB NOT NULL, PRIMARY KEY (log, position))";
        database::open(path, tables).map(Self)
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
