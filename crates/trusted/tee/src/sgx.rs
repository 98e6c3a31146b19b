//! Intel SGX, through the files that the Gramine library OS offers an enclave.

use std::io;
use std::sync::Arc;

use cloister_crypto::{Digest, SecretKey};
use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::roster::Platform;
use parking_lot::Mutex;

use crate::{Devices, Tee, bad};

/// The files hold one request at a time.
pub struct Gramine(Mutex<Arc<dyn Devices>>);

impl Gramine {
    pub fn open(devices: Arc<dyn Devices>) -> io::Result<Self> {
        let kind = devices.read("/dev/attestation/attestation_type")?;
        if kind.trim_ascii() != b"dcap" {
            return Err(bad(format!("Gramine's attestation is `{}`, not `dcap`", kind.trim_ascii().escape_ascii())));
        }
        Ok(Self(Mutex::new(devices)))
    }
}

impl Tee for Gramine {
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence> {
        let devices = self.0.lock();
        devices.write("/dev/attestation/user_report_data", &data.0)?;
        let report = devices.read("/dev/attestation/quote")?.into();
        Ok(Evidence { platform: Platform::Sgx, report, endorsements: [].into() })
    }

    /// Gramine derives this from the measurement, the debug flag and the CPU's present firmware level.
    fn sealing_secret(&self, _: &[u8]) -> io::Result<Option<SecretKey>> {
        let key = self.0.lock().read("/dev/attestation/keys/_sgx_mrenclave")?;
        if key.len() != 16 {
            return Err(bad("Gramine gave no sealing key"));
        }
        Ok(Some(SecretKey::from_bytes(Digest::labelled("cloister sgx key", &[&key]).0)))
    }
}
