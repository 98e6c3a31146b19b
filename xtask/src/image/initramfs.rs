//! The image's only file system.

use std::io::Write;

use anyhow::Result;
use cpio::NewcBuilder;

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_555;
const DEVICE: u32 = 0o020_666;
const DATA: u32 = 0o100_444;

pub fn build(init: &[u8], node: &[u8], drivers: &[(&str, Vec<u8>)]) -> Result<Vec<u8>> {
    let folders = ["dev", "drivers", "etc", "proc", "sys"].map(|name| (name.to_owned(), FOLDER, &[][..]));
    let programs = [("init".into(), PROGRAM, init), ("cloister-node".into(), PROGRAM, node)];
    let drivers =
        (0..).zip(drivers).map(|(order, (name, bytes))| (format!("drivers/{order:02}-{name}.ko"), DATA, &bytes[..]));
    let mut archive = Vec::new();
    for (inode, (name, mode, bytes)) in (1..).zip(folders.into_iter().chain(programs).chain(drivers)) {
        let mut file = NewcBuilder::new(&name).ino(inode).mode(mode).write(&mut archive, bytes.len().try_into()?);
        file.write_all(bytes)?;
        file.finish()?;
    }
    // With no console, `init` starts with no standard streams, and Rust's runtime opens this in their place.
    NewcBuilder::new("dev/null").mode(DEVICE).rdev_major(1).rdev_minor(3).write(&mut archive, 0).finish()?;
    Ok(cpio::newc::trailer(archive)?)
}
