//! The `sim` platform, which protects nothing: its evidence is signed with a published key, and its
//! sealing key is the host's.

use std::fs::File;
use std::io;

use cloister_crypto::{Digest, Hasher, SecretKey};
use cloister_wire::attestation::{Evidence, ReportData, SimReport};
use cloister_wire::roster::{Measurement, Platform};
use cloister_wire::{Format, Signed};

use crate::Tee;

pub struct Sim {
    measurement: Measurement,
    key: SecretKey,
}

impl Sim {
    /// Measures this program.
    pub fn new(key: &[u8]) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        io::copy(&mut File::open("/proc/self/exe")?, &mut hasher)?;
        Ok(Self { measurement: Measurement(hasher.finish().0.into()), key: SecretKey::from_bytes(Digest::of(key).0) })
    }
}

impl Tee for Sim {
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence> {
        let report = Signed::new(&SimReport { measurement: self.measurement.clone(), data: *data }, &SimReport::key());
        Ok(Evidence { platform: Platform::Sim, report: report.encode().into(), endorsements: [].into() })
    }

    /// Unlike hardware's, this does not depend on the measurement, so data survives a rebuild.
    fn sealing_secret(&self, _: &[u8]) -> io::Result<Option<SecretKey>> {
        Ok(Some(self.key.clone()))
    }
}
