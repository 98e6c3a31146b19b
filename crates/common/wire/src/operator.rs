//! What an operator may order, and is told. None of it touches an app's data.

use std::collections::BTreeMap;

use cloister_crypto::PublicKey;
use serde::{Deserialize, Serialize};

use crate::attestation::Vouched;
use crate::receipt::Usage;
use crate::{AppId, Format};

/// An owner's admission, and its quotas.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowance {
    /// How many apps they may have.
    pub apps: Option<usize>,
    /// Bytes of state for each, in place of the node's quota.
    pub state: Option<u64>,
}

impl Format for Allowance {
    const NAME: &'static str = "allowance";
}

/// An operator's order. The answer is the [`Admitted`].
#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    /// Admits an owner, or with none ends that.
    Admit(PublicKey, Option<Allowance>),
    /// Makes the next key of the CA, which attestations then show beside the present one.
    PrepareCa,
    /// Has that key sign from now on.
    SwitchCa,
}

impl Format for Order {
    const NAME: &'static str = "operator's order";
}

/// The owners whom such orders have admitted.
pub type Admitted = BTreeMap<PublicKey, Allowance>;

/// What one app has used on one run of a node, from its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// The app.
    pub app: AppId,
    /// Its owner's first key.
    pub owner: PublicKey,
    /// Calls of its functions that have ended.
    pub calls: u64,
    /// Their sum, as receipts state each.
    pub usage: Usage,
    /// Bytes that count against its quota, if this node has read its state.
    pub state_bytes: Option<u64>,
    /// The host's clock, in milliseconds since 1970.
    pub time_ms: u64,
}

impl Format for Statement {
    const NAME: &'static str = "usage statement";
}

/// Those of each worker, as a file holds them.
#[derive(Serialize, Deserialize)]
pub struct Statements(pub Vec<Vouched<Statement>>);

impl Format for Statements {
    const NAME: &'static str = "usage statements";
}
