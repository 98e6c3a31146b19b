//! Receipts: a COSE_Sign1 (RFC 9052) over the root of a batch, and one call's path to that root.

use std::ops::Not;

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey, Signature, SigningKey, fixed_bytes};
use coset::cbor::Value;
use coset::iana::Algorithm;
use coset::{CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable};
use serde::{Deserialize, Serialize};

use crate::attestation::Attestation;
use crate::manifest::{Manifest, Version};
use crate::state::Position;
use crate::{Format, Label, Malformed};

const CONTENT_TYPE: &str = "application/cloister-batch";
const INCLUSION: &str = "cloister-inclusion";

fixed_bytes!(
    /// Names a call. It is random, and whoever has it can fetch the receipt.
    CallId,
    16
);

impl CallId {
    /// What a receipt calls the call. With the id itself, a redacted receipt would fetch the whole one.
    pub fn digest(&self) -> Digest {
        Digest::labelled("cloister call", &[&self.0])
    }
}

fixed_bytes!(
    /// Keeps a receipt's commitments from confirming a guess.
    Salt,
    32
);

/// What a commitment is to.
#[derive(Clone, Copy)]
pub enum Part {
    /// The path and query that the function saw.
    Path = 1,
    /// The request's body.
    Input = 2,
    /// The answer's body.
    Output = 3,
    /// The body of a step's answer.
    Step = 4,
}

impl Salt {
    /// The commitment to the bytes whose SHA-256 is `digest`.
    pub fn commit(&self, part: Part, digest: Digest) -> Digest {
        Digest::labelled("cloister commit", &[&[part as u8], &self.0, &digest.0])
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The function returned, and its whole answer was handed to the caller's connection.
    Completed,
    /// The function trapped, exited with an error, or gave no proper answer.
    Failed,
    /// It ran out of time.
    OutOfTime,
    /// It ran out of memory.
    OutOfMemory,
    /// The request or the answer was over its limit.
    TooLarge,
    /// The caller left, or the node had to give up.
    Interrupted,
}

/// The body of a request or an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// How many bytes passed.
    pub bytes: u64,
    /// Whether they were all that there was.
    pub whole: bool,
    /// The commitment to them.
    pub commitment: Digest,
}

/// What a call used, as the node counted it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Microseconds of CPU time.
    pub cpu_us: u64,
    /// The most bytes of memory and scratch files that it held.
    pub peak_memory: u64,
    /// Bytes of the request's body that were handed to the function.
    pub consumed: u64,
    /// Bytes of bodies that it sent to other origins.
    pub egress_sent: u64,
    /// Bytes of bodies that it got from them.
    pub egress_received: u64,
}

impl std::ops::AddAssign for Usage {
    /// The peak is that of the one call that held the most.
    fn add_assign(&mut self, other: Self) {
        self.cpu_us += other.cpu_us;
        self.peak_memory = self.peak_memory.max(other.peak_memory);
        self.consumed += other.consumed;
        self.egress_sent += other.egress_sent;
        self.egress_received += other.egress_received;
    }
}

/// One call of a function within a run, or one map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Its name in the workflow, or else its function's.
    pub name: Label,
    /// The function.
    pub function: Label,
    /// The SHA-256 of its component.
    pub code: Digest,
    /// The earlier steps whose answers it took, or that chose its branch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Label>,
    /// The place in the list of the function that called it, or of the map that it is an item of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<u32>,
    /// Which item it is, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<u32>,
    /// Its answer's status, or 0.
    pub status: u16,
    /// How it ended.
    pub outcome: Outcome,
    /// The commitment to its answer, if that was whole. The salt is the one for steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Digest>,
    /// Microseconds of CPU time.
    pub cpu_us: u64,
}

/// What a run, or one queued step of it, adds to a receipt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "each field is the claim of its name")]
pub struct Trace {
    pub version: Version,
    pub code: Digest,
    pub plugins: Vec<Digest>,
    pub workflow: bool,
    pub steps: Vec<Step>,
    pub outcome: Outcome,
    pub usage: Usage,
    pub read: Option<Position>,
    pub wrote: Option<Position>,
    /// For the commitments to the steps' answers. With none, they are not hashed.
    pub salt: Option<Salt>,
}

impl Format for Trace {
    const NAME: &'static str = "trace";
}

/// What a node states of one call. The attestation beside it names the node and the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The [`CallId::digest`] of the call.
    pub call: Digest,
    /// The app's name.
    pub app: Label,
    /// The app's owner. With the name, this gives the app's id.
    pub owner: PublicKey,
    /// The app's version.
    pub version: Version,
    /// The function or the workflow.
    pub function: Label,
    /// The SHA-256 of its component, with stubs for the modules that are plugins, or of the workflow's encoding.
    pub code: Digest,
    /// The SHA-256 of each of those modules, and then of each of its folders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<Digest>,
    /// If the function allows reuse: how many calls the instance had served before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_calls: Option<u64>,
    /// Whether it is a workflow.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub workflow: bool,
    /// Whether the call was queued.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub queued: bool,
    /// Whether nothing ran, and the answer and the steps are those of an earlier call with the same idempotency key.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub repeated: bool,
    /// All that ran, each after what it links to. A call of one function alone may list none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// The request's method.
    pub method: String,
    /// The commitment to the path and query.
    pub path: Digest,
    /// The answer's status, or 0 if the caller left before there was one.
    pub status: u16,
    /// How it ended.
    pub outcome: Outcome,
    /// The request's body.
    pub input: Stream,
    /// The answer's body.
    pub output: Stream,
    /// What it used.
    pub usage: Usage,
    /// The newest block of the app's state that the call may have read from, if it read any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read: Option<Position>,
    /// The block that holds its last write, if it made any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrote: Option<Position>,
    /// When it ended by the host's clock, which proves nothing.
    pub time_ms: u64,
}

