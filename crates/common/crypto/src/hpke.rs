//! Sealing to a public key: HPKE (RFC 9180) in base mode, with X25519, HKDF-SHA-256 and AES-256-GCM.
//!
//! A sealed value is `version (1) ‖ encapsulated key (32) ‖ ciphertext ‖ tag (16)`.

use aws_lc_rs::agreement::{PrivateKey, X25519};
use bytes::Bytes;
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};

use crate::{Digest, Sealed, SecretKey, Unauthentic};

const VERSION: u8 = 1;

crate::fixed_bytes!(
    /// An X25519 public key.
    Recipient,
    32
);

impl Recipient {
    /// Encrypts `bytes` for the use that `info` names. A few values are no key, and give `None`.
    pub fn seal(&self, info: Digest, bytes: &[u8]) -> Option<Sealed> {
        let (key, ciphertext) = SUITE.seal(&info.0, &[VERSION], bytes, &HpkePublicKey(self.0.into())).ok()?;
        Some(Sealed([&[VERSION][..], &key.0, &ciphertext].concat().into()))
    }
}

/// An X25519 private key.
pub struct OpeningKey(SecretKey);

impl OpeningKey {
    /// The key with those bytes, which must have no other use.
    pub fn new(key: SecretKey) -> Self {
        Self(key)
    }

    /// The public half.
    pub fn recipient(&self) -> Recipient {
        let private = PrivateKey::from_private_key(&X25519, self.0.expose()).expect("any 32 bytes are a key");
        let mut key = [0; 32];
        key.copy_from_slice(private.compute_public_key().expect("each key has a public half").as_ref());
        Recipient(key)
    }

    /// Decrypts a value. Anyone could have sealed it.
    pub fn open(&self, info: Digest, sealed: &Sealed) -> Result<Bytes, Unauthentic> {
        let Some(([VERSION, key @ ..], ciphertext)) = sealed.as_bytes().split_first_chunk::<33>() else {
            return Err(Unauthentic);
        };
        let (key, private) = (EncapsulatedSecret(key.into()), self.0.expose().to_vec().into());
        SUITE.open(&key, &info.0, &[VERSION], ciphertext, &private).map(Bytes::from).map_err(|_| Unauthentic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_opens_only_whole_and_for_its_key_and_use() {
        let ([key, other], info) = ([(); 2].map(|()| OpeningKey::new(SecretKey::generate())), Digest::of(b"use"));
        let sealed = key.recipient().seal(info, b"secret").unwrap();
        assert_eq!(key.open(info, &sealed).unwrap(), &b"secret"[..]);
        assert!(other.open(info, &sealed).is_err() && key.open(Digest::of(b"other"), &sealed).is_err());
        for at in 0..sealed.as_bytes().len() {
            let mut flipped = sealed.as_bytes().to_vec();
            flipped[at] ^= 1;
            assert!(key.open(info, &Sealed::from_store(flipped)).is_err(), "byte {at}");
            assert!(key.open(info, &Sealed(sealed.0.slice(..at))).is_err(), "length {at}");
        }
        assert!(Recipient([0; 32]).seal(info, b"secret").is_none());
    }
}
