//! Marks: what a client has seen of an app's history. It sends them back, and a node that lacks it refuses.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::state::Position;
use crate::{Format, Label};

/// An app has two histories, and a client keeps the newest mark of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    /// Its versions and secrets.
    Records,
    /// Its buckets.
    State,
}

/// A point in one of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mark {
    /// The app.
    pub app: Label,
    /// The history.
    pub history: History,
    /// The app's counter: at its last change, or for its state at the change that made its key.
    pub change: u64,
    /// The end of each log, the strong one first.
    pub positions: Vec<Position>,
}

impl Format for Mark {
    const NAME: &'static str = "mark";
}

impl Mark {
    /// Bytes of the MAC that follows its encoding. A header holds the two in URL-safe base64.
    pub const TAG: usize = 32;

    /// Greater for a newer mark of the same history.
    pub fn order(&self) -> [u64; 4] {
        let first = self.positions.first().map_or([0; 2], |it| [it.era.into(), it.sequence]);
        let others = self.positions.iter().skip(1).fold(0_u64, |sum, it| sum.saturating_add(it.sequence));
        [self.change, first[0], first[1], others]
    }

    /// Whether it is known, without the node's word, that whoever has this history has that of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |old: &Position| {
            self.positions.iter().any(|it| (it.era, it.writer) == (old.era, old.writer) && it.sequence >= old.sequence)
        };
        self.change >= other.change && other.positions.iter().all(has)
    }

    /// The text of a header.
    pub fn to_header(&self, tag: impl FnOnce(&[u8]) -> [u8; Self::TAG]) -> String {
        let mut bytes = self.encode();
        bytes.extend(tag(&bytes));
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    /// The mark in a header, its encoding, and its MAC, which is not checked yet.
    pub fn from_header(text: &[u8]) -> Option<(Self, Bytes, Bytes)> {
        let mut bytes = Bytes::from(BASE64_URL_SAFE_NO_PAD.decode(text.trim_ascii()).ok()?);
        let tag = bytes.split_off(bytes.len().checked_sub(Self::TAG)?);
        Some((Self::decode(&bytes).ok()?, bytes, tag))
    }
}
