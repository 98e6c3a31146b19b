//! A unified kernel image: systemd's stub, with the kernel and all that it needs as further sections.

use anyhow::{Context, Result, ensure};

const FILE_ALIGNMENT: usize = 512;
const PAGE: usize = 4096;
/// Initialised data that can be read.
const DATA: usize = 0x4000_0040;

pub fn build(stub: &[u8], cmdline: &str, initrd: &[u8], kernel: &[u8]) -> Result<Vec<u8>> {
    let word = |at: usize| Some(u32::from_le_bytes(*stub.get(at..)?.first_chunk()?) as usize);
    let layout = || {
        let header = word(0x3c)?;
        let (sections, optional) = (word(header + 6)? & 0xffff, header + 24);
        Some((
            header,
            sections,
            optional + (word(header + 20)? & 0xffff),
            word(optional + 56)?,
            word(optional + 60)?,
            word(header + 12)?,
        ))
    };
    let (header, sections, table, mut end, headers_end, symbols) = layout().context("the stub is no PE file")?;
    let added = [(".cmdline", cmdline.as_bytes()), (".initrd", initrd), (".linux", kernel)];
    ensure!(table + 40 * (sections + added.len()) <= headers_end, "the stub has no room for more sections");

    // The table of symbols is dropped, so that the new sections follow the old with no gap.
    let mut file = stub.get(..symbols).context("the stub is cut short")?.to_vec();
    let put =
        |file: &mut Vec<u8>, at: usize, value: usize| file[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
    for (index, (name, bytes)) in (sections..).zip(added) {
        let (entry, start, address) = (table + 40 * index, file.len(), end.next_multiple_of(PAGE));
        let stored = bytes.len().next_multiple_of(FILE_ALIGNMENT);
        file[entry..entry + name.len()].copy_from_slice(name.as_bytes());
        for (offset, value) in [(8, bytes.len()), (12, address), (16, stored), (20, start), (36, DATA)] {
            put(&mut file, entry + offset, value);
        }
        file.extend(bytes);
        file.resize(start + stored, 0);
        end = address + stored;
    }
    // The number of sections and a time of zero; no symbols; the size in memory; no checksum.
    for (offset, value) in [(6, sections + added.len()), (12, 0), (16, 0), (24 + 56, end), (24 + 64, 0)] {
        put(&mut file, header + offset, value);
    }
    Ok(file)
}
