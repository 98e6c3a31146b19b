//! Sealing: AES-256-GCM under a subkey for each writer and purpose.
//!
//! A sealed value is `version (1) ‖ writer id (32) ‖ counter (8) ‖ ciphertext ‖ tag (16)`.

use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::{hkdf, hmac};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroize;

use crate::{Digest, random, support};

const VERSION: u8 = 1;
const HEADER: usize = 1 + 32 + 8;
/// A subkey seals at most 2^16 values, which keeps it far below GCM's limit on data.
const VALUES_PER_SUBKEY_BITS: u32 = 16;

crate::fixed_bytes!(
    /// Drawn at random by a node at each start.
    WriterId,
    32
);

crate::fixed_bytes!(
    /// What the host knows a blob or a log by: a keyed hash, so that it cannot confirm a guess.
    Name,
    32
);

/// What a value is sealed for. A value sealed for one purpose never opens for another.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// A cluster's own keys, under the platform's sealing key.
    Identity = 1,
    /// A block of a log.
    Block = 2,
    /// What an owner uploaded: a component or a folder.
    Artifact = 3,
    /// What the node's compiler made of a component.
    MachineCode = 4,
    /// A page of a checkpoint.
    Page = 5,
    /// A message between two workers.
    Message = 6,
    /// An order to run one step of a queued call.
    Envelope = 7,
    /// The input, a step's answer or the result of a queued call.
    Parcel = 8,
    /// What brings an app back, under its recovery key.
    Capsule = 9,
    /// A key, under another.
    Key = 10,
}

/// The value was not sealed under this key, for this purpose and place.
#[derive(Debug, thiserror::Error)]
#[error("it was altered, cut short or swapped for another")]
pub struct Unauthentic;

/// A 256-bit secret, wiped when dropped.
#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self(random())
    }

    /// The key with these bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The key's bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// An independent key for the use that `label` and `context` name (HKDF-SHA-256).
    pub fn derive(&self, label: &str, context: &[&[u8]]) -> SecretKey {
        self.expand(Digest::labelled(label, context))
    }

    pub(crate) fn expand(&self, info: Digest) -> SecretKey {
        let mut key = Self([0; 32]);
        hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, &self.0)
            .expand(&[&info.0], hkdf::HKDF_SHA256)
            .and_then(|output| output.fill(&mut key.0))
            .expect("one block is within HKDF's limit");
        key
    }

    /// The name under which the host keeps what `label` and `context` describe.
    pub fn name(&self, label: &str, context: &[&[u8]]) -> Name {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.derive("cloister names", &[]).0);
        let mut name = [0; 32];
        name.copy_from_slice(hmac::sign(&key, &Digest::labelled(label, context).0).as_ref());
        Name(name)
    }

    /// Authenticates and decrypts a value that was sealed for `purpose` and `place`.
    pub fn open(&self, purpose: Purpose, place: &[u8], sealed: Sealed) -> Result<Bytes, Unauthentic> {
        let mut buffer = Vec::from(sealed.0);
        let (header, body) = buffer.split_at_mut_checked(HEADER).ok_or(Unauthentic)?;
        let (&[VERSION], rest) = header.split_first_chunk().ok_or(Unauthentic)? else {
            return Err(Unauthentic);
        };
        let (writer, counter) = rest.split_first_chunk().ok_or(Unauthentic)?;
        let counter = u64::from_be_bytes(counter.try_into().map_err(|_| Unauthentic)?);
        let (key, nonce) = self.cipher(purpose, WriterId(*writer), counter);
        let length = key.open_in_place(nonce, Aad::from(place), body).map_err(|_| Unauthentic)?.len();
        Ok(Bytes::from(buffer).slice(HEADER..HEADER + length))
    }

    fn cipher(&self, purpose: Purpose, writer: WriterId, counter: u64) -> (LessSafeKey, Nonce) {
        let generation = (counter >> VALUES_PER_SUBKEY_BITS).to_be_bytes();
        let subkey = self.derive("cloister seal", &[&[VERSION, purpose as u8], &writer.0, &generation]);
        let key = UnboundKey::new(&AES_256_GCM, &subkey.0).expect("the subkey has 256 bits");
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&counter.to_be_bytes());
        (LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce))
    }
}

