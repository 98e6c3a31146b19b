//! HMAC-SHA-256.

use aws_lc_rs::hmac;

use crate::SecretKey;

/// Authenticates what a node hands out and later gets back.
pub struct Mac(hmac::Key);

impl Mac {
    /// `key` must have no other use.
    pub fn new(key: &SecretKey) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key.expose()))
    }

    /// The tag of `message`.
    pub fn tag(&self, message: &[u8]) -> [u8; 32] {
        let mut tag = [0; 32];
        tag.copy_from_slice(hmac::sign(&self.0, message).as_ref());
        tag
    }

    /// Whether `tag` is that of `message`, in constant time.
    pub fn accepts(&self, message: &[u8], tag: &[u8]) -> bool {
        hmac::verify(&self.0, message, tag).is_ok()
    }
}
