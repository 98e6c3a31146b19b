//! Which nodes a client trusts, and the appraisal of evidence against that.

use bytes::Bytes;
use cloister_wire::attestation::{Attestation, Binding, Nonce, ReportData, Subject};
use cloister_wire::roster::{ClusterId, Measurement, Member, Platform, Role, Roster};
use serde::{Deserialize, Serialize};

use crate::extract::extract;
use crate::refusal::{Refusal, compare, ensure};

/// A client's reference values. The default accepts nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// Whether `sim` is acceptable.
    pub allow_sim: bool,
    /// The measurements that are. With none, only `sim` can pass, and then any `sim` node does.
    pub measurements: Vec<Measurement>,
    /// The one cluster that is, if it is pinned.
    pub cluster: Option<ClusterId>,
}

/// Evidence that has passed a policy. Only [`Policy`] makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Appraised {
    /// Where the node runs.
    pub platform: Platform,
    /// What it runs.
    pub measurement: Measurement,
    /// Its cluster.
    pub cluster: ClusterId,
    /// That cluster's roster.
    pub roster: Roster,
}

/// A TLS connection that ends in an appraised node.
#[derive(Debug)]
#[non_exhaustive]
pub struct Session {
    /// The node.
    pub node: Appraised,
    /// Its cluster's CA certificate, in DER.
    pub ca: Bytes,
}

impl Policy {
    /// Checks the answer to a challenge with `nonce`, sent on the connection with `binding`.
    pub fn appraise_session(&self, answer: &Attestation, nonce: Nonce, binding: Binding) -> Result<Session, Refusal> {
        let (node, Subject::Session { nonce: answered, binding: bound, ca }) = self.appraise(answer)? else {
            return Err(Refusal::Inconsistent("the evidence is not about a connection"));
        };
        ensure(answered == nonce, "the evidence answers another challenge, so it may be replayed")?;
        ensure(
            bound == binding,
            "the evidence is for another TLS connection: something sits between you and the node",
        )?;
        Ok(Session { node, ca })
    }

    pub(crate) fn appraise(&self, attestation: &Attestation) -> Result<(Appraised, Subject), Refusal> {
        let platform = attestation.evidence.platform;
        let found = extract(&attestation.evidence)?;
        ensure(found.data == ReportData::of(&attestation.statement), "the evidence is for another statement")?;
        let statement = attestation.statement.verify()?;
        let genesis = statement.value.genesis;
        ensure(statement.signer == genesis.key, "the statement is not signed by the cluster that it names")?;

        self.accept_platform(platform)?;
        if platform != Platform::Sim || !self.measurements.is_empty() {
            self.accept_measurement("this cluster runs a node that you have not trusted", Some(&found.measurement))?;
        }
        // Any member may be handed the cluster's keys, so each of them must be acceptable.
        genesis.roster.members.iter().try_for_each(|member| self.accept_member(member))?;
        ensure(
            genesis.roster.admits(platform, &found.measurement, Role::Worker),
            "the node is not on its cluster's roster",
        )?;
        let cluster = genesis.id();
        compare("this is another cluster than the one that you pinned", self.cluster.unwrap_or(cluster), cluster)?;

        let node = Appraised { platform, measurement: found.measurement, cluster, roster: genesis.roster };
        Ok((node, statement.value.subject))
    }

    fn accept_platform(&self, platform: Platform) -> Result<(), Refusal> {
        if platform == Platform::Sim && !self.allow_sim { Err(Refusal::Sim) } else { Ok(()) }
    }

    fn accept_member(&self, member: &Member) -> Result<(), Refusal> {
        self.accept_platform(member.platform)?;
        // Whoever allows `sim` has allowed any program, since any can claim any `sim` measurement.
        if member.platform == Platform::Sim {
            return Ok(());
        }
        self.accept_measurement("this cluster admits a node that you have not trusted", member.measurement.as_ref())
    }

    fn accept_measurement(&self, what: &'static str, found: Option<&Measurement>) -> Result<(), Refusal> {
        if found.is_some_and(|found| self.measurements.contains(found)) {
            return Ok(());
        }
        let known: Vec<_> = self.measurements.iter().map(|known| format!("measurement {known}")).collect();
        Err(Refusal::Mismatch {
            what,
            expected: if known.is_empty() { "no hardware node".into() } else { known.join(" or ") },
            found: found.map_or("any measurement".into(), |found| format!("measurement {found}")),
        })
    }
}
