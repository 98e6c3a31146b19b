//! Public values of a fixed length: hex for people, byte strings in CBOR.

/// Text that is not the hex of a value of the right length.
#[derive(Debug, thiserror::Error)]
#[error("expected {0} hexadecimal digits")]
pub struct BadHex(usize);

/// Declares a public value of a fixed length, with its text and serde forms.
#[macro_export]
macro_rules! fixed_bytes {
    ($(#[$doc:meta])* $name:ident, $len:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&$crate::support::to_hex(&self.0))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::BadHex;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::support::from_hex(text).map(Self)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                $crate::support::serialize(&self.0, to)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::support::deserialize(from).map(Self)
            }
        }
    };
}

#[doc(hidden)]
pub mod support {
    use serde::de::{Error, Visitor};
    use serde::{Deserializer, Serializer};

    pub fn to_hex(bytes: &[u8]) -> String {
        hex::encode(bytes)
    }

    pub fn from_hex<const N: usize>(text: &str) -> Result<[u8; N], super::BadHex> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text.trim(), &mut bytes).map_err(|_| super::BadHex(2 * N))?;
        Ok(bytes)
    }

    pub fn from_any_hex(text: &str) -> Option<Vec<u8>> {
        hex::decode(text.trim()).ok()
    }

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.serialize_str(&to_hex(bytes)) } else { to.serialize_bytes(bytes) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, const N: usize>(from: D) -> Result<[u8; N], D::Error> {
        struct Fixed<const N: usize>;

        impl<const N: usize> Visitor<'_> for Fixed<N> {
            type Value = [u8; N];

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{N} bytes")
            }

            fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<[u8; N], E> {
                bytes.try_into().map_err(|_| E::invalid_length(bytes.len(), &self))
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<[u8; N], E> {
                from_hex(text).map_err(E::custom)
            }
        }

        if from.is_human_readable() { from.deserialize_str(Fixed) } else { from.deserialize_bytes(Fixed) }
    }
}
