//! Those whom an app with `access = "keys"` admits.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey};
use serde::{Deserialize, Serialize};

use crate::Format;

/// What every token starts with.
pub const TOKEN_PREFIX: &str = "cloister_";
/// The name by which a function knows its owner. No caller can have it.
pub const OWNER: &str = "owner";

/// One caller, or all subjects of one authority or provider.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    /// How it proves itself.
    pub credential: Credential,
    /// The limit for each of its subjects.
    pub rate: Option<Rate>,
    /// Subjects that are refused all the same.
    pub revoked: BTreeSet<String>,
}

impl Format for Caller {
    const NAME: &'static str = "caller";
}

/// A kind of proof.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Credential {
    /// A bearer token with this SHA-256.
    Token(Digest),
    /// A user's own key.
    Key(PublicKey),
    /// The client certificate with this SHA-256.
    Certificate(Digest),
    /// A client certificate from one of these authorities, which are in DER.
    Authority(Vec<Bytes>),
    /// A JSON Web Token.
    Provider(Provider),
    /// None any more. A sealed app keeps the name, so that nobody else can be given it.
    Spent,
}

impl Credential {
    /// The bytes by which it is found, if it is one caller's alone.
    pub fn fingerprint(&self) -> Option<[u8; 32]> {
        match self {
            Self::Token(digest) | Self::Certificate(digest) => Some(digest.0),
            Self::Key(key) => Some(key.0),
            _ => None,
        }
    }

    /// Whether it stands for many.
    pub fn has_subjects(&self) -> bool {
        matches!(self, Self::Authority(_) | Self::Provider(_))
    }

    /// Whether it comes in the TLS handshake.
    pub fn is_certificate(&self) -> bool {
        matches!(self, Self::Certificate(_) | Self::Authority(_))
    }
}

impl std::fmt::Display for Credential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Token(digest) => write!(f, "the token with the SHA-256 {digest}"),
            Self::Key(key) => write!(f, "the key {key}"),
            Self::Certificate(digest) => write!(f, "the certificate with the SHA-256 {digest}"),
            Self::Authority(roots) => write!(f, "certificates under {}", fingerprints(roots)),
            Self::Provider(Provider { issuer, audience, keys, roots }) => {
                write!(f, "tokens of {issuer} for {audience:?}")?;
                keys.iter().try_for_each(|keys| write!(f, ", by the key set {}", Digest::of(keys.as_bytes())))?;
                if roots.is_empty() { Ok(()) } else { write!(f, ", reached under {}", fingerprints(roots)) }
            }
            Self::Spent => f.write_str("revoked"),
        }
    }
}

fn fingerprints(certificates: &[Bytes]) -> String {
    crate::rules::listed(certificates.iter().map(|der| Digest::of(der)))
}

/// An OpenID provider.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// Its URL, as its tokens state it.
    pub issuer: String,
    /// What they have to be for.
    pub audience: String,
    /// Its keys, as a JWK set. With none, the node asks it for them.
    pub keys: Option<String>,
    /// Certificates in DER that replace the built-in roots for that.
    pub roots: Vec<Bytes>,
}

/// So many calls in so many seconds, all of which may come at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// The calls.
    pub calls: std::num::NonZeroU32,
    /// The seconds.
    pub seconds: u32,
}

impl Rate {
    const UNITS: [(&str, u32); 4] = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400)];

    /// Its whole period.
    pub fn period(self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

impl std::str::FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (calls, unit) = text.split_once('/')?;
            let unit = Some(unit.trim().to_lowercase()).filter(|unit| !unit.is_empty())?;
            let (_, seconds) = Self::UNITS.into_iter().find(|(name, _)| name.starts_with(&unit))?;
            Some(Self { calls: calls.trim().parse().ok()?, seconds })
        };
        read().ok_or("write it as 100/s, 100/min, 100/h or 100/day")
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match Self::UNITS.into_iter().find(|(_, seconds)| *seconds == self.seconds) {
            Some((unit, _)) => write!(f, "{} calls per {unit}", self.calls),
            None => write!(f, "{} calls in {} s", self.calls, self.seconds),
        }
    }
}
