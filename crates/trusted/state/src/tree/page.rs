//! A page of a run: packed rows, in order.
//!
//! In a page above the leaves, each row has the first key of a page below. Its value is where that page is:
//! `part (4) ‖ offset (4) ‖ length (4)`, and for a leaf then a Bloom filter of its keys.

use std::cmp::Ordering;
use std::mem::replace;

use bytes::Bytes;
use cloister_wire::state::Span;

use super::Row;

const SPAN: usize = 12;
/// With these, one look in a hundred at a leaf is in vain.
const FILTER_BITS: usize = 10;
const PROBES: u64 = 6;

pub struct Page {
    bytes: Bytes,
    /// How many bytes all its keys start with.
    shared: usize,
    /// For each row, the next bytes of its key and where it starts. So a search touches few rows.
    rows: Vec<(u32, u32)>,
}

fn head(key: &[u8], shared: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| key.get(shared + at).copied().unwrap_or(0)))
}

impl Page {
    pub fn new(bytes: Bytes) -> Self {
        let ends = Row::all(&bytes).next().zip(Row::all(&bytes).last());
        let shared = ends.map_or(0, |(first, last)| first.key.iter().zip(last.key).take_while(|(a, b)| a == b).count());
        let place = |end: &mut u32, row: Row| Some((head(row.key, shared), replace(end, *end + row.size() as u32)));
        Self { rows: Row::all(&bytes).scan(0, place).collect(), shared, bytes }
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + 8 * self.rows.capacity() + 256
    }

    pub fn row(&self, index: usize) -> Option<Row<'_>> {
        Row::unpack(&self.bytes[self.rows.get(index)?.1 as usize..])
    }

    /// How many of its rows have a key that is `early` against `key`: less, or not greater.
    pub fn count(&self, key: &[u8], early: impl Fn(Ordering) -> bool) -> usize {
        let key_at = |start: u32| Row::unpack(&self.bytes[start as usize..]).map_or(&[][..], |row| row.key);
        let (prefix, wanted) = (&key_at(0)[..self.shared], head(key, self.shared));
        if !key.starts_with(prefix) {
            return if key < prefix { 0 } else { self.rows.len() };
        }
        self.rows.partition_point(|(head, start)| early(head.cmp(&wanted).then_with(|| key_at(*start).cmp(key))))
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

#[test]
fn a_search_agrees_with_comparing_whole_keys() {
    // Every text of up to six letters out of two, one of them the zero with which short keys are padded.
    let text = |bits: u32| Vec::from_iter((0..bits.ilog2()).map(|at| (bits >> at & 1) as u8));
    let mut all: Vec<_> = (1..128).map(text).collect();
    all.sort();
    for keys in [0, 1, 2, 5, 40, 127].into_iter().flat_map(|length| (0..=127 - length).map(move |at| at..at + length)) {
        let (keys, mut bytes) = (&all[keys], Vec::new());
        keys.iter().for_each(|key| Row { key, time: 0, value: None }.pack(&mut bytes));
        let page = Page::new(bytes.into());
        for key in &all {
            assert_eq!(page.count(key, Ordering::is_lt), keys.partition_point(|it| it < key));
            assert_eq!(page.count(key, Ordering::is_le), keys.partition_point(|it| it <= key));
        }
    }
}
