//! An optimistic transaction: it keeps its writes, and its commit checks that its reads still hold.

use bytes::Bytes;
use cloister_wire::state::{Found, Read};

use super::overlay::Overlay;
use crate::{Bucket, StoreError};

/// Reads and writes of one bucket that take effect at one moment, or not at all.
pub struct Transaction {
    bucket: Bucket,
    overlay: Overlay,
}

impl Transaction {
    /// One that has done nothing yet.
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, overlay: Overlay::default() }
    }

    /// The memory that it holds.
    pub fn memory(&self) -> usize {
        self.overlay.memory()
    }

    /// The value of `key`, with the transaction's own writes.
    pub async fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.get_row(self.bucket.key(key)?).await
    }

    /// Sets `key`, or with no value deletes it.
    pub fn set(&mut self, key: &[u8], value: Option<Bytes>) -> Result<(), StoreError> {
        self.overlay.write([self.bucket.row(key, value)?])
    }

    /// A page of keys, with the transaction's own writes. The commit fails if a key has since come into it.
    pub async fn scan(&mut self, prefix: &[u8], from: &[u8], limit: u32) -> Result<Found, StoreError> {
        let (prefix, mut from) = (self.bucket.key(prefix)?, self.bucket.key(from)?);
        loop {
            match self.read(Read::Range { prefix: prefix.clone(), from, limit, values: true }).await? {
                Found { entries, next: Some(next) } if entries.is_empty() => from = next,
                found => return Ok(self.bucket.shorten(found)),
            }
        }
    }

    /// Tells whether it took effect. It does not if anything that it read has changed.
    pub async fn commit(self) -> Result<bool, StoreError> {
        let (checks, writes) = self.overlay.into_commit();
        self.bucket.session.commit(self.bucket.kind, checks, writes).await
    }

    pub(super) async fn get_row(&mut self, key: Bytes) -> Result<Option<Bytes>, StoreError> {
        Ok(self.read(Read::Key(key)).await?.entries.pop().map(|(_, value)| value))
    }

    pub(super) fn set_row(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), StoreError> {
        self.overlay.write([(key, value)])
    }

    async fn read(&mut self, read: Read) -> Result<Found, StoreError> {
        match self.overlay.answer(&read) {
            Some(found) => Ok(found),
            None => self.overlay.learn(&read, self.bucket.session.read(self.bucket.kind, &read).await?),
        }
    }
}
