//! Writes that are kept back, and the reads that have to hold for them to take effect.

use std::collections::BTreeMap;

use bytes::Bytes;
use cloister_wire::limits;
use cloister_wire::state::{Found, Read, Writes};
use hashlink::LinkedHashMap;

use super::bucket::within;
use crate::StoreError;

/// What a row or a read costs in memory beyond its bytes.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Overlay {
    reads: LinkedHashMap<Read, Found>,
    writes: BTreeMap<Bytes, Option<Bytes>>,
    read: usize,
    written: usize,
}

impl Overlay {
    pub fn memory(&self) -> usize {
        self.read + self.written + OVERHEAD * self.writes.len()
    }

    /// What `read` gives with these writes, unless what lies beneath has to be read first.
    pub fn answer(&self, read: &Read) -> Option<Found> {
        let (prefix, from, limit, values) = match read {
            Read::Key(key) => {
                let Some(own) = self.writes.get(key) else { return self.reads.get(read).cloned() };
                return Some(Found { entries: own.iter().map(|it| (key.clone(), it.clone())).collect(), next: None });
            }
            Read::Range { prefix, from, limit, values } => (prefix, from.max(prefix), limit, *values),
        };
        let Found { entries, next } = self.reads.get(read)?;
        let is_within = |key: &Bytes| key.starts_with(prefix) && next.as_ref().is_none_or(|next| key < next);
        let own = self.writes.range::<Bytes, _>(from..).take_while(|(key, _)| is_within(key));
        let mut rows: BTreeMap<_, _> = entries.iter().map(|(key, value)| (key, Some(value))).collect();
        rows.extend(own.map(|(key, value)| (key, value.as_ref())));
        let shown = |value: &Bytes| if values { value.clone() } else { Bytes::new() };
        let mut rows = rows.into_iter().filter_map(|(key, value)| Some((key.clone(), shown(value?))));
        let entries = rows.by_ref().take((*limit).clamp(1, limits::SCAN) as usize).collect();
        Some(Found { entries, next: rows.next().map(|(key, _)| key).or(next.clone()) })
    }

    /// Takes what lies beneath, and gives the answer. Of two findings the first stays, so that reads repeat.
    pub fn learn(&mut self, read: &Read, found: Found) -> Result<Found, StoreError> {
        if !self.reads.contains_key(read) {
            let asked = match read {
                Read::Key(key) => key.len(),
                Read::Range { from, .. } => 3 * from.len(),
            };
            let rows = found.entries.iter().map(|(key, value)| OVERHEAD + key.len() + value.len());
            let bytes = self.read + OVERHEAD + asked + rows.sum::<usize>();
            within("what the transaction reads", bytes, limits::READS)?;
            self.read = bytes;
            self.reads.insert(read.clone(), found);
        }
        Ok(self.answer(read).unwrap_or_default())
    }

    /// Takes all of `writes`, or none.
    pub fn write(&mut self, writes: impl IntoIterator<Item = (Bytes, Option<Bytes>)>) -> Result<(), StoreError> {
        let (writes, mut written) = (BTreeMap::from_iter(writes), self.written);
        for (key, value) in &writes {
            let size = |value: &Option<Bytes>| key.len() + value.as_ref().map_or(0, Bytes::len);
            written = written + size(value) - self.writes.get(key).map_or(0, size);
        }
        within("what the transaction writes", written, limits::WRITES)?;
        self.written = written;
        self.writes.extend(writes);
        Ok(())
    }

    pub fn into_commit(self) -> (Vec<(Read, Found)>, Writes) {
        (self.reads.into_iter().collect(), self.writes.into_iter().collect())
    }
}
