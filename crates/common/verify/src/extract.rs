//! Checks a platform's signature, and extracts what it signed.

use cloister_wire::attestation::{Evidence, ReportData, SimReport};
use cloister_wire::roster::{Measurement, Platform};
use cloister_wire::{Format, Signed};

use crate::refusal::{Refusal, ensure};

/// What a platform signed. No policy has judged it yet.
pub(crate) struct Extracted {
    pub measurement: Measurement,
    pub data: ReportData,
}

pub(crate) fn extract(evidence: &Evidence) -> Result<Extracted, Refusal> {
    match evidence.platform {
        Platform::Sim => sim(evidence),
        other => Err(Refusal::Unsupported(other)),
    }
}

fn sim(evidence: &Evidence) -> Result<Extracted, Refusal> {
    let report = Signed::<SimReport>::decode_canonical(&evidence.report)?.verify()?;
    ensure(report.signer == SimReport::key().public(), "the report is not signed by the `sim` key")?;
    ensure(evidence.endorsements.is_empty(), "`sim` evidence comes with no endorsements")?;
    Ok(Extracted { measurement: report.value.measurement, data: report.value.data })
}
