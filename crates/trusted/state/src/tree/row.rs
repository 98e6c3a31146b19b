//! One write, as blocks and pages pack it, and the rule by which two writes to one key merge.

use bytes::Bytes;
use cloister_crypto::Digest;

/// `key's length (2) ‖ time (8) ‖ value's length (4)`, big-endian. The key and the value follow.
const HEADER: usize = 14;
const DELETED: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub key: &'a [u8],
    /// Its Lamport time.
    pub time: u64,
    /// A delete is the value `None`.
    pub value: Option<&'a [u8]>,
}

/// A row's value, as a table holds it.
#[derive(Clone)]
pub struct Entry {
    pub time: u64,
    /// The number of the log that it came from.
    pub log: u64,
    pub value: Option<Bytes>,
}

impl Entry {
    pub fn row<'a>(&'a self, key: &'a [u8]) -> Row<'a> {
        Row { key, time: self.time, value: self.value.as_deref() }
    }
}

impl<'a> Row<'a> {
    /// The later write wins. A tie goes by hash, and not by writer, so that the network cannot choose.
    pub fn beats(self, other: Row) -> bool {
        let by_hash = || self.value.map(Digest::of).cmp(&other.value.map(Digest::of));
        self.time.cmp(&other.time).then_with(by_hash).is_gt()
    }

    /// Its packed length.
    pub fn size(self) -> usize {
        HEADER + self.key.len() + self.value.map_or(0, <[u8]>::len)
    }

    pub fn pack(self, to: &mut Vec<u8>) {
        to.extend_from_slice(&(self.key.len() as u16).to_be_bytes());
        to.extend_from_slice(&self.time.to_be_bytes());
        to.extend_from_slice(&self.value.map_or(DELETED, |value| value.len() as u32).to_be_bytes());
        to.extend_from_slice(self.key);
        to.extend_from_slice(self.value.unwrap_or_default());
    }

    /// The row that `bytes` start with.
    pub fn unpack(bytes: &'a [u8]) -> Option<Self> {
        let (&[a, b, ref time @ .., c, d, e, f], rest) = bytes.split_first_chunk::<HEADER>()?;
        let (key, rest) = rest.split_at_checked(u16::from_be_bytes([a, b]).into())?;
        let value = match u32::from_be_bytes([c, d, e, f]) {
            DELETED => None,
            length => Some(rest.get(..length as usize)?),
        };
        Some(Self { key, time: u64::from_be_bytes(*time), value })
    }

    /// The rows of what a node has sealed.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::unpack(bytes).inspect(|row| bytes = &bytes[row.size()..]))
    }
}
