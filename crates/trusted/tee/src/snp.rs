//! AMD SEV-SNP, where the node's own kernel talks to the firmware.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::SecretKey;
use cloister_wire::attestation::{Evidence, ReportData, part};
use cloister_wire::roster::Platform;

use crate::tsm::Tsm;
use crate::{Device, Devices, Tee, bad};

/// The fields that a derived key depends on: the guest's policy, with its debug bit; the
/// measurement; and the firmware level in the request.
const KEY_FIELDS: u64 = 1 << 0 | 1 << 3 | 1 << 5;
/// The entry for a VLEK in the host's table of certificates (GHCB specification, publication 56421).
const VLEK: [u8; 16] = 0xa8074bc2_a25a_483e_aae6_39c045a0b8a1_u128.to_be_bytes();

pub struct Snp {
    reports: Tsm,
    devices: Arc<dyn Devices>,
}

impl Snp {
    pub fn open(devices: Arc<dyn Devices>) -> io::Result<Self> {
        Ok(Self { reports: Tsm::open(devices.clone(), "sev_guest")?, devices })
    }
}

impl Tee for Snp {
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence> {
        let [report, table] = self.reports.report(data, ["outblob", "auxblob"])?;
        // AMD gives a VLEK's certificate only to the cloud, so this is the one place to get it.
        let endorsements = vlek(&table).map(|der| (part::VLEK.into(), Bytes::copy_from_slice(der)));
        Ok(Evidence {
            platform: Platform::Snp,
            report: report.into(),
            endorsements: endorsements.into_iter().collect(),
        })
    }

    fn sealing_secret(&self, firmware: &[u8]) -> io::Result<Option<SecretKey>> {
        let level: [u8; 8] = firmware.try_into().map_err(|_| bad("the roster names no firmware level"))?;
        // The root key and a reserved word; the fields; the VMPL and the guest's version; the level.
        let request = [[0; 8], KEY_FIELDS.to_le_bytes(), [0; 8], level].concat();
        let response = self.devices.exchange(Device::SnpKeys, &request)?;
        match (
            response.first_chunk().map(|status| u32::from_le_bytes(*status)),
            response.get(0x20..).and_then(<[u8]>::first_chunk),
        ) {
            (Some(0), Some(key)) => Ok(Some(SecretKey::from_bytes(*key))),
            (status, _) => Err(bad(format!(
                "the firmware derives no key (status {:#x}): it may be older than when the cluster was founded",
                status.unwrap_or(u32::MAX)
            ))),
        }
    }
}

/// Each entry is a GUID, an offset and a length. One of zeros ends the table.
fn vlek(table: &[u8]) -> Option<&[u8]> {
    let entry =
        table.as_chunks::<24>().0.iter().take_while(|entry| **entry != [0; 24]).find(|it| it.starts_with(&VLEK))?;
    let [offset, length] = [16, 20].map(|at| u32::from_le_bytes([0, 1, 2, 3].map(|index| entry[at + index])) as usize);
    table.get(offset..)?.get(..length)
}
