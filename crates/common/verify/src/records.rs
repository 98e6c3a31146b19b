//! Checks audit logs and usage statements, with nothing but them and a policy.

use cloister_crypto::{Digest, WriterId};
use cloister_wire::attestation::{Subject, Vouched};
use cloister_wire::audit::{Entry, Head, Log, Replay};
use cloister_wire::{Forged, Format};

use crate::node::Appraised;
use crate::platforms::issued_at;
use crate::policy::Policy;
use crate::refusal::{Refusal, ensure, mismatch};

/// An audit log that has passed every check.
#[non_exhaustive]
pub struct VerifiedLog {
    /// The node that stated its head.
    pub node: Appraised,
    /// That head.
    pub head: Head,
    /// Its entries.
    pub entries: Vec<Entry>,
}

impl Policy {
    /// Gives the node that signed some values, its run, and the values. It is judged as of its collateral's date.
    pub fn verify_vouched<T: Format>(&self, vouched: &Vouched<T>) -> Result<(Appraised, WriterId, Vec<T>), Refusal> {
        let Vouched { attestation, values } = vouched;
        let (node, Subject::Receipts { key, node: run }) =
            self.appraise(attestation, issued_at(&attestation.evidence)?)?
        else {
            return Err(Refusal::Inconsistent("the evidence is not about a key for receipts"));
        };
        let values = values.iter().map(|value| {
            Some(value.verify()?).filter(|it| it.signer == key).map(|it| it.value).ok_or(Forged::Signature(T::NAME))
        });
        Ok((node, run, values.collect::<Result<_, _>>()?))
    }

    /// Checks that a log is whole, and that each change in it had the signatures which the app's rules then asked for.
    pub fn verify_log(&self, log: &Log) -> Result<VerifiedLog, Refusal> {
        let (node, _, mut heads) = self.verify_vouched(&log.head)?;
        let head = heads.pop().ok_or(Refusal::Inconsistent("the audit log has no head"))?;
        let (mut last, mut replay) =
            (Head::new(head.app.clone(), head.owner).last, Replay::new(head.app.clone(), head.owner));
        let mut entries = Vec::new();
        for bytes in &log.entries {
            let entry = Entry::decode(bytes)?;
            ensure(entry.previous == last, "an entry of the audit log was altered, added or taken out")?;
            let broken = |cause| {
                mismatch(
                    "the audit log breaks the app's rules",
                    format!("that entry {} keeps them", entries.len()),
                    cause,
                )
            };
            replay.take(&entry.event).map_err(broken)?;
            last = Digest::of(bytes);
            entries.push(entry);
        }
        ensure(
            (entries.len() as u64, last) == (head.length, head.last),
            "the audit log does not end where its node said",
        )?;
        Ok(VerifiedLog { node, head, entries })
    }
}
