//! A value with its signer's signature.

use std::marker::PhantomData;

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey, Signature, SigningKey};
use serde::{Deserialize, Serialize};

use crate::{Format, Malformed};

/// An encoded `T` and a signature over those bytes. The value is reached only by [`Signed::verify`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "", deny_unknown_fields)]
pub struct Signed<T> {
    payload: Bytes,
    signer: PublicKey,
    signature: Signature,
    #[serde(skip)]
    value: PhantomData<T>,
}

impl<T: Format> Format for Signed<T> {
    const NAME: &'static str = "signed message";
}

/// Why a signed value was refused.
#[derive(Debug, thiserror::Error)]
pub enum Forged {
    /// The signature is wrong.
    #[error("the signature on the {0} does not match")]
    Signature(&'static str),
    /// The signature is right, but not over this kind of value.
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

/// A value that `signer` did sign. Whether that signer matters is for the caller to judge.
#[non_exhaustive]
pub struct Verified<T> {
    /// Who signed.
    pub signer: PublicKey,
    /// What they signed.
    pub value: T,
}

impl<T: Format> Signed<T> {
    /// Signs `value`.
    pub fn new(value: &T, key: &SigningKey) -> Self {
        let payload = Bytes::from(value.encode());
        Self { signature: key.sign(&payload), signer: key.public(), payload, value: PhantomData }
    }

    /// Checks the signature, then reads the value.
    pub fn verify(&self) -> Result<Verified<T>, Forged> {
        self.signer.verify(&self.payload, &self.signature.0).map_err(|_| Forged::Signature(T::NAME))?;
        Ok(Verified { signer: self.signer, value: T::decode(&self.payload)? })
    }

    /// The hash of the signed bytes.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.payload)
    }
}
