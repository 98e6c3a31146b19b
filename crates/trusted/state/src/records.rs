//! An ordered map that is kept as a log of writes, and held in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use cloister_wire::stored::Writes;

use crate::log::Log;
use crate::vault::StoreError;

/// Records with one writer at a time.
pub struct Records {
    log: Log,
    values: BTreeMap<Bytes, Bytes>,
    /// The Lamport time of the newest write.
    time: u64,
    changed: Vec<Bytes>,
}

impl Records {
    /// The records of `log`, none of which has been read yet.
    pub fn new(log: Log) -> Self {
        Self { log, values: BTreeMap::new(), time: 0, changed: Vec::new() }
    }

    /// Applies every block that the host has and this node has not read.
    pub async fn catch_up(&mut self) -> Result<(), StoreError> {
        loop {
            let page = self.log.advance::<Writes>().await?;
            if page.is_empty() {
                return Ok(());
            }
            page.into_iter().for_each(|writes| self.apply(writes));
        }
    }

    /// Whether any block has been read or written.
    pub fn has_history(&self) -> bool {
        self.log.span().end > 0
    }

    /// Makes `entries` durable, all or none. After an error, [`Records::catch_up`] tells which.
    pub async fn write(&mut self, entries: Vec<(Bytes, Option<Bytes>)>) -> Result<(), StoreError> {
        let writes = Writes { time: self.time + 1, entries };
        self.log.append(&writes, 0).await?;
        self.apply(writes);
        Ok(())
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Option<&Bytes> {
        self.values.get(key)
    }

    /// The records whose keys start with `prefix`, in order.
    pub fn scan(&self, prefix: Bytes) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        self.values.range(prefix.clone()..).take_while(move |(key, _)| key.starts_with(&prefix))
    }

    /// The keys that were written since the last time that this was asked.
    pub fn take_changed(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.changed)
    }

    fn apply(&mut self, writes: Writes) {
        self.time = self.time.max(writes.time);
        for (key, value) in writes.entries {
            self.changed.push(key.clone());
            match value {
                Some(value) => self.values.insert(key, value),
                None => self.values.remove(&key),
            };
        }
    }
}
