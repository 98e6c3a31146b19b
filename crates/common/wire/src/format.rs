//! The frame around every binary format: a version byte, then the CBOR array `[name, body]`.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// No format nests this deep.
const MAX_DEPTH: usize = 16;

/// Bytes that are not the expected format. It never quotes them, since they may be a user's.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Malformed {
    /// Written by a later release, or damaged.
    #[error("the {format} has format version {found}, which this release cannot read")]
    Version {
        /// The format's name.
        format: &'static str,
        /// The version that the bytes claim.
        found: u8,
    },
    /// Damaged, cut short, or something else altogether.
    #[error("not a well-formed {0}")]
    Shape(&'static str),
}

/// A value that is stored, sent, hashed or signed.
///
/// The encoding holds the format's name, so a hash or signature of one kind of value never passes
/// for another's.
pub trait Format: Serialize + DeserializeOwned {
    /// What errors call it, and what its encoding starts with.
    const NAME: &'static str;
    /// The first byte of its encoding.
    const VERSION: u8 = 1;

    /// The value's one encoding.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(768);
        bytes.push(Self::VERSION);
        ciborium::into_writer(&(Self::NAME, self), &mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    /// Reads a value that fills `bytes`.
    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (&version, mut rest) = bytes.split_first().ok_or(Malformed::Shape(Self::NAME))?;
        if version != Self::VERSION {
            return Err(Malformed::Version { format: Self::NAME, found: version });
        }
        match ciborium::de::from_reader_with_recursion_limit::<(String, Self), _>(&mut rest, MAX_DEPTH) {
            Ok((name, value)) if name == Self::NAME && rest.is_empty() => Ok(value),
            _ => Err(Malformed::Shape(Self::NAME)),
        }
    }

    /// Reads a value, and refuses every encoding of it but [`Format::encode`]'s.
    fn decode_canonical(bytes: &[u8]) -> Result<Self, Malformed> {
        let value = Self::decode(bytes)?;
        if value.encode() == bytes { Ok(value) } else { Err(Malformed::Shape(Self::NAME)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Apple(u32);
    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Pear(u32);

    impl Format for Apple {
        const NAME: &'static str = "apple";
    }
    impl Format for Pear {
        const NAME: &'static str = "pear";
    }

    #[test]
    fn other_formats_later_versions_and_extra_bytes_are_refused() {
        let bytes = Apple(7).encode();
        assert_eq!(Apple::decode(&bytes), Ok(Apple(7)));
        assert_eq!(Pear::decode(&bytes), Err(Malformed::Shape("pear")));
        assert_eq!(Apple::decode(&[&bytes[..], &[0]].concat()), Err(Malformed::Shape("apple")));
        let later = [&[2], &bytes[1..]].concat();
        assert_eq!(Apple::decode(&later), Err(Malformed::Version { format: "apple", found: 2 }));
    }

    #[test]
    fn padded_number_is_not_canonical() {
        let mut bytes = Apple(7).encode();
        assert!(Apple::decode_canonical(&bytes).is_ok());
        bytes.insert(bytes.len() - 1, 0x18);
        assert_eq!(Apple::decode(&bytes), Ok(Apple(7)));
        assert!(Apple::decode_canonical(&bytes).is_err());
    }
}
