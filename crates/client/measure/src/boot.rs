//! What UEFI firmware and the kernel record while the disk boots (TCG PC Client firmware profile).

use cloister_crypto::{Digest, sha384};

use crate::{Image, number, pe};

const SECTOR: usize = 512;
const SEPARATOR: [u8; 4] = [0; 4];

/// The events of a boot in their order, each with the PCR that it goes to.
pub struct Boot(Vec<(u8, Vec<u8>)>);

impl Boot {
    /// The boot of `image`, or `None` if its parts are damaged.
    pub fn of(image: &Image) -> Option<Self> {
        let command_line = image.cmdline.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect();
        Some(Self(vec![
            (4, b"Calling EFI Application from Boot Option".into()),
            (2, SEPARATOR.into()),
            (4, SEPARATOR.into()),
            (5, SEPARATOR.into()),
            (5, partitions(&image.disk)?),
            (4, pe::measured_bytes(&image.program)?),
            (4, pe::measured_bytes(&image.kernel)?),
            (9, command_line),
            (9, image.initrd.clone()),
            (5, b"Exit Boot Services Invocation".into()),
            (5, b"Exit Boot Services Returned with Success".into()),
        ]))
    }

    /// A PCR of a TPM's SHA-256 bank.
    pub fn pcr(&self, index: u8) -> [u8; 32] {
        let events = self.0.iter().filter(|(pcr, _)| *pcr == index);
        events.fold([0; 32], |value, (_, event)| Digest::of(&[value, Digest::of(event).0].concat()).0)
    }

    /// TDX's RTMR1 and RTMR2, which stand for PCRs 2 to 6 and 8 to 15. The first gets one separator for all.
    pub fn rtmrs(&self) -> [[u8; 48]; 2] {
        [2..=6, 8..=15].map(|pcrs| {
            let events = self.0.iter().filter(|(pcr, event)| pcrs.contains(pcr) && (*pcr == 2 || *event != SEPARATOR));
            events.fold([0; 48], |value, (_, event)| sha384(&[&value, &sha384(&[event])]))
        })
    }
}

/// `UEFI_GPT_DATA`: the partition table's header, and the entries that are in use.
fn partitions(disk: &[u8]) -> Option<Vec<u8>> {
    let header = disk.get(SECTOR..SECTOR + 92).filter(|header| header.starts_with(b"EFI PART"))?;
    let (start, size) =
        (number(header, 72, 8)?.checked_mul(SECTOR)?, number(header, 84, 4).filter(|size| *size >= 128)?);
    let entries = disk.get(start..)?.chunks_exact(size).take(number(header, 80, 4)?);
    let used: Vec<_> = entries.filter(|entry| entry[..16] != [0; 16]).collect();
    Some([header, &(used.len() as u64).to_le_bytes(), &used.concat()].concat())
}
