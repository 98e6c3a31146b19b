//! A disk with one partition, which holds the one program that UEFI firmware boots by default.

use std::io::{Cursor, Write};

use anyhow::Result;
use fatfs::{FatType, FileSystem, FormatVolumeOptions, FsOptions};
use gptman::{GPT, GPTPartitionEntry};

const MIB: usize = 1 << 20;
const SECTOR: usize = 512;
/// The type of an EFI system partition, as a disk stores it.
const SYSTEM: [u8; 16] = *b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";

pub fn build(program: &[u8]) -> Result<Vec<u8>> {
    // Clouds want whole mebibytes, and FAT32 at least 33 of them.
    let length = program.len().next_multiple_of(MIB) + 34 * MIB;
    let mut disk = vec![0; MIB + length + MIB];

    let mut partition = Cursor::new(&mut disk[MIB..MIB + length]);
    fatfs::format_volume(&mut partition, FormatVolumeOptions::new().fat_type(FatType::Fat32).bytes_per_cluster(512))?;
    let volume = FileSystem::new(partition, FsOptions::new())?;
    volume.root_dir().create_dir("EFI")?.create_dir("BOOT")?.create_file("BOOTX64.EFI")?.write_all(program)?;
    volume.unmount()?;

    let mut disk = Cursor::new(disk);
    let mut table = GPT::new_from(&mut disk, SECTOR as u64, *b"Cloister disk 01")?;
    table[1] = GPTPartitionEntry {
        partition_type_guid: SYSTEM,
        unique_partition_guid: *b"Cloister boot 01",
        starting_lba: (MIB / SECTOR) as u64,
        ending_lba: ((MIB + length) / SECTOR - 1) as u64,
        attribute_bits: 0,
        partition_name: "Cloister".into(),
    };
    GPT::write_protective_mbr_into(&mut disk, SECTOR as u64)?;
    table.write_into(&mut disk)?;
    Ok(disk.into_inner())
}
