//! An optimistic transaction: it keeps its writes, and its commit checks that its reads still hold.

use std::collections::BTreeMap;

use bytes::Bytes;
use cloister_wire::limits;
use cloister_wire::state::{Found, Read};

use super::bucket::within;
use crate::{Bucket, StoreError};

/// What a row or a read costs in memory beyond its bytes.
const OVERHEAD: usize = 128;

/// Reads and writes of one bucket that take effect at one moment, or not at all.
pub struct Transaction {
    bucket: Bucket,
    checks: Vec<(Read, Found)>,
    writes: BTreeMap<Bytes, Option<Bytes>>,
    read: usize,
    written: usize,
}

impl Transaction {
    /// One that has done nothing yet.
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, checks: Vec::new(), writes: BTreeMap::new(), read: 0, written: 0 }
    }

    /// The memory that it holds.
    pub fn memory(&self) -> usize {
        self.read + self.written + OVERHEAD * self.writes.len()
    }

    /// The value of `key`, with the transaction's own writes.
    pub async fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.get_row(self.bucket.key(key)?).await
    }

    /// Sets `key`, or with no value deletes it.
    pub fn set(&mut self, key: &[u8], value: Option<Bytes>) -> Result<(), StoreError> {
        let (key, value) = self.bucket.row(key, value)?;
        self.set_row(key, value)
    }

    /// A page of keys, with the transaction's own writes. The commit fails if a key has since come into it.
    pub async fn scan(&mut self, prefix: &[u8], from: &[u8], limit: u32) -> Result<Found, StoreError> {
        let (prefix, mut from) = (self.bucket.key(prefix)?, self.bucket.key(from.max(prefix))?);
        loop {
            let read = Read::Range { prefix: prefix.clone(), from: from.clone(), limit, values: true };
            let Found { entries, next } = self.read(read).await?;
            let is_within = |key: &Bytes| key.starts_with(&prefix) && next.as_ref().is_none_or(|next| key < next);
            let own = self.writes.range(from..).take_while(|(key, _)| is_within(key));
            let mut rows: BTreeMap<_, _> = entries.into_iter().map(|(key, value)| (key, Some(value))).collect();
            rows.extend(own.map(|(key, value)| (key.clone(), value.clone())));
            let mut rows = rows.into_iter().filter_map(|(key, value)| Some((key, value?)));
            let entries: Vec<_> = rows.by_ref().take(limit.clamp(1, limits::SCAN) as usize).collect();
            match rows.next().map(|(key, _)| key).or(next) {
                Some(next) if entries.is_empty() => from = next,
                next => return Ok(self.bucket.shorten(Found { entries, next })),
            }
        }
    }

    /// Tells whether it took effect. It does not if anything that it read has changed.
    pub async fn commit(self) -> Result<bool, StoreError> {
        self.bucket.session.commit(self.bucket.kind, self.checks, self.writes.into_iter().collect()).await
    }

    pub(super) async fn get_row(&mut self, key: Bytes) -> Result<Option<Bytes>, StoreError> {
        match self.writes.get(&key) {
            Some(own) => Ok(own.clone()),
            None => Ok(self.read(Read::Key(key)).await?.entries.pop().map(|(_, value)| value)),
        }
    }

    pub(super) fn set_row(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), StoreError> {
        let size = |value: &Option<Bytes>| key.len() + value.as_ref().map_or(0, Bytes::len);
        let written = self.written + size(&value) - self.writes.get(&key).map_or(0, size);
        within("what the transaction writes", written, limits::WRITES)?;
        self.written = written;
        self.writes.insert(key, value);
        Ok(())
    }

    async fn read(&mut self, read: Read) -> Result<Found, StoreError> {
        let found = self.bucket.session.read(self.bucket.kind, &read).await?;
        let asked = match &read {
            Read::Key(key) => key.len(),
            Read::Range { from, .. } => 3 * from.len(),
        };
        let rows = found.entries.iter().map(|(key, value)| OVERHEAD + key.len() + value.len());
        let bytes = self.read + OVERHEAD + asked + rows.sum::<usize>();
        within("what the transaction reads", bytes, limits::READS)?;
        self.read = bytes;
        self.checks.push((read, found.clone()));
        Ok(found)
    }
}
