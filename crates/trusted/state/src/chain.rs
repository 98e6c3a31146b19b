//! The rules of a hash-chained log, free of I/O.

use bytes::Bytes;
use cloister_crypto::{Digest, Name, Purpose, Ring, Sealed, Unauthentic, Writer};
use cloister_wire::stored::Block;
use cloister_wire::{Format, Malformed};

/// Why a block does not belong where the host put it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Broken {
    #[error(transparent)]
    Seal(#[from] Unauthentic),
    #[error(transparent)]
    Shape(#[from] Malformed),
    #[error("it belongs to another history than the block before it")]
    Fork,
}

/// A place between two blocks of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tip {
    /// The position of the block after it.
    pub next: u64,
    /// The hash of the block before it, unless the reader started here.
    pub previous: Option<Digest>,
    /// The floor that the block before it states.
    pub floor: u64,
}

impl Tip {
    pub const ORIGIN: Self = Self { next: 0, previous: Some(Digest([0; 32])), floor: 0 };

    /// Before the block at `position`, whatever came earlier.
    pub fn before(position: u64) -> Self {
        Self { next: position, previous: None, floor: 0 }
    }

    fn after(self, block: &Sealed, floor: u64) -> Self {
        Self { next: self.next.saturating_add(1), previous: Some(Digest::of(block.as_bytes())), floor }
    }
}

/// One log's key and name.
#[derive(Clone)]
pub(crate) struct Chain {
    pub key: Ring,
    pub name: Name,
}

impl Chain {
    pub fn new(key: Ring) -> Self {
        Self { name: key.name("cloister log", &[]), key }
    }

    /// Seals `body` as the block at `tip`, and gives the tip after it.
    pub fn extend(&self, writer: &Writer, tip: Tip, floor: u64, body: Bytes) -> (Sealed, Tip) {
        let previous = tip.previous.expect("a writer has read the block before its own");
        let block = Block { previous, floor, body }.encode();
        let sealed = writer.seal(&self.key.sealing(), Purpose::Block, &self.place(tip), &[&block]);
        let tip = tip.after(&sealed, floor);
        (sealed, tip)
    }

    /// Checks that `sealed` is the block at `tip`, and gives its body and the tip after it.
    pub fn accept(&self, tip: Tip, sealed: Sealed) -> Result<(Bytes, Tip), Broken> {
        let after = tip.after(&sealed, 0);
        let block = Block::decode(&self.key.open(Purpose::Block, &self.place(tip), sealed)?)?;
        if tip.previous.is_some_and(|previous| previous != block.previous) {
            return Err(Broken::Fork);
        }
        Ok((block.body, Tip { floor: block.floor, ..after }))
    }

    fn place(&self, tip: Tip) -> Vec<u8> {
        [&self.name.0[..], &tip.next.to_be_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_is_accepted_only_in_its_own_log_place_and_history() {
        let writer = Writer::generate();
        let chain = Chain { key: cloister_crypto::SecretKey::generate().into(), name: Name([1; 32]) };
        let (first, after_first) = chain.extend(&writer, Tip::ORIGIN, 0, "a".into());
        let (second, after_second) = chain.extend(&writer, after_first, 1, "b".into());
        let (_, after_rival) = chain.extend(&writer, Tip::ORIGIN, 0, "z".into());

        assert_eq!(chain.accept(Tip::ORIGIN, first.clone()).unwrap(), ("a".into(), after_first));
        assert_eq!(chain.accept(after_first, second.clone()).unwrap(), ("b".into(), after_second));
        assert_eq!(chain.accept(Tip::before(1), second.clone()).unwrap().1, after_second);

        assert!(matches!(chain.accept(Tip::ORIGIN, second.clone()), Err(Broken::Seal(_))), "skipped");
        assert!(matches!(chain.accept(after_first, first.clone()), Err(Broken::Seal(_))), "replayed");
        assert!(matches!(chain.accept(after_rival, second), Err(Broken::Fork)), "spliced");
        let other = Chain { name: Name([2; 32]), ..chain };
        assert!(matches!(other.accept(Tip::ORIGIN, first), Err(Broken::Seal(_))), "moved");
    }
}