impl Drop for SecretKey {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl Serialize for SecretKey {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        support::serialize(&self.0, to)
    }
}

impl<'de> Deserialize<'de> for SecretKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        support::deserialize(from).map(Self)
    }
}

/// Ciphertext: the only payload that the host interface accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed(pub(crate) Bytes);

impl Sealed {
    /// What a host read from its store. A node never calls this: it gets a `Sealed` by sealing.
    pub fn from_store(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    /// Several values, one after another.
    pub fn join(values: &[Sealed]) -> Self {
        Self(values.iter().map(Self::as_bytes).collect::<Vec<_>>().concat().into())
    }

    /// One of those, if this is long enough to hold it.
    pub fn slice(&self, offset: usize, length: usize) -> Option<Self> {
        self.0.get(offset..)?.get(..length).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Seals everything that one run of a node writes.
///
/// A restarted node is a new writer, so the counter never repeats under one subkey, even after the
/// host has rolled the disk back.
pub struct Writer {
    id: WriterId,
    counter: AtomicU64,
}

impl Writer {
    /// A writer with a new random id.
    pub fn generate() -> Self {
        Self { id: WriterId(random()), counter: AtomicU64::new(0) }
    }

    /// This writer's id.
    pub fn id(&self) -> WriterId {
        self.id
    }

    /// Encrypts `parts`, joined, so that they open only for `purpose` and `place`.
    pub fn seal(&self, key: &SecretKey, purpose: Purpose, place: &[u8], parts: &[&[u8]]) -> Sealed {
        let counter = self.counter.fetch_add(1, Ordering::Relaxed);
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut buffer = Vec::with_capacity(HEADER + length + AES_256_GCM.tag_len());
        buffer.push(VERSION);
        buffer.extend(self.id.0);
        buffer.extend(counter.to_be_bytes());
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        let (key, nonce) = key.cipher(purpose, self.id, counter);
        let tag = key
            .seal_in_place_separate_tag(nonce, Aad::from(place), &mut buffer[HEADER..])
            .expect("no value nears GCM's limit of 64 GiB");
        buffer.extend(tag.as_ref());
        Sealed(buffer.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_opens_only_for_its_key_purpose_and_place() {
        let key = SecretKey::generate();
        let sealed = Writer::generate().seal(&key, Purpose::Block, b"here", &[b"sec", b"ret"]);
        assert_eq!(key.open(Purpose::Block, b"here", sealed.clone()).unwrap(), &b"secret"[..]);
        assert!(key.open(Purpose::Block, b"there", sealed.clone()).is_err());
        assert!(key.open(Purpose::MachineCode, b"here", sealed.clone()).is_err());
        assert!(SecretKey::generate().open(Purpose::Block, b"here", sealed).is_err());
    }

    #[test]
    fn each_flipped_byte_and_each_truncation_is_refused() {
        let key = SecretKey::generate();
        let sealed = Writer::generate().seal(&key, Purpose::Block, b"", &[b"secret"]);
        for at in 0..sealed.as_bytes().len() {
            let mut flipped = sealed.as_bytes().to_vec();
            flipped[at] ^= 1;
            assert!(key.open(Purpose::Block, b"", Sealed::from_store(flipped)).is_err(), "byte {at}");
            assert!(key.open(Purpose::Block, b"", Sealed(sealed.0.slice(..at))).is_err(), "length {at}");
        }
    }

    #[test]
    fn keystream_never_repeats_within_or_between_writers() {
        let key = SecretKey::generate();
        let (first, restarted) = (Writer::generate(), Writer::generate());
        let streams: std::collections::HashSet<_> = [&first, &first, &restarted, &restarted]
            .map(|writer| writer.seal(&key, Purpose::Block, b"", &[&[0; 16]]).0.slice(HEADER..HEADER + 16))
            .into();
        assert_eq!(streams.len(), 4);
    }
}
