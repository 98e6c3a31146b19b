//! The signatures of JSON Web Tokens (RFC 7518 and RFC 8037). There is none with a shared key, and no `none`.

use aws_lc_rs::signature::{self as with, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};

/// A provider's public key.
pub enum Key {
    /// Its modulus and its exponent.
    Rsa(Vec<u8>, Vec<u8>),
    /// The name of its curve, and its point.
    Curve(String, Vec<u8>),
}

impl Key {
    /// Whether it made `signature`, by an algorithm that is one of its kind.
    pub fn accepts(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Rsa(n, e) => {
                let parameters = match algorithm {
                    "RS256" => &with::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &with::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &with::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &with::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &with::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &with::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                RsaPublicKeyComponents { n, e }.verify(parameters, message, signature).is_ok()
            }
            Self::Curve(curve, point) => {
                let algorithm: &dyn VerificationAlgorithm = match (curve.as_str(), algorithm) {
                    ("P-256", "ES256") => &with::ECDSA_P256_SHA256_FIXED,
                    ("P-384", "ES384") => &with::ECDSA_P384_SHA384_FIXED,
                    ("P-521", "ES512") => &with::ECDSA_P521_SHA512_FIXED,
                    ("Ed25519", "EdDSA" | "Ed25519") => &with::ED25519,
                    _ => return false,
                };
                UnparsedPublicKey::new(algorithm, point).verify(message, signature).is_ok()
            }
        }
    }
}
