//! Rows in memory: PSL's memtable.

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Entry, Row};

/// What a row costs in memory beyond its packed length.
const OVERHEAD: usize = 128;

/// A short key lies in the tree's own nodes, so that a comparison seldom waits for memory.
pub type Key = SmallVec<[u8; 32]>;

#[derive(Clone, Default)]
pub struct Table {
    entries: BTreeMap<Key, Entry>,
    /// The packed length of its rows.
    pub bytes: usize,
    /// No row is later.
    pub time: u64,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.bytes + OVERHEAD * self.entries.len()
    }

    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn from(&self, key: &[u8]) -> btree_map::Range<'_, Key, Entry> {
        self.entries.range::<[u8], _>((Bound::Included(key), Bound::Unbounded))
    }

    pub fn merge(&mut self, key: Key, entry: Entry) {
        self.time = self.time.max(entry.time);
        let size = entry.row(&key).size();
        match self.entries.entry(key) {
            btree_map::Entry::Vacant(vacant) => drop(vacant.insert(entry)),
            btree_map::Entry::Occupied(mut old) if entry.row(&[]).beats(old.get().row(&[])) => {
                self.bytes -= old.insert(entry).row(old.key()).size();
            }
            btree_map::Entry::Occupied(_) => return,
        }
        self.bytes += size;
    }

    pub fn absorb(&mut self, other: Self) {
        other.entries.into_iter().for_each(|(key, entry)| self.merge(key, entry));
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.entries.retain(|_, entry| keep(entry));
        self.bytes = self.entries.iter().map(|(key, entry)| entry.row(key).size()).sum();
    }

    pub fn pack(&self) -> Bytes {
        let mut packed = Vec::with_capacity(self.bytes);
        self.entries.iter().for_each(|(key, entry)| entry.row(key).pack(&mut packed));
        packed.into()
    }

    /// The rows of a block of the log with the number `log`. They are copied, so that none keeps the block alive.
    pub fn unpack(packed: &[u8], log: u64) -> Self {
        let mut table = Self::default();
        for Row { key, time, value } in Row::all(packed) {
            table.merge(Key::from_slice(key), Entry { time, log, value: value.map(Bytes::copy_from_slice) });
        }
        table
    }
}
