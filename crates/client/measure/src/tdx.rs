//! MRTD: what the TDX module measures while KVM adds the firmware's pages.

use cloister_crypto::sha384;

use crate::{number, ovmf};

const METADATA: u128 = 0xe47a6535_984a_4798_865e_4685a7bf8ec2;
const PAGE: usize = 4096;
const CHUNK: usize = 256;
const EXTENDED: usize = 1;
/// Such a section is added after the launch, and leaves no trace.
const ADDED_LATER: usize = 2;
/// More than any firmware adds before its launch.
const MOST_BYTES: usize = 256 << 20;

/// The measurement of a firmware, or `None` if it is not built for TDX.
pub fn mrtd(firmware: &[u8]) -> Option<[u8; 48]> {
    let mut log = Vec::new();
    let record = |log: &mut Vec<u8>, operation: &str, address: usize| {
        let mut entry = [0; 128];
        entry[..operation.len()].copy_from_slice(operation.as_bytes());
        entry[16..24].copy_from_slice(&(address as u64).to_le_bytes());
        log.extend(entry);
    };
    for section in ovmf::sections(firmware, METADATA, b"TDVF", 32)? {
        let (offset, address, attributes) = (number(section, 0, 4)?, number(section, 8, 8)?, number(section, 28, 4)?);
        let length = number(section, 16, 8).filter(|length| log.len() + length.min(&MOST_BYTES) < MOST_BYTES)?;
        for page in (0..length).step_by(PAGE) {
            if attributes & ADDED_LATER == 0 {
                record(&mut log, "MEM.PAGE.ADD", address.checked_add(page)?);
            }
            for chunk in (page..page + PAGE).step_by(CHUNK).filter(|_| attributes & EXTENDED != 0) {
                record(&mut log, "MR.EXTEND", address.checked_add(chunk)?);
                log.extend(firmware.get(offset + chunk..)?.get(..CHUNK)?);
            }
        }
    }
    Some(sha384(&[&log]))
}