impl Format for Claims {
    const NAME: &'static str = "claims";
}

impl Claims {
    /// The claims of a call of `target` that has not begun.
    pub fn new(
        call: CallId,
        owner: PublicKey,
        app: (Version, &Manifest),
        target: &Label,
        request: (&str, Digest),
    ) -> Self {
        let ((version, manifest), (method, path)) = (app, request);
        let ((code, plugins), unseen) =
            (manifest.code_of(target), Stream { bytes: 0, whole: false, commitment: Digest([0; 32]) });
        Self {
            call: call.digest(),
            app: manifest.name.clone(),
            owner,
            version,
            function: target.clone(),
            code,
            plugins,
            earlier_calls: None,
            workflow: manifest.workflows.contains_key(target),
            queued: false,
            repeated: false,
            steps: Vec::new(),
            method: method.into(),
            path,
            status: 0,
            outcome: Outcome::Completed,
            input: unseen.clone(),
            output: unseen,
            usage: Usage::default(),
            read: None,
            wrote: None,
            time_ms: 0,
        }
    }

    /// Adds what has run.
    pub fn absorb(&mut self, trace: Trace) {
        let before = self.steps.len() as u32;
        self.steps.extend(trace.steps.into_iter().map(|it| Step { within: it.within.map(|at| before + at), ..it }));
        (self.version, self.code, self.plugins, self.workflow) =
            (trace.version, trace.code, trace.plugins, trace.workflow);
        (self.read, self.wrote) = (trace.read, trace.wrote);
        self.usage += trace.usage;
        if trace.outcome != Outcome::Completed {
            self.outcome = trace.outcome;
        }
    }
}

/// What opens a receipt's commitments. Without it a receipt still shows who ran what, at what cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    /// The salt.
    pub salt: Salt,
    /// The path and query.
    pub path: String,
    /// The salt for steps. Only the app's owner gets it, or a caller could confirm a guess at what they passed on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Salt>,
}

/// What a node signs: the root of a Merkle tree of encoded [`Claims`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The root.
    pub root: Digest,
    /// How many calls it covers.
    pub size: u32,
}

impl Format for Batch {
    const NAME: &'static str = "receipt batch";
}

impl Batch {
    /// The COSE signature over this batch.
    pub fn sign(&self, key: &SigningKey) -> Signature {
        key.sign(&self.signed_bytes())
    }

    /// COSE's `Sig_structure` for this batch.
    pub fn signed_bytes(&self) -> Vec<u8> {
        self.cose().build().tbs_data(&[])
    }

    fn cose(&self) -> CoseSign1Builder {
        let header = HeaderBuilder::new().algorithm(Algorithm::EdDSA).content_type(CONTENT_TYPE.into());
        CoseSign1Builder::new().protected(header.build()).payload(self.encode())
    }
}

/// All that ties one call to a signed batch, and the batch's signer to a platform.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inclusion {
    /// The evidence for the key that signed the batch.
    pub attestation: Attestation,
    /// The call's encoded [`Claims`].
    pub claims: Bytes,
    /// Their place in the batch.
    pub index: u32,
    /// The siblings on their way to the root.
    pub path: Vec<Digest>,
    /// What opens their commitments, unless it was taken out.
    pub opening: Option<Opening>,
}

impl Format for Inclusion {
    const NAME: &'static str = "receipt inclusion";
}

/// A receipt, not yet checked.
#[derive(Clone, Debug)]
pub struct Receipt {
    /// The COSE payload.
    pub batch: Batch,
    /// The COSE signature.
    pub signature: Signature,
    /// The one unprotected COSE header.
    pub inclusion: Inclusion,
}

impl Receipt {
    /// The receipt as a file holds it.
    pub fn encode(&self) -> Vec<u8> {
        let header = HeaderBuilder::new().text_value(INCLUSION.into(), Value::Bytes(self.inclusion.encode()));
        let cose = self.batch.cose().unprotected(header.build()).signature(self.signature.0.into()).build();
        cose.to_tagged_vec().expect("the headers have no duplicate")
    }

    /// Reads a receipt. Only its one encoding is accepted, so no byte of it goes unchecked.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        const MALFORMED: Malformed = Malformed::Shape("receipt");
        let cose = CoseSign1::from_tagged_slice(bytes).map_err(|_| MALFORMED)?;
        let [(_, Value::Bytes(inclusion))] = &cose.unprotected.rest[..] else { return Err(MALFORMED) };
        let receipt = Self {
            batch: Batch::decode(&cose.payload.ok_or(MALFORMED)?)?,
            signature: Signature(cose.signature.try_into().map_err(|_| MALFORMED)?),
            inclusion: Inclusion::decode(inclusion)?,
        };
        if receipt.encode() == bytes { Ok(receipt) } else { Err(MALFORMED) }
    }
}
