//! The table at the end of an OVMF file, which tells a hypervisor how to set up a confidential VM.

use crate::{guid, number};

const FOOTER: u128 = 0x96b582de_1fb2_45f7_baea_a366c55a082d;
/// The reset vector follows the table.
const TAIL: usize = 32;
/// Each entry ends with its length in two bytes, and its GUID.
const TRAILER: usize = 18;

/// The first word of the entry with this GUID.
pub fn entry(firmware: &[u8], wanted: u128) -> Option<usize> {
    let footer = last(firmware.get(..firmware.len().checked_sub(TAIL)?)?);
    let (_, mut table, _) = footer.filter(|(id, ..)| *id == guid(FOOTER))?;
    loop {
        let (id, data, before) = last(table)?;
        if id == guid(wanted) {
            return number(data, 0, 4);
        }
        table = before;
    }
}

/// The last entry's GUID and data, and what comes before it.
fn last(table: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (rest, trailer) = table.split_at_checked(table.len().checked_sub(TRAILER)?)?;
    let length = number(trailer, 0, 2)?.checked_sub(TRAILER)?;
    let (before, data) = rest.split_at(rest.len().checked_sub(length)?);
    Some((&trailer[2..], data, before))
}

/// The sections of `size` bytes each in the list that the entry with this GUID points to.
pub fn sections<'a>(
    firmware: &'a [u8],
    entry_guid: u128,
    signature: &[u8],
    size: usize,
) -> Option<impl Iterator<Item = &'a [u8]>> {
    let list = firmware.get(firmware.len().checked_sub(entry(firmware, entry_guid)?)?..)?;
    let is_known = list.starts_with(signature) && number(list, 8, 4)? == 1;
    Some(list.get(16..16 + size * number(list, 12, 4)?).filter(|_| is_known)?.chunks(size))
}
