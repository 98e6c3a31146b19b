//! `sim`, whose reports anyone can sign.

use cloister_wire::attestation::{Evidence, SimReport, part};
use cloister_wire::roster::Platform;
use cloister_wire::{Format, Signed};

use crate::facts::Facts;
use crate::refusal::{Refusal, ensure};

pub fn extract(evidence: &Evidence, at: u64) -> Result<Facts, Refusal> {
    let report = Signed::<SimReport>::decode_canonical(&evidence.report)?.verify()?;
    ensure(report.signer == SimReport::key().public(), "the report is not signed by the `sim` key")?;
    ensure(evidence.endorsements.keys().all(|name| name == part::RELEASE), "`sim` has no vendor to endorse it")?;
    let SimReport { measurement, data } = report.value;
    Ok(Facts::new(Platform::Sim, vec![("measurement".into(), measurement.0)], &data.0, at))
}
