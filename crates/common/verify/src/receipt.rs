//! Checks a receipt, with nothing but the receipt and a policy.

use std::collections::HashSet;

use cloister_crypto::{Digest, Hasher, PublicKey, WriterId, merkle};
use cloister_wire::attestation::Subject;
use cloister_wire::manifest::Version;
use cloister_wire::receipt::{Claims, Opening, Part, Receipt, Step, Stream};
use cloister_wire::{AppId, Forged, Format, Label};

use crate::node::Appraised;
use crate::platforms::issued_at;
use crate::policy::Policy;
use crate::refusal::{Refusal, compare, ensure};

/// What the reader of a receipt demands of it, beyond the policy.
#[derive(Default)]
pub struct Expected {
    /// The app's owner.
    pub owner: Option<PublicKey>,
    /// The request's body, hashed.
    pub input: Option<Hasher>,
    /// The answer's body, hashed.
    pub output: Option<Hasher>,
    /// The workflow that was called.
    pub workflow: Option<Label>,
    /// The app's version.
    pub version: Option<Version>,
    /// The answers of steps, hashed.
    pub steps: Vec<(Label, Digest)>,
    /// The time at which its evidence must hold. By default that is the date of its collateral, so that
    /// it still verifies when all of that has expired.
    pub at: Option<u64>,
}

/// A receipt that has passed every check. Only [`Policy::verify_receipt`] makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct VerifiedReceipt {
    /// The node that signed it.
    pub node: Appraised,
    /// The run of that node.
    pub run: WriterId,
    /// The id of the app.
    pub app: AppId,
    /// What the node states.
    pub claims: Claims,
    /// The path that the function saw, unless the receipt's opening was taken out.
    pub path: Option<String>,
}

impl Policy {
    /// Follows the chain from the platform's signature down to the call's input and output.
    pub fn verify_receipt(&self, receipt: &Receipt, expected: Expected) -> Result<VerifiedReceipt, Refusal> {
        let Receipt { batch, signature, inclusion } = receipt;
        let at = expected.at.map_or_else(|| issued_at(&inclusion.attestation.evidence), Ok)?;
        let (node, Subject::Receipts { key, node: run }) = self.appraise(&inclusion.attestation, at)? else {
            return Err(Refusal::Inconsistent("the evidence is not about a key for receipts"));
        };
        key.verify(&batch.signed_bytes(), &signature.0).map_err(|_| Forged::Signature("receipt"))?;
        let root =
            merkle::root_from_path(merkle::leaf(&inclusion.claims), inclusion.index, batch.size, &inclusion.path);
        ensure(root == Some(batch.root), "the receipt's claims are not the ones that the node signed")?;
        let claims = Claims::decode(&inclusion.claims)?;

        compare("the app has another owner", expected.owner.unwrap_or(claims.owner), claims.owner)?;
        compare("the app ran in another version", expected.version.unwrap_or(claims.version), claims.version)?;
        if let Some(workflow) = expected.workflow {
            ensure(claims.workflow, "the receipt is of a function, and not of a workflow")?;
            compare("the receipt is of another workflow", &workflow, &claims.function)?;
        }
        ensure(is_ordered(&claims.steps), "a step of the receipt links to none before it")?;
        let opening = inclusion.opening.as_ref();
        for (name, answer) in expected.steps {
            let salt = opening.and_then(|opening| opening.steps);
            let salt =
                salt.ok_or(Refusal::Inconsistent("only the owner's own receipts can confirm a step's answer"))?;
            let step = claims.steps.iter().find(|step| step.name == name && step.within.is_none());
            let output = step.ok_or(Refusal::Inconsistent("the receipt has no such step"))?.output;
            ensure(output == Some(salt.commit(Part::Step, answer)), "a step's answer is not the one in this receipt")?;
        }
        if let Some(Opening { salt, path, .. }) = opening {
            let opens = salt.commit(Part::Path, Digest::of(path.as_bytes())) == claims.path;
            ensure(opens, "the receipt's path or salt was altered")?;
        }
        if let Some(input) = expected.input {
            open(opening, Part::Input, &claims.input, input, "the input is not the one in this receipt")?;
        }
        if let Some(output) = expected.output {
            open(opening, Part::Output, &claims.output, output, "the output is not the one in this receipt")?;
        }
        let app = AppId::new(&claims.owner, &claims.app);
        Ok(VerifiedReceipt { node, run, app, claims, path: opening.map(|opening| opening.path.clone()) })
    }
}

fn is_ordered(steps: &[Step]) -> bool {
    let mut before = HashSet::new();
    (0..).zip(steps).all(|(place, step)| {
        let is_linked = step.within < Some(place) && step.after.iter().all(|name| before.contains(name));
        before.extend(step.within.is_none().then_some(&step.name));
        is_linked
    })
}

fn open(
    opening: Option<&Opening>,
    part: Part,
    stream: &Stream,
    given: Hasher,
    what: &'static str,
) -> Result<(), Refusal> {
    let opening =
        opening.ok_or(Refusal::Inconsistent("the receipt is redacted, so no input or output can be checked"))?;
    compare(what, format!("{} bytes", stream.bytes), format!("{} bytes", given.length()))?;
    ensure(opening.salt.commit(part, given.finish()) == stream.commitment, what)
}
