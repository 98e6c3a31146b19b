//! What a platform signed, in one shape for all platforms.

use cloister_wire::roster::{Measurement, Platform};

use crate::firmware::{Product, SnpTcb, TcbStatus};

/// What a vendor's signatures vouch for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Facts {
    /// Where it runs.
    pub platform: Platform,
    /// What it runs, as a roster names it.
    pub measurement: Measurement,
    /// Each register by its vendor's name, the launch measurement first.
    pub registers: Vec<(String, Vec<u8>)>,
    /// What the measured program asked to have signed.
    pub data: Vec<u8>,
    /// Whether the host can look inside.
    pub debug: bool,
    /// The state of its firmware: Intel's verdict, or on SNP that of the policy's lowest levels.
    pub status: Option<TcbStatus>,
    /// Intel's advisories that apply to that firmware.
    pub advisories: Vec<String>,
    /// On SNP, the CPU, and the lowest firmware that the VM has run under.
    pub snp: Option<(Product, SnpTcb)>,
    /// What the evidence leaves open.
    pub caveats: Vec<Caveat>,
    /// The time at which all this was judged, in seconds since 1970.
    pub at: u64,
}

/// A gap in evidence that is genuine. A node's evidence may have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Caveat {
    /// No revocation list came with it.
    #[error("revocation is unchecked\n  expected  AMD's revocation list\n  found     none")]
    NoRevocationList,
    /// It was asked for below the most privileged level, by code that the measurement need not cover.
    #[error("code that was not measured may have asked for the report\n  expected  VMPL 0\n  found     VMPL {0}")]
    Vmpl(u32),
    /// Only the launch measurement was compared, though the kernel is loaded after it.
    #[error(
        "the kernel is unchecked\n  expected  a measurement with the boot's registers\n  found     only the firmware's"
    )]
    FirmwareOnly,
    /// AMD does not rate firmware, and the policy does not either.
    #[error(
        "the firmware's level is unchecked\n  expected  `snp_lowest` in your policy, or --allow-tcb OutOfDate\n  found     neither"
    )]
    AnyFirmware,
}

impl Facts {
    /// `registers` has the launch measurement first.
    pub(crate) fn new(platform: Platform, registers: Vec<(String, Vec<u8>)>, data: &[u8], at: u64) -> Self {
        let measurement = measurement_of(platform, &registers);
        let (advisories, caveats) = (Vec::new(), Vec::new());
        let data = data.into();
        Self { platform, measurement, registers, data, debug: false, status: None, advisories, snp: None, caveats, at }
    }

    /// The registers that a pinned measurement of this length stands for.
    pub(crate) fn registers_in(&self, length: usize) -> Option<Vec<&(String, Vec<u8>)>> {
        let is_tdx = self.platform == Platform::Tdx;
        let all = self.registers.iter();
        let forms: [Vec<_>; 3] = [
            all.clone().take(1).collect(),
            all.clone().filter(|(name, _)| is_identifying(self.platform, name)).collect(),
            all.filter(|_| is_tdx).collect(),
        ];
        forms.into_iter().find(|form| form.iter().map(|(_, value)| value.len()).sum::<usize>() == length)
    }
}

/// RTMR0 varies with a VM's size, and RTMR3 is the running system's own. Nitro's PCR0 covers the rest.
fn is_identifying(platform: Platform, register: &str) -> bool {
    match platform {
        Platform::Tdx => !["RTMR0", "RTMR3"].contains(&register),
        Platform::Nitro => register == "PCR0",
        _ => true,
    }
}

pub(crate) fn measurement_of(platform: Platform, registers: &[(String, Vec<u8>)]) -> Measurement {
    let identifying = registers.iter().filter(|(name, _)| is_identifying(platform, name));
    Measurement(identifying.flat_map(|(_, value)| value).copied().collect())
}
