//! A page of a run: packed rows, in order.
//!
//! In a page above the leaves, each row has the first key of a page below. Its value is where that page is:
//! `part (4) ‖ offset (4) ‖ length (4)`, and for a leaf then a Bloom filter of its keys.

use bytes::Bytes;
use cloister_wire::state::Span;

use super::Row;

const SPAN: usize = 12;
/// With these, one look in a hundred at a leaf is in vain.
const FILTER_BITS: usize = 10;
const PROBES: u64 = 6;

pub struct Page {
    bytes: Bytes,
    starts: Vec<u32>,
}

impl Page {
    pub fn new(bytes: Bytes) -> Self {
        let starts = Row::all(&bytes).scan(0, |end, row| Some(std::mem::replace(end, *end + row.size() as u32)));
        Self { starts: starts.collect(), bytes }
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + 4 * self.starts.capacity() + 256
    }

    pub fn row(&self, index: usize) -> Option<Row<'_>> {
        Row::unpack(&self.bytes[*self.starts.get(index)? as usize..])
    }

    /// How many of its rows come before the first whose key is not `early`.
    pub fn count(&self, early: impl Fn(&[u8]) -> bool) -> usize {
        self.starts.partition_point(|start| Row::unpack(&self.bytes[*start as usize..]).is_some_and(|it| early(it.key)))
    }

    /// Where a row of an upper page points, and the filter of the page there.
    pub fn child(&self, index: usize) -> Option<(Span, &[u8])> {
        let (span, filter) = self.row(index)?.value?.split_first_chunk::<SPAN>()?;
        let [part, offset, length] = [0, 1, 2].map(|at| u32::from_be_bytes(span.as_chunks().0[at]));
        Some((Span { part, offset, length }, filter))
    }
}

/// The value of a row that points at the page at `span`, whose keys have these hashes.
pub fn pointer(span: Span, hashes: &[u64]) -> Vec<u8> {
    let mut value = [span.part, span.offset, span.length].map(u32::to_be_bytes).concat();
    let length = (hashes.len() * FILTER_BITS).div_ceil(8);
    value.resize(SPAN + length, 0);
    hashes.iter().flat_map(|hash| bits(*hash, length)).for_each(|bit| value[SPAN + bit / 8] |= 1 << (bit % 8));
    value
}

pub fn may_hold(filter: &[u8], key: &[u8]) -> bool {
    filter.is_empty() || bits(hash(key), filter.len()).all(|bit| filter[bit / 8] & 1 << (bit % 8) != 0)
}

/// FNV-1a, and then one round of mixing. It is part of the format.
pub fn hash(key: &[u8]) -> u64 {
    let hash = key
        .iter()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
    (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn bits(hash: u64, bytes: usize) -> impl Iterator<Item = usize> {
    let word = move |probe: u64| u64::from((hash >> 32).wrapping_add(probe.wrapping_mul(hash)) as u32);
    (0..PROBES).map(move |probe| ((word(probe) * 8 * bytes as u64) >> 32) as usize)
}

#[test]
fn a_filter_holds_all_its_keys_and_few_others() {
    let key = |number: u32| format!("user{number:010}").into_bytes();
    let hashes: Vec<_> = (0..120).map(|number| hash(&key(2 * number))).collect();
    let filter = &pointer(Span { part: 0, offset: 0, length: 0 }, &hashes)[SPAN..];
    assert!((0..120).all(|number| may_hold(filter, &key(2 * number))));
    assert!((0..10_000).filter(|number| may_hold(filter, &key(2 * number + 1))).count() < 200);
}
