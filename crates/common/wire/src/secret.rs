//! Secrets: their names, how the keeper makes them, and how one app lends one to another.

use cloister_crypto::PublicKey;
use serde::{Deserialize, Serialize};

use crate::manifest::Version;
use crate::{AppId, Format, Label, limits};

/// Checks that `name` can name a secret.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if (1..=limits::SECRET_NAME).contains(&name.len()) && name.chars().all(plain) {
        return Ok(());
    }
    Err(format!("{name:?} cannot name a secret: use up to {} letters, digits, `-`, `_` and `.`", limits::SECRET_NAME))
}

/// A secret as a manifest lists it: `NAME`, `APP/NAME` for another app of its owner, or `OWNER/APP/NAME`.
pub struct Reference<'a> {
    /// The other app, and its owner's first key if that is another.
    pub lender: Option<(Label, Option<PublicKey>)>,
    /// The name that it has there.
    pub name: &'a str,
}

impl<'a> Reference<'a> {
    /// Reads one.
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let mut parts = text.rsplitn(3, '/');
        let name = parts.next().unwrap_or_default();
        let app: Option<Label> = parts.next().map(str::parse).transpose()?;
        let owner =
            parts.next().map(str::parse).transpose().map_err(|cause| format!("{text:?}: its owner: {cause}"))?;
        check_secret_name(name).map(|()| Self { lender: app.map(|app| (app, owner)), name })
    }
}

/// How the keeper makes a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Recipe {
    /// So many random bytes, in hex.
    Random(u32),
    /// An Ed25519 private key, in PEM.
    Ed25519,
    /// A P-256 one.
    P256,
    /// A P-256 private key and then its certificate, in PEM.
    Certificate {
        /// The DNS names and addresses that it is for. The first is also its common name.
        names: Vec<String>,
        /// How long it lasts.
        days: u32,
        /// Whether it can sign others.
        is_authority: bool,
        /// The generated secret that signs it. With none, it signs itself.
        issuer: Option<String>,
    },
}

/// What may be shown of a secret that the keeper made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generated {
    /// How it was made.
    pub recipe: Recipe,
    /// Its public key or its certificate, in PEM.
    pub public: Option<String>,
}

impl Format for Generated {
    const NAME: &'static str = "generated secret";
}

/// Lets one version of another app use a secret. Its owner cannot then deploy one that gives the secret away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// The secret.
    pub secret: String,
    /// That app's name.
    pub app: Label,
    /// Its id.
    pub id: AppId,
    /// The version.
    pub version: Version,
}
