//! How an app passes to another cluster: from a live one, or from what a lost one has stored.

use bytes::Bytes;
use cloister_crypto::{Digest, Name, PublicKey, Recipient, Sealed, SecretKey, SigningKey};
use serde::{Deserialize, Serialize};

use crate::attestation::{Binding, Statement};
use crate::audit::Lineage;
use crate::state::{Position, Writes};
use crate::stored::AppRecord;
use crate::{AppId, Format, Label, Signed};

/// Where an app stands that does not simply live on its cluster.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Passage {
    /// Its calls wait while the last of its state is copied. After a crash, it stays.
    Leaving,
    /// It has left for good, with this [`crate::attestation::Subject::Departure`], which the other may not have heard.
    Left { departure: Signed<Statement>, is_heard: bool },
    /// It is being copied here, on this connection. Only a departure that names the connection lets it serve.
    ///
    /// Until it is whole, the sender serves it. So if it once `left` this cluster, that still says where it is.
    Arriving { binding: Binding, is_whole: bool, left: Option<Signed<Statement>> },
}

impl Passage {
    /// The departure that says where the app is served.
    pub fn departure(&self) -> Option<&Signed<Statement>> {
        match self {
            Self::Left { departure, .. } => Some(departure),
            Self::Arriving { is_whole: false, left, .. } => left.as_ref(),
            _ => None,
        }
    }

    /// Whether the app is about to be on one side, which a call should wait for.
    pub fn is_brief(&self) -> bool {
        matches!(self, Self::Leaving | Self::Arriving { is_whole: true, .. })
    }
}

/// What an old cluster sends a new one, in this order.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Piece {
    /// Shows that the sender is the app's cluster, and may send it here: a [`crate::attestation::Subject::Offer`].
    Offer { app: Label, owner: PublicKey, lineage: Lineage, offer: Signed<Statement> },
    /// Rows of the keeper's.
    Rows(Vec<(Bytes, Bytes)>),
    /// The app's record, without its keys.
    Record(Box<AppRecord>),
    /// A component, a module or a folder.
    Artifact(Bytes),
    /// All artifacts have come, so it can be compiled.
    Compile,
    /// Rows of its state.
    State(Writes),
    /// The data of a queued call.
    Parcel(Name, Bytes),
    /// That was all.
    End,
    /// The sender has given the app up. This may come on any connection.
    Departure { app: Label, departure: Signed<Statement> },
}

impl Format for Piece {
    const NAME: &'static str = "piece";
}

/// What an app's recovery key opens first. Beside it lie the app's artifacts and the pages of its rows.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capsule {
    /// The app's record, with its keys.
    pub record: AppRecord,
    /// Its lineage.
    pub lineage: Lineage,
    /// The hashes of those pages, each a [`Piece::Rows`].
    pub pages: Vec<Digest>,
    /// How far its state had come, at least.
    pub positions: Vec<Position>,
}

impl Format for Capsule {
    const NAME: &'static str = "capsule";
}

/// One share of a recovery key.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Share {
    /// The app.
    pub app: Label,
    /// Its owner's first key.
    pub owner: PublicKey,
    /// The hash of the recovery key.
    pub key: Digest,
    /// How many shares it takes.
    pub threshold: u8,
    /// This one.
    pub share: Bytes,
}

impl Format for Share {
    const NAME: &'static str = "share";
}

/// A [`Share`] that is sealed to its holder or to a cluster, as a file holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SealedShare {
    /// The app.
    pub app: Label,
    /// Its owner's first key.
    pub owner: PublicKey,
    /// Who can open it.
    pub to: Recipient,
    /// The share.
    pub share: Sealed,
}

impl Format for SealedShare {
    const NAME: &'static str = "sealed share";
}

impl Share {
    /// What a share of that app is sealed for.
    pub fn info(app: AppId) -> Digest {
        Digest::labelled("cloister share", &[&app.0])
    }

    /// Seals it. A few values are no key, and give `None`.
    pub fn seal(&self, to: Recipient) -> Option<SealedShare> {
        let share = to.seal(Self::info(AppId::new(&self.owner, &self.app)), &self.encode())?;
        Some(SealedShare { app: self.app.clone(), owner: self.owner, to, share })
    }
}

/// The key by which a cluster shows others that it was given enough shares.
pub fn recovery_signer(recovery: &SecretKey) -> SigningKey {
    SigningKey::from_seed(&recovery.derive("cloister recovery signer", &[]))
}
