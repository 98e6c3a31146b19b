//! What the nodes of a cluster say to each other, inside TLS that both ends have attested.

use bytes::Bytes;
use cloister_crypto::{Digest, Name, PublicKey, Sealed, SecretKey, WriterId};
use serde::{Deserialize, Serialize};

use crate::attestation::{Binding, Evidence, Subject};
use crate::audit::Event;
use crate::change::Filing;
use crate::manifest::Version;
use crate::operator::Order;
use crate::roster::{ClusterId, Genesis, Measurement, Platform, Role};
use crate::state::{Notice, Position, Writes};
use crate::witness::{Ledgers, Retirement, Succession, Vote};
use crate::{AppId, Format, Label, Origin, Signed};

/// What one run of a node says of itself. Its evidence covers the hash of this.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// A key that is only in its memory.
    pub key: PublicKey,
    /// The run.
    pub node: WriterId,
    /// Its job.
    pub role: Role,
}

impl Format for Card {
    const NAME: &'static str = "card";
}

/// What a node signs to show that it is one end of a connection.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Presence {
    /// The connection.
    pub binding: Binding,
    /// Which end, so that a greeting cannot be sent back.
    pub has_dialled: bool,
    /// The cluster that it belongs to. A founder and a spare witness have none yet.
    pub cluster: Option<ClusterId>,
}

impl Format for Presence {
    const NAME: &'static str = "presence";
}

/// The first message of each end.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Greeting {
    /// Who it is.
    pub card: Card,
    /// Its platform's word for that.
    pub evidence: Evidence,
    /// Signed by the card's key.
    pub presence: Signed<Presence>,
}

impl Format for Greeting {
    const NAME: &'static str = "peer's greeting";
}

/// A request to a witness. Each variant names its answer.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum ToWitness {
    /// Votes in the set with this id: a [`crate::witness::Head`] for each.
    Advance { set: Digest, votes: Vec<Vote>, retirements: Vec<Retirement> },
    /// Its [`Standing`].
    Standing,
    /// Grants the keeper's lease for so many milliseconds, or with none takes it back: whether it did.
    Lease { set: Digest, term_ms: Option<u64> },
    /// All that it knows: [`Ledgers`].
    Copy { set: Digest },
    /// Ends its part in a set: its signed [`crate::witness::Closing`], and its [`Ledgers`].
    Close { set: Digest, to: Vec<PublicKey> },
    /// Begins its part in the set that `succession` leads to.
    Open { genesis: Box<Genesis>, succession: Succession, ledgers: Ledgers },
}

impl Format for ToWitness {
    const NAME: &'static str = "witness request";
}

/// Where a witness stands.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    /// The way to the last set that it has been part of.
    pub succession: Option<Succession>,
    /// Whom it has handed over to, if it has left that set.
    pub successors: Option<Vec<PublicKey>>,
}

/// A request to a keeper. Each variant names its answer. Any keeper gives the first three.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum ToKeeper {
    /// The [`Warrant`] for the asker's role.
    Admit,
    /// A signed [`crate::attestation::Statement`]. The CA of a session is the keeper's to fill in, for `host`.
    Vouch { subject: Subject, host: Option<String> },
    /// A server certificate for `host`, on this P-256 key, from that generation of the CA or a later one: its DER.
    Certify { host: String, key: Bytes, generation: u64 },
    /// Nothing, if it leads.
    Leads,
    /// Renews the lease of a worker that has come so far in the records: the positions that it has to reach.
    Renew { address: Origin, term_ms: u64, has: u64 },
    /// Ends that lease.
    Leave,
    /// Edits the records: their positions after that.
    Edit(Box<Edit>),
    /// The [`crate::api::ClusterStatus`].
    Status,
}

impl Format for ToKeeper {
    const NAME: &'static str = "keeper request";
}

/// What a worker has its keeper write.
#[derive(Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Edit {
    /// A change that came on that connection, with `key` as the app's key. The versions `in_use` are kept.
    Change { filing: Filing, binding: Binding, key: SecretKey, in_use: Vec<Version> },
    /// A step of the cluster's own, if the app's counter and revision are still those `expected`.
    Revise { app: Label, expected: (u64, u64), writes: Writes, event: Option<Event> },
    /// An entry of an audit log, after those for the workers that have joined since the last.
    Note { app: Label, event: Option<Event> },
    /// An order of the operator's.
    Order(Order),
}

/// What a node is given when it is admitted.
#[derive(Serialize, Deserialize)]
pub struct Warrant {
    /// The key of all that is stored.
    pub root: SecretKey,
    /// For a keeper only: the CA's key, and the seed of the cluster's signing key.
    pub voice: Option<(Bytes, SecretKey)>,
    /// The way to the witnesses.
    pub succession: Succession,
}

/// A request to a worker. Each variant names its answer.
#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    /// For the leader of this store: its sealed answer, if it has one.
    State(Name, Sealed),
    /// New blocks of this store: whether it wants more.
    Notices(Name, Vec<Notice>),
    /// The records have changed: nothing, once it has come so far.
    Changed(Vec<Position>),
    /// Whether it runs no call of this store's app.
    IsIdle(Name),
    /// Its vouched usage statements: of that app, or else of all.
    Usage(Option<AppId>),
    /// The [`crate::activity::Activity`] of this store's app, if it has that app.
    Activity(Name),
}

impl Format for ToWorker {
    const NAME: &'static str = "worker request";
}

/// The keeper's record of a worker that holds a lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enlisted {
    /// Its run.
    pub node: WriterId,
    /// Where other nodes reach it.
    pub address: Origin,
    /// Where it runs.
    pub platform: Platform,
    /// What it runs.
    pub measurement: Measurement,
    /// How long it relies on a renewal.
    pub term_ms: u64,
    /// Less for a worker that came earlier.
    pub seniority: u64,
}

impl Format for Enlisted {
    const NAME: &'static str = "enlisted worker";
}
