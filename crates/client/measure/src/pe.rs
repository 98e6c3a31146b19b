//! The bytes of a UEFI program that firmware hashes (Authenticode): all but its checksum and signatures.

use crate::number;

pub fn measured_bytes(file: &[u8]) -> Option<Vec<u8>> {
    let header = number(file, 0x3c, 4)?;
    let optional = header + 24;
    if file.get(header..header + 4)? != b"PE\0\0" || number(file, optional, 2)? != 0x20b {
        return None;
    }
    let (checksum, signatures, headers_end) = (optional + 64, optional + 144, number(file, optional + 60, 4)?);
    let table = optional + number(file, header + 20, 2)?;
    let section = |index| {
        let (length, start) = (number(file, table + 40 * index + 16, 4)?, number(file, table + 40 * index + 20, 4)?);
        Some(start..start + length)
    };
    let mut sections = (0..number(file, header + 6, 2)?).map(section).collect::<Option<Vec<_>>>()?;
    sections.sort_by_key(|section| section.start);

    let covered = headers_end + sections.iter().map(ExactSizeIterator::len).sum::<usize>();
    let rest = covered..file.len().checked_sub(number(file, signatures + 4, 4)?)?;
    let ranges =
        [0..checksum, checksum + 4..signatures, signatures + 8..headers_end].into_iter().chain(sections).chain([rest]);
    Some(ranges.map(|range| file.get(range)).collect::<Option<Vec<_>>>()?.concat())
}
