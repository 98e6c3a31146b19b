//! How the nodes of a cluster judge each other: by the roster, and by nothing that a host can set.

use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::peer::Card;
use cloister_wire::roster::{Member, Platform, Role, Roster};

use crate::facts::Facts;
use crate::firmware::{Product, SnpTcb};
use crate::platforms::{extract, issued_at};
use crate::policy::Policy;
use crate::refusal::{Refusal, ensure, mismatch};
use crate::roots::Roots;

impl Roots {
    /// Checks that `evidence` is of a node that `roster` admits in the role on its `card`.
    pub fn appraise_peer(&self, roster: &Roster, card: &Card, evidence: &Evidence, now: u64) -> Result<Facts, Refusal> {
        let at = issued_at(evidence)?.max(now);
        let found = extract(evidence, self, at)?;
        let mut refusal = mismatch(
            "the node is not on the cluster's roster",
            format!("a {} that it lists", card.role),
            format!("`{}`, with the measurement {}", found.platform, found.measurement),
        );
        let is_for = |member: &&Member| member.admits(found.platform, &found.measurement, card.role);
        for member in roster.members.iter().filter(is_for) {
            let policy = Policy {
                allow_sim: member.platform == Platform::Sim,
                measurements: member.measurement.iter().cloned().collect(),
                snp_lowest: floor(member).into_iter().collect(),
                roots: self.clone(),
                ..Policy::default()
            };
            // Else a host could set the clock back to when its broken firmware was up to date.
            let floor = member.since.or((!member.platform.is_intel()).then_some(0));
            let at = at.max(floor.ok_or(Refusal::Inconsistent("the roster has no date for Intel's firmware"))?);
            let appraised = policy.appraise_evidence(evidence, at).and_then(|facts| {
                facts.caveats.iter().try_for_each(|caveat| Err(*caveat))?;
                ensure(facts.data == ReportData::of_card(card).0, "the evidence is for another node").map(|()| facts)
            });
            match appraised {
                Ok(facts) => return Ok(facts),
                Err(cause) => refusal = cause,
            }
        }
        Err(refusal)
    }

    /// The entry that admits, in every role, the nodes that are like the maker of `evidence`.
    pub fn member_like(&self, evidence: &Evidence, now: u64) -> Result<Member, Refusal> {
        let Facts { platform, measurement, snp, at, .. } = extract(evidence, self, issued_at(evidence)?.max(now))?;
        let member = Member::new(platform, Some(measurement).filter(|_| platform != Platform::Sim), Role::ALL.into());
        let member = Member { since: platform.is_intel().then_some(at), ..member };
        Ok(snp.into_iter().fold(member, with_floor))
    }
}

/// The CPU and the lowest firmware that an entry admits, if it names them.
pub(crate) fn floor(member: &Member) -> Option<(Product, SnpTcb)> {
    let product = Product::ALL.into_iter().find(|product| member.cpu == Some(format!("{product:?}")))?;
    Some((product, SnpTcb::read(product, member.firmware[..].try_into().ok()?)))
}

/// The entry, for that CPU and firmware.
pub fn with_floor(member: Member, (product, level): (Product, SnpTcb)) -> Member {
    Member { cpu: Some(format!("{product:?}")), firmware: level.write(product).to_vec().into(), ..member }
}
