//! The platforms that a node runs on, behind one trait.
//!
//! Internal to Cloister: this crate's interface changes without notice.

mod devices;
mod nitro;
mod sgx;
mod sim;
mod snp;
mod tsm;
mod vtpm;

use std::io;
use std::sync::Arc;

use cloister_crypto::SecretKey;
use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::roster::Platform;
pub use devices::{Device, Devices, Machine};

/// What a trusted execution environment offers a node.
pub trait Tee: Send + Sync {
    /// Evidence that this node asked for `data`. It may block: hardware is slow to sign.
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence>;

    /// A secret that only this program can derive, on this machine, launched as it was, under the
    /// `firmware` of its roster or newer. A platform that has none gives `None`.
    fn sealing_secret(&self, _firmware: &[u8]) -> io::Result<Option<SecretKey>> {
        Ok(None)
    }
}

/// The platform that was asked for, or an error. No platform ever stands in for another.
pub fn open(platform: Platform, devices: Arc<dyn Devices>, sim_key: &[u8]) -> io::Result<Arc<dyn Tee>> {
    Ok(match platform {
        Platform::Sim => Arc::new(sim::Sim::new(sim_key)?),
        Platform::Snp => match snp::Snp::open(devices.clone()) {
            Ok(direct) => Arc::new(direct),
            Err(direct) => Arc::new(vtpm::Paravisor::open(devices).map_err(|other| bad(format!("{direct}; {other}")))?),
        },
        Platform::Tdx => Arc::new(tsm::Tdx::open(devices)?),
        Platform::Sgx => Arc::new(sgx::Gramine::open(devices)?),
        Platform::Nitro => Arc::new(nitro::Nitro(devices)),
    })
}

fn bad(cause: impl Into<String>) -> io::Error {
    io::Error::other(cause.into())
}
