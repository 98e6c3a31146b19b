//! Which hardware and which programs a client trusts, and the appraisal of evidence against that.

use std::collections::BTreeMap;

use cloister_crypto::PublicKey;
use cloister_wire::attestation::{Evidence, part};
use cloister_wire::roster::{ClusterId, Measurement, Platform, Release};
use cloister_wire::{Format, Signed};
use serde::{Deserialize, Serialize};

use crate::facts::{Caveat, Facts};
use crate::firmware::{Grace, Product, SnpTcb, TcbStatus};
use crate::platforms::extract;
use crate::refusal::{Refusal, date, mismatch};
use crate::roots::Roots;

/// A client's reference values. The default accepts nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Whether `sim` is acceptable. With no measurement or release key, any `sim` node then is.
    pub allow_sim: bool,
    /// Whether debug mode is.
    pub allow_debug: bool,
    /// The measurements that are.
    pub measurements: Vec<Measurement>,
    /// The publishers whose signed releases are.
    pub release_keys: Vec<PublicKey>,
    /// The measurements that are not, whoever signed them.
    pub revoked: Vec<Measurement>,
    /// The states of firmware that are, beside `UpToDate`.
    pub allow_tcb: Vec<TcbStatus>,
    /// Those that are for a while.
    pub grace: Vec<Grace>,
    /// AMD publishes no verdict on firmware, so below these levels it counts as `OutOfDate`.
    pub snp_lowest: BTreeMap<Product, SnpTcb>,
    /// A cluster of many that admits Intel's firmware as it was rated before this time counts as `OutOfDate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intel_since: Option<u64>,
    /// The one cluster that is acceptable, if it is pinned.
    pub cluster: Option<ClusterId>,
    /// The vendors' roots.
    #[serde(skip)]
    pub roots: Roots,
}

impl Policy {
    /// Checks that `evidence` is genuine at the time `at`, and of hardware and a program that are acceptable.
    pub fn appraise_evidence(&self, evidence: &Evidence, at: u64) -> Result<Facts, Refusal> {
        self.accept_platform(evidence.platform)?;
        let mut facts = extract(evidence, &self.roots, at)?;
        if facts.debug && !self.allow_debug {
            return Err(Refusal::Debug);
        }
        if evidence.platform != Platform::Sim || !self.measurements.is_empty() || !self.release_keys.is_empty() {
            let caveat = self.accept_program(&facts, &self.trusted(evidence)?)?;
            facts.caveats.extend(caveat);
        }
        facts.status = self.accept_firmware(&facts)?;
        let is_unjudged = facts.snp.is_some() && facts.status.is_none();
        if is_unjudged && !self.allow_tcb.contains(&TcbStatus::up_to_date(false)) {
            facts.caveats.push(Caveat::AnyFirmware);
        }
        Ok(facts)
    }

    pub(crate) fn accept_platform(&self, platform: Platform) -> Result<(), Refusal> {
        if platform == Platform::Sim && !self.allow_sim { Err(Refusal::Sim) } else { Ok(()) }
    }

    /// The policy's own measurements, and those of a release that came with the evidence.
    pub(crate) fn trusted(&self, evidence: &Evidence) -> Result<Vec<Measurement>, Refusal> {
        let mut trusted = self.measurements.clone();
        if let Some(release) = evidence.endorsements.get(part::RELEASE) {
            let release = Signed::<Release>::decode_canonical(release)?.verify()?;
            if self.release_keys.contains(&release.signer) {
                trusted.extend(release.value.measurements);
            }
        }
        Ok(trusted)
    }

    pub(crate) fn accept_unrevoked(&self, measurement: &Measurement) -> Result<(), Refusal> {
        // A launch measurement revokes whatever was booted under it.
        if self.revoked.iter().any(|revoked| measurement.0.starts_with(&revoked.0)) {
            return Err(mismatch("your policy has revoked this node", "another measurement", measurement));
        }
        Ok(())
    }

    fn accept_program(&self, facts: &Facts, trusted: &[Measurement]) -> Result<Option<Caveat>, Refusal> {
        self.accept_unrevoked(&facts.measurement)?;
        self.accept_unrevoked(&Measurement(facts.registers.iter().flat_map(|(_, value)| value).copied().collect()))?;
        // For each pin that fits this platform: how many registers agree, and the first that does not.
        let compared = trusted.iter().filter_map(|Measurement(pinned)| {
            let mut rest = &pinned[..];
            let pairs = facts
                .registers_in(pinned.len())?
                .into_iter()
                .map(|(name, found)| (name, rest.split_off(..found.len()).unwrap_or_default(), found));
            let difference = pairs.enumerate().find(|(_, (_, expected, found))| expected != found);
            Some((pinned.len(), difference))
        });
        let best = compared.max_by_key(|(length, difference)| (difference.map_or(usize::MAX, |it| it.0), *length));
        let what = "this is a program that you have not trusted";
        match best {
            Some((length, None)) => Ok((length < facts.measurement.0.len()).then_some(Caveat::FirmwareOnly)),
            Some((_, Some((_, (name, expected, found))))) => {
                let others = if trusted.len() > 1 { ", or another of your policy's" } else { "" };
                let expected = format!("{name} {}{others}", hex::encode(expected));
                Err(mismatch(what, expected, format!("{name} {}", hex::encode(found))))
            }
            None => {
                let none = format!("a measurement for `{}`, of which you gave none", facts.platform);
                Err(mismatch(what, none, format!("measurement {}", facts.measurement)))
            }
        }
    }

    /// Gives the status that was accepted. SNP has one only if the policy has lowest levels for it.
    pub(crate) fn accept_firmware(&self, facts: &Facts) -> Result<Option<TcbStatus>, Refusal> {
        let floor = facts.snp.and_then(|(product, found)| Some((*self.snp_lowest.get(&product)?, found)));
        if let Some((product, _)) = facts.snp.filter(|_| floor.is_none() && !self.snp_lowest.is_empty()) {
            let listed: Vec<_> = self.snp_lowest.keys().map(|product| format!("{product:?}")).collect();
            return Err(mismatch(
                "your policy has no lowest firmware for this CPU",
                listed.join(" or "),
                format!("{product:?}"),
            ));
        }
        let by_floor = floor.map(|(floor, found)| TcbStatus::up_to_date(floor.lowest(found) == floor));
        let Some(status) = by_floor.or(facts.status.clone()) else { return Ok(None) };
        let applies = |grace: &&Grace| {
            let covered =
                |listed: &Vec<_>| !facts.advisories.is_empty() && facts.advisories.iter().all(|it| listed.contains(it));
            grace.status == status
                && grace.platform.is_none_or(|platform| platform == facts.platform)
                && grace.advisories.as_ref().is_none_or(covered)
        };
        let grace = self.grace.iter().filter(applies).map(|grace| grace.until).max();
        if status == TcbStatus::up_to_date(true) || self.allow_tcb.contains(&status) || grace >= Some(facts.at) {
            return Ok(Some(status));
        }
        let allowed = self.allow_tcb.iter().fold("UpToDate".to_owned(), |all, status| format!("{all} or {status}"));
        let (expected, mut found) = match floor {
            Some((floor, found)) => (format!("at least {floor}"), format!("{status}: {found}")),
            None => (format!("TCB status {allowed}"), format!("TCB status {status} ({})", facts.advisories.join(", "))),
        };
        found.extend(grace.map(|until| format!(", whose grace ended at {}", date(until))));
        Err(mismatch("the platform's firmware is not acceptable", expected, found))
    }
}
