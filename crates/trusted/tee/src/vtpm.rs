//! SEV-SNP under a paravisor, as on Azure, where the node talks only to a TPM inside its VM.
//!
//! Commands are laid out as in part 3 of the TPM 2.0 library specification.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::attestation::{Evidence, QUOTED_PCRS, ReportData, part};
use cloister_wire::roster::Platform;

use crate::{Device, Devices, Tee, bad};

/// Where the paravisor leaves its report, and the key that the report vouches for.
const REPORT_INDEX: [u8; 4] = 0x0140_0001_u32.to_be_bytes();
const ATTESTATION_KEY: [u8; 4] = 0x8100_0003_u32.to_be_bytes();
const OWNER: [u8; 4] = 0x4000_0001_u32.to_be_bytes();
/// An authorisation area with one empty password.
const NO_PASSWORD: [u8; 13] = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];
const KEYS_OWN_SCHEME: [u8; 2] = [0, 0x10];
const NV_READ: u32 = 0x14e;
const QUOTE: u32 = 0x158;
const NV_READ_PUBLIC: u32 = 0x169;
const PCR_READ: u32 = 0x17e;
const READ_STEP: u16 = 512;
/// `TPM_RC_YIELDED`, `TPM_RC_TESTING` and `TPM_RC_RETRY`, which ask for the command again.
const AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];

pub struct Paravisor {
    devices: Arc<dyn Devices>,
    report: Bytes,
    claims: Bytes,
}

impl Paravisor {
    pub fn open(devices: Arc<dyn Devices>) -> io::Result<Self> {
        let stored = read_index(&*devices)?;
        let (report, claims) = split(&stored).ok_or_else(|| bad("the TPM holds no paravisor's report of SNP"))?;
        Ok(Self { devices, report: stored.slice_ref(report), claims: stored.slice_ref(claims) })
    }
}

impl Tee for Paravisor {
    fn evidence(&self, data: &ReportData) -> io::Result<Evidence> {
        // A TPM takes no more than a hash, and the rest of a report's data is zeros.
        let parameters: [&[u8]; 4] = [&[0, 32], &data.0[..32], &KEYS_OWN_SCHEME, &QUOTED_PCRS];
        let mut quoted = command(&*self.devices, QUOTE, Some(&ATTESTATION_KEY), &parameters)?;
        let quote = quoted.sized()?;
        // After the scheme and the hash.
        let signature = quoted.skip(4)?.sized()?;

        let mut read = command(&*self.devices, PCR_READ, None, &[&QUOTED_PCRS])?;
        // After a counter, the selection and the number of values.
        read.skip(4 + QUOTED_PCRS.len() + 4)?;
        let pcrs = [read.sized()?, read.sized()?, read.sized()?].concat().into();

        let parts = [
            (part::RUNTIME_CLAIMS, self.claims.clone()),
            (part::TPM_QUOTE, quote),
            (part::TPM_SIGNATURE, signature),
            (part::PCRS, pcrs),
        ];
        let endorsements = parts.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect();
        Ok(Evidence { platform: Platform::Snp, report: self.report.clone(), endorsements })
    }
}

/// A header of 32 bytes and the hardware's report; then five words, of which the third says that it
/// is SNP's and the last gives the length of the claims, which follow.
fn split(stored: &[u8]) -> Option<(&[u8], &[u8])> {
    let (report, rest) = stored.strip_prefix(b"HCLA")?.get(28..)?.split_at_checked(0x4a0)?;
    let (words, claims) = rest.split_at_checked(20)?;
    let [_, _, [2, 0, 0, 0], _, length] = words.as_chunks().0 else { return None };
    Some((report, claims.get(..u32::from_le_bytes(*length) as usize)?))
}

fn read_index(devices: &dyn Devices) -> io::Result<Bytes> {
    let public = command(devices, NV_READ_PUBLIC, None, &[&REPORT_INDEX])?.sized()?;
    let length = public.last_chunk().map_or(0, |length| u16::from_be_bytes(*length));
    let mut stored = Vec::new();
    for offset in (0..length).step_by(READ_STEP.into()) {
        let [size, offset] = [READ_STEP.min(length - offset), offset].map(u16::to_be_bytes);
        stored.extend(command(devices, NV_READ, Some(&[OWNER, REPORT_INDEX].concat()), &[&size, &offset])?.sized()?);
    }
    Ok(stored.into())
}

/// Runs a command, and gives the parameters of its response. `authorised` handles get an empty password.
fn command(devices: &dyn Devices, code: u32, authorised: Option<&[u8]>, parameters: &[&[u8]]) -> io::Result<Fields> {
    let (tag, session) =
        authorised.map_or((0x8001_u16, Vec::new()), |handles| (0x8002, [handles, &NO_PASSWORD].concat()));
    let body = [session, parameters.concat()].concat();
    let request =
        [&tag.to_be_bytes()[..], &(10 + body.len() as u32).to_be_bytes(), &code.to_be_bytes(), &body].concat();
    let mut status = 0;
    for _ in 0..10 {
        let mut response = Fields(devices.exchange(Device::Tpm, &request)?.into());
        status = response.skip(6)?.number(4)?;
        if status == 0 {
            // With a session, the parameters' length comes first.
            response.skip(if authorised.is_some() { 4 } else { 0 })?;
            return Ok(response);
        }
        if !AGAIN.contains(&status) {
            break;
        }
    }
    Err(bad(format!("the TPM refused command {code:#x} with {status:#x}")))
}

/// The unread rest of a response.
struct Fields(Bytes);

impl Fields {
    fn take(&mut self, length: usize) -> io::Result<Bytes> {
        if length > self.0.len() { Err(bad("the TPM's response is cut short")) } else { Ok(self.0.split_to(length)) }
    }

    fn skip(&mut self, length: usize) -> io::Result<&mut Self> {
        self.take(length).map(|_| self)
    }

    fn number(&mut self, length: usize) -> io::Result<u32> {
        Ok(self.take(length)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    fn sized(&mut self) -> io::Result<Bytes> {
        let length = self.number(2)?;
        self.take(length as usize)
    }
}
