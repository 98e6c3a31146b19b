//! What a node records of a queued call, and the envelope that has one of its steps run.

use std::collections::BTreeMap;

use cloister_crypto::{Digest, Name, PublicKey, Recipient, WriterId};
use serde::{Deserialize, Serialize};

use crate::api::Problem;
use crate::manifest::Version;
use crate::queue::{Head, RunId};
use crate::receipt::Salt;
use crate::{Format, Label};

/// An order to run one step. It is sealed under the app's key, and holds only if the call's record agrees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    /// The app's version.
    pub version: Version,
    /// The workflow, or the function.
    pub target: Label,
    /// The call, and with it the window.
    pub run: RunId,
    /// The place of the step.
    pub step: u32,
    /// Who asked for the call.
    pub caller: Option<PublicKey>,
    /// The digest of the request, and of all steps that lead to this one with their answers.
    pub trail: Digest,
}

impl Format for Envelope {
    const NAME: &'static str = "envelope";
}

/// Bytes that a call keeps between its steps. The name is random, and part of their seal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parcel {
    /// Their name.
    pub name: Name,
    /// How many they are.
    pub size: u64,
}

/// A queued call.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The version that it began on.
    pub version: Version,
    /// Who asked for it, and the key to seal its result to.
    pub caller: Option<(PublicKey, Recipient)>,
    /// The trigger that did, if nobody has.
    pub trigger: Option<Label>,
    /// Its idempotency key, hashed with whose it is.
    pub key: Option<Digest>,
    /// The last window in which it was asked for, or repeated under that key.
    pub window: u64,
    /// Its request.
    pub head: Head,
    /// That request's body.
    pub input: Parcel,
    /// For the commitments to its steps' answers.
    pub salt: Salt,
    /// When it was recorded, by the host's clock.
    pub accepted_ms: u64,
    /// In the workflow's order.
    pub steps: Vec<Progress>,
    /// Why the last attempt that failed did.
    pub error: Option<Problem>,
    /// Once it has ended: its result, and until when that is kept.
    pub result: Option<(Parcel, u64)>,
}

impl Format for Record {
    const NAME: &'static str = "queued call";
}

/// One step of a queued call.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    /// Its name.
    pub name: Label,
    /// How often it has been claimed.
    pub attempts: u32,
    /// Once it has been due: the trail that its envelope must have.
    pub trail: Option<Digest>,
    /// Where it stands.
    pub phase: Phase,
}

/// Where a step stands. Times are the host's, and decide only when something is tried.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Phase {
    /// A step that it needs has not finished.
    Waiting,
    /// Its branch was not chosen.
    Skipped,
    /// It may be claimed from this time on.
    Due(u64),
    /// This run of a node claimed it at this time. Only that claim can finish it.
    Claimed(WriterId, u64),
    /// Its effects are committed.
    Finished {
        /// An encoded [`crate::queue::Answer`].
        answer: Parcel,
        /// An encoded [`crate::receipt::Trace`].
        trace: Parcel,
        /// The branch that it chose.
        choice: Option<String>,
        /// The digest of its trail and its trace.
        link: Digest,
    },
    /// It has failed for good, with this trace, and so has the call.
    Failed(Parcel),
}

/// The answer to a direct call with an idempotency key.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kept {
    /// The digest of its request.
    pub request: Digest,
    /// An encoded [`crate::queue::Answer`].
    pub answer: Parcel,
    /// An encoded [`crate::receipt::Trace`].
    pub trace: Parcel,
    /// Until when it is kept.
    pub until_ms: u64,
}

impl Format for Kept {
    const NAME: &'static str = "kept answer";
}

/// The totals of an app's queue.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Totals {
    /// How many calls have not ended, on each version that has any.
    pub open: BTreeMap<Version, u32>,
    /// The bytes of all parcels.
    pub bytes: u64,
    /// The first window that is not closed.
    pub floor: u64,
}

impl Format for Totals {
    const NAME: &'static str = "queue totals";
}
