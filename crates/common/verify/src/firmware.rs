//! The state of a platform's firmware.

use std::fmt;

use cloister_wire::roster::Platform;
use serde::{Deserialize, Serialize};

/// A status by Intel's name for it. `Revoked` is not among them, since nothing may allow it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TcbStatus(String);

impl TcbStatus {
    const NAMES: [&str; 8] = [
        "UpToDate",
        "OutOfDate",
        "SWHardeningNeeded",
        "ConfigurationNeeded",
        "ConfigurationAndSWHardeningNeeded",
        "OutOfDateConfigurationNeeded",
        "TDRelaunchAdvised",
        "TDRelaunchAdvisedConfigurationNeeded",
    ];

    pub(crate) fn up_to_date(is: bool) -> Self {
        Self(Self::NAMES[usize::from(!is)].into())
    }
}

impl std::str::FromStr for TcbStatus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::NAMES.into_iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
        known.map(|name| Self(name.into())).ok_or_else(|| format!("{text:?} is none of {}", Self::NAMES.join(", ")))
    }
}

impl TryFrom<String> for TcbStatus {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for TcbStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Time to patch: firmware of some status passes until a date.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grace {
    /// The platform, or any.
    pub platform: Option<Platform>,
    /// The status.
    pub status: TcbStatus,
    /// The only advisories that may apply, or any.
    pub advisories: Option<Vec<String>>,
    /// Its last moment, in seconds since 1970.
    pub until: u64,
}

/// A generation of AMD's EPYC, each of which has its own root key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are AMD's names")]
pub enum Product {
    Milan,
    Genoa,
    Turin,
}

impl Product {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Milan, Self::Genoa, Self::Turin];
}

/// The security versions of SNP's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SnpTcb {
    /// The boot loader.
    pub bootloader: u8,
    /// The secure processor's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The CPU's microcode.
    pub microcode: u8,
    /// The first mutable code, from Turin on.
    pub fmc: u8,
}

impl SnpTcb {
    /// Reads a `TCB_VERSION`, whose layout changed with Turin.
    pub fn read(product: Product, bytes: [u8; 8]) -> Self {
        match (product, bytes) {
            (Product::Turin, [fmc, bootloader, tee, snp, .., microcode]) => {
                Self { bootloader, tee, snp, microcode, fmc }
            }
            (_, [bootloader, tee, .., snp, microcode]) => Self { bootloader, tee, snp, microcode, fmc: 0 },
        }
    }

    pub(crate) fn write(self, product: Product) -> [u8; 8] {
        let Self { bootloader, tee, snp, microcode, fmc } = self;
        match product {
            Product::Turin => [fmc, bootloader, tee, snp, 0, 0, 0, microcode],
            _ => [bootloader, tee, 0, 0, 0, 0, snp, microcode],
        }
    }

    /// The lower of each version.
    pub(crate) fn lowest(self, other: Self) -> Self {
        Self {
            bootloader: self.bootloader.min(other.bootloader),
            tee: self.tee.min(other.tee),
            snp: self.snp.min(other.snp),
            microcode: self.microcode.min(other.microcode),
            fmc: self.fmc.min(other.fmc),
        }
    }
}

impl fmt::Display for SnpTcb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bootloader, tee, snp, microcode, fmc } = self;
        write!(f, "bootloader {bootloader}, tee {tee}, snp {snp}, microcode {microcode}, fmc {fmc}")
    }
}
