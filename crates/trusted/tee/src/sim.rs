//! The `sim` platform, which protects nothing: its evidence is signed with a published key, and its
//! sealing key is a file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cloister_crypto::{Hasher, SecretKey};
use cloister_wire::attestation::{Evidence, ReportData, SimReport};
use cloister_wire::roster::{Measurement, Platform, Roster};
use cloister_wire::{Format, Signed};
use serde::{Deserialize, Serialize};

use crate::Tee;

/// A pretended TEE.
pub struct Sim {
    measurement: Measurement,
    key_file: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct KeyFile(SecretKey);

impl Format for KeyFile {
    const NAME: &'static str = "sim sealing key";
}

impl Sim {
    /// Measures this program. The sealing key is in `key_file`, which is made on first use.
    pub fn new(key_file: PathBuf) -> io::Result<Self> {
        let mut hasher = Hasher::default();
        io::copy(&mut File::open("/proc/self/exe")?, &mut hasher)?;
        Ok(Self { measurement: Measurement(hasher.finish().0.into()), key_file })
    }
}

impl Tee for Sim {
    fn platform(&self) -> Platform {
        Platform::Sim
    }

    fn measurement(&self) -> &Measurement {
        &self.measurement
    }

    fn evidence(&self, data: &ReportData) -> io::Result<Evidence> {
        let report = Signed::new(&SimReport { measurement: self.measurement.clone(), data: *data }, &SimReport::key());
        Ok(Evidence { platform: Platform::Sim, report: report.encode().into(), endorsements: [].into() })
    }

    /// Unlike hardware's, this key does not depend on the measurement, so data survives a rebuild.
    fn sealing_key(&self, roster: &Roster) -> io::Result<SecretKey> {
        if !self.key_file.try_exists()? {
            create(&self.key_file)?;
        }
        let KeyFile(key) = KeyFile::decode(&fs::read(&self.key_file)?)
            .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        Ok(key.derive("cloister sealing key", &[&roster.encode()]))
    }
}

/// The key is durable before anything is sealed under it.
fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&KeyFile(SecretKey::generate()).encode())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
