//! Ed25519 signatures.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use crate::{OpeningKey, SecretKey};

crate::fixed_bytes!(
    /// An Ed25519 public key.
    PublicKey,
    32
);

crate::fixed_bytes!(
    /// An Ed25519 signature.
    Signature,
    64
);

/// The signature is not that key's, or not over those bytes.
#[derive(Debug, thiserror::Error)]
#[error("the signature does not match")]
pub struct BadSignature;

/// An Ed25519 private key.
pub struct SigningKey(Ed25519KeyPair, SecretKey);

impl SigningKey {
    /// The key whose seed is `seed`.
    pub fn from_seed(seed: &SecretKey) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(seed.expose()).expect("any 32 bytes are a seed"), seed.clone())
    }

    /// The key that opens what is sealed to this key's holder. It shares nothing with this one but the seed.
    pub fn opening_key(&self) -> OpeningKey {
        OpeningKey::new(self.1.derive("cloister results", &[]))
    }

    /// The public half.
    pub fn public(&self) -> PublicKey {
        let mut key = [0; 32];
        key.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(key)
    }

    /// Signs `message`, which must say what kind of message it is.
    pub fn sign(&self, message: &[u8]) -> Signature {
        let mut signature = [0; 64];
        signature.copy_from_slice(self.0.sign(message).as_ref());
        Signature(signature)
    }
}

impl PublicKey {
    /// Checks that this key made `signature` over `message`.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), BadSignature> {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).map_err(|_| BadSignature)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signature_holds_only_for_its_key_and_message() {
        let [key, other] = [(); 2].map(|()| SigningKey::from_seed(&SecretKey::generate()));
        let signature = key.sign(b"message");
        assert!(key.public().verify(b"message", &signature.0).is_ok());
        assert!(key.public().verify(b"massage", &signature.0).is_err());
        assert!(other.public().verify(b"message", &signature.0).is_err());
    }
}
