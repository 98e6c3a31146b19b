//! What the state engine stores, and what is asked of it. `docs/formats.md` describes its packed rows.

use bytes::Bytes;
use cloister_crypto::{Digest, Name, Sealed, WriterId, fixed_bytes};
use serde::{Deserialize, Serialize};

use crate::limits::{self, size};
use crate::witness::{Era, Head};
use crate::{Format, Label};

fixed_bytes!(
    /// A writer. It draws a new id after any append that fails, so no id has two blocks at one place.
    Stint,
    16
);

/// A block of a log. It names one history: all that came before that block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The era of the witnesses under which it was read or written.
    pub era: u32,
    /// Who wrote the block.
    pub writer: Stint,
    /// The length of the log with that block.
    pub sequence: u64,
}

/// The body of a block: the writes of one group commit.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// The run of the node that wrote it.
    pub node: WriterId,
    /// Its writer.
    pub writer: Stint,
    /// That writer's Lamport time. All later rows of the log have later times.
    pub time: u64,
    /// Packed rows.
    pub rows: Bytes,
    /// In the strong log: a new report.
    pub report: Option<Report>,
    /// In another log: the leader has ended it with this block.
    pub closes: bool,
    /// The era of its writer's witnesses.
    #[serde(default, skip_serializing_if = "Era::is_first")]
    pub era: Era,
    /// In the strong log: the term for which its writer, or one before, may answer reads without asking anyone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_ms: Option<u64>,
}

impl Format for Batch {
    const NAME: &'static str = "batch";
}

/// A sync report: the root of the checkpoints, and how much of each log they cover.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    /// The runs, oldest first.
    pub runs: Vec<Run>,
    /// How much of the strong log they cover.
    pub strong: Cut,
    /// The logs of the other writers.
    pub members: Vec<Member>,
    /// How many of those there have ever been.
    pub joined: u64,
    /// The last sequence of each earlier writer, by which a fork shows after its blocks are trimmed.
    pub history: Vec<(Stint, u64)>,
    /// Whether the state takes no writes, since it is moving to another cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub halted: bool,
}

/// A place between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cut {
    /// The position of the block after it.
    pub next: u64,
    /// The hash of the block before it.
    pub previous: Option<Digest>,
    /// All rows before it are of this time or earlier, and all after it are later.
    pub time: u64,
    /// Whether the block before it ended the log.
    pub closed: bool,
    /// The number of that block's era.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub era: u32,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl From<Cut> for Head {
    fn from(cut: Cut) -> Self {
        Self { era: cut.era, next: cut.next, hash: cut.previous }
    }
}

/// A block that is durable and witnessed. It saves its hearers from asking the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// Its writer, unless it is of the strong log.
    pub member: Option<Stint>,
    /// Its place.
    pub position: u64,
    /// The block.
    pub block: Sealed,
}

/// A writer of eventual buckets, with a log of its own.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// Its number, from 1. The strong log has 0.
    pub number: u64,
    /// Its id.
    pub writer: Stint,
    /// How much of its log the runs cover.
    pub cut: Cut,
}

/// Sorted rows, as a tree of sealed pages that never changes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// Its object. The name is random, and part of each page's seal.
    pub name: Name,
    /// Its top page.
    pub root: Span,
    /// The levels of pages below that one.
    pub depth: u8,
    /// The bytes of its rows.
    pub bytes: u64,
    /// The latest time among them.
    pub time: u64,
}

/// Where a page is in its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    /// The blob.
    pub part: u32,
    /// The page's first byte there.
    pub offset: u32,
    /// Its length.
    pub length: u32,
}

/// The two sets of keys that each bucket has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// Keys as functions name them.
    Values = 1,
    /// An array's name, and the number of a chunk in four bytes, big-endian.
    Arrays = 2,
}

impl Section {
    /// The engine's key: `bucket ‖ section ‖ key`. No bucket's name holds a section's byte.
    pub fn key(self, bucket: &Label, key: &[u8]) -> Bytes {
        [bucket.as_str().as_bytes(), &[self as u8], key].concat().into()
    }

    /// The parts of such a key.
    pub fn split(key: &[u8]) -> Option<(Label, Self, &[u8])> {
        let section = |byte| [Self::Values, Self::Arrays].into_iter().find(|section| *section as u8 == byte);
        let (at, section) = key.iter().enumerate().find_map(|(at, byte)| Some((at, section(*byte)?)))?;
        Some((str::from_utf8(&key[..at]).ok()?.parse().ok()?, section, &key[at + 1..]))
    }
}

/// Numbers in one chunk of an array, each a little-endian `f64`. A chunk of zeros is not stored.
pub const CHUNK: usize = 512;

/// Checks that an owner may store `value` under a key of the engine's.
pub fn check_row(key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
    let (_, section, key) = Section::split(key).ok_or("the key is in no bucket")?;
    let (is_array, length) = (section == Section::Arrays, value.map(<[u8]>::len));
    let key = key.len().checked_sub(if is_array { 4 } else { 0 }).ok_or("the key names no chunk of an array")?;
    for (what, bytes, limit) in [("key", key, limits::KEY), ("value", length.unwrap_or(0), limits::VALUE)] {
        if bytes as u64 > limit {
            return Err(format!("the {what} has {bytes} bytes, and the limit is {}", size(limit)));
        }
    }
    let is_uneven = is_array && length.is_some_and(|length| length != 8 * CHUNK);
    if is_uneven { Err(format!("a chunk of an array has {} bytes", 8 * CHUNK)) } else { Ok(()) }
}

/// What the keys of an app's queue and counters start with. They lie before all keys of buckets.
pub const QUEUE_ROWS: u8 = 0;

/// A question about an app's state.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Read {
    /// One key.
    Key(Bytes),
    /// A page of keys, in order.
    Range {
        /// What they start with.
        prefix: Bytes,
        /// The least that they may be.
        from: Bytes,
        /// How many at most. A page may be shorter, or empty, before the end.
        limit: u32,
        /// Whether their values are wanted.
        values: bool,
    },
}

/// The answer to a [`Read`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Keys and their values.
    pub entries: Vec<(Bytes, Bytes)>,
    /// Where the next page starts, if there is one.
    pub next: Option<Bytes>,
}

impl Format for Found {
    const NAME: &'static str = "found";
}

/// Keys and their new values. A delete is the value `None`.
pub type Writes = Vec<(Bytes, Option<Bytes>)>;

/// What an owner asks of an app's buckets.
#[derive(Serialize, Deserialize)]
pub enum Query {
    /// A read.
    Read(Read),
    /// Writes that take effect together.
    Write(Writes),
    /// Deletes the keys and arrays of a bucket that start with these bytes, and then frees all that is deleted.
    /// The answer has one entry, whose value is their number in eight bytes, big-endian.
    Erase(Label, Bytes),
}

impl Format for Query {
    const NAME: &'static str = "query";
}
