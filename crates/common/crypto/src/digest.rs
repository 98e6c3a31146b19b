//! SHA-256, and the SHA-384 that hardware measures with.

use std::sync::LazyLock;

use aws_lc_rs::digest::{Context, SHA256, SHA384};

crate::fixed_bytes!(
    /// A SHA-256 hash.
    Digest,
    32
);

impl Digest {
    /// The plain hash of `bytes`, as `sha256sum` prints it.
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    /// A hash for the one use that `label` names. Each part is preceded by its length, so that no
    /// two lists of parts give the same input.
    pub fn labelled(label: &str, parts: &[&[u8]]) -> Self {
        // Parts are short, and one call of the library costs more than copying them.
        let mut joined = Vec::with_capacity(192);
        for part in [label.as_bytes()].iter().chain(parts) {
            joined.extend((part.len() as u64).to_be_bytes());
            joined.extend_from_slice(part);
        }
        let digest = Self::of(&joined);
        zeroize::Zeroize::zeroize(&mut joined[..]);
        digest
    }
}

/// The SHA-384 of `parts`, joined.
pub fn sha384(parts: &[&[u8]]) -> [u8; 48] {
    let (mut context, mut digest) = (Context::new(&SHA384), [0; 48]);
    parts.iter().for_each(|part| context.update(part));
    digest.copy_from_slice(context.finish().as_ref());
    digest
}

/// Hashes a stream, and counts it.
#[derive(Clone, Default)]
pub struct Hasher {
    /// Made at the first byte, since many streams have none.
    context: Option<Context>,
    length: u64,
}

impl Hasher {
    /// Takes the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.get_or_insert_with(|| Context::new(&SHA256)).update(bytes);
        self.length += bytes.len() as u64;
    }

    /// How many bytes it has taken.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The hash of all that it took.
    pub fn finish(self) -> Digest {
        static EMPTY: LazyLock<Digest> = LazyLock::new(|| Digest::of(b""));
        let Some(context) = self.context else { return *EMPTY };
        let mut digest = [0; 32];
        digest.copy_from_slice(context.finish().as_ref());
        Digest(digest)
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_matches_the_fips_180_example() {
        let expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Digest::of(b"abc").to_string(), expected);
        assert_eq!(expected.to_uppercase().parse::<Digest>().unwrap(), Digest::of(b"abc"));
    }

    #[test]
    fn moving_a_boundary_changes_a_labelled_digest() {
        assert_ne!(Digest::labelled("a", &[b"bc", b"d"]), Digest::labelled("a", &[b"b", b"cd"]));
        assert_ne!(Digest::labelled("ab", &[b"c"]), Digest::labelled("a", &[b"bc"]));
    }
}
