//! The messages of queues, as rows of SQLite tables.

use std::path::Path;

use cloister_crypto::{Name, Sealed};
use cloister_wire::host::{Delivery, Halt};
use cloister_wire::limits;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::database::{self, signed};

const TABLES: &str = "
    CREATE TABLE messages (ticket INTEGER PRIMARY KEY AUTOINCREMENT, queue BLOB NOT NULL, submission INTEGER NOT NULL, bytes INTEGER NOT NULL);
    CREATE TABLE parts (ticket INTEGER, part INTEGER, blob BLOB NOT NULL, PRIMARY KEY (ticket, part))";

pub(super) struct Queues {
    database: Connection,
    /// The submissions that it holds, and their bytes.
    inbox: (u64, u64),
}

impl Queues {
    /// Gives each message's queue and ticket too.
    pub fn open(path: &Path) -> Result<(Self, Vec<(Name, u64)>), Halt> {
        let database = database::open(path, TABLES)?;
        let read = || {
            let totals = "SELECT count(*), coalesce(sum(bytes), 0) FROM messages WHERE submission";
            let mut all = database.prepare("SELECT queue, ticket FROM messages")?;
            let all = all.query_map([], |row| Ok((Name(row.get(0)?), row.get(1)?)))?.collect::<Result<_>>()?;
            Ok((database.query_row(totals, [], |row| row.try_into())?, all))
        };
        let (inbox, all) = read().map_err(|cause| database::halt(path, cause))?;
        Ok((Self { database, inbox }, all))
    }

    /// Gives its ticket, unless it is a submission and there are too many.
    pub fn push(&mut self, queue: Name, is_submission: bool, bytes: &[u8]) -> Result<Option<u64>> {
        let inbox = if is_submission { (self.inbox.0 + 1, self.inbox.1 + bytes.len() as u64) } else { self.inbox };
        if is_submission && (inbox.0 > limits::INBOX as u64 || inbox.1 > limits::INBOX_BYTES) {
            return Ok(None);
        }
        let transaction = self.database.transaction()?;
        let ticket = transaction.prepare_cached("INSERT INTO messages VALUES (NULL, ?, ?, ?)")?.insert(params![
            queue.0,
            is_submission,
            bytes.len()
        ])?;
        for (part, blob) in bytes.chunks(limits::BLOB).enumerate() {
            transaction.prepare_cached("INSERT INTO parts VALUES (?, ?, ?)")?.execute(params![ticket, part, blob])?;
        }
        transaction.commit()?;
        self.inbox = inbox;
        Ok(Some(ticket as u64))
    }

    pub fn delivery(&self, ticket: u64) -> Result<Option<Delivery>> {
        let first = self.part(ticket, 0)?.unwrap_or_else(|| Sealed::from_store(Vec::new()));
        let mut select =
            self.database.prepare_cached("SELECT queue, submission, bytes FROM messages WHERE ticket = ?")?;
        let delivery = select.query_row([signed(ticket)], |row| {
            let parts = row.get::<_, usize>(2)?.div_ceil(limits::BLOB) as u32;
            Ok(Delivery { queue: Name(row.get(0)?), ticket, is_submission: row.get(1)?, parts, first })
        });
        delivery.optional()
    }

    pub fn part(&self, ticket: u64, part: u32) -> Result<Option<Sealed>> {
        let mut select = self.database.prepare_cached("SELECT blob FROM parts WHERE ticket = ? AND part = ?")?;
        select
            .query_row(params![signed(ticket), part], |row| row.get::<_, Vec<u8>>(0).map(Sealed::from_store))
            .optional()
    }

    pub fn remove(&mut self, ticket: u64) -> Result<()> {
        let (transaction, ticket) = (self.database.transaction()?, [signed(ticket)]);
        let delete = "DELETE FROM messages WHERE ticket = ? RETURNING submission, bytes";
        let gone: Option<(bool, u64)> =
            transaction.prepare_cached(delete)?.query_row(ticket, |row| row.try_into()).optional()?;
        transaction.prepare_cached("DELETE FROM parts WHERE ticket = ?")?.execute(ticket)?;
        transaction.commit()?;
        if let Some((true, bytes)) = gone {
            self.inbox = (self.inbox.0.saturating_sub(1), self.inbox.1.saturating_sub(bytes));
        }
        Ok(())
    }
}
