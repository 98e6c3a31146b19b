//! The two Debian packages that go into the image, pinned by their hashes.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::shell::{Run, command, repository};

const KERNEL: &str = "6.12.122+deb12-cloud-amd64";
const PACKAGES: [(&str, &str, &str); 2] = [
    (
        "linux-image-6.12.122+deb12-cloud-amd64",
        "6.12.122-1~deb12u1",
        "95d806d878289b463e581b1e8c186bb657f336befb09d0b89f61955132b5b099",
    ),
    // Later stubs record more events, which `cloister measure` would have to learn.
    ("systemd-boot-efi", "252.39-1~deb12u2", "8f2b81bdcfafc466882a0cae460272dbf10d8d97c6a3c1c6ea33038c155a2f5e"),
];
/// Each comes after those that it needs.
const DRIVERS: &[&[&str]] = &[
    // The cipher of SNP's guest requests, and reports on SNP and TDX.
    &["crypto_null", "gf128mul", "ghash-generic", "gcm", "configfs", "tsm", "sev-guest", "tdx-guest"],
    // The network cards of QEMU, Azure and Google Cloud.
    &["failover", "net_failover", "virtio_net", "hv_vmbus", "hv_netvsc", "gve"],
];

pub struct Inputs(PathBuf);

impl Inputs {
    pub fn fetch() -> Result<Self> {
        let folder = repository("target/image-inputs");
        let unpacked = folder.join("unpacked");
        let _ = fs::remove_dir_all(&unpacked);
        fs::create_dir_all(&unpacked)?;
        for (package, version, hash) in PACKAGES {
            let file = format!("{package}_{version}_amd64.deb");
            let run = |program, arguments: &[&str]| command(program, arguments).current_dir(&folder).read();
            if !folder.join(&file).exists() {
                let advice = || format!("run `apt-get update` on Debian 12, or put {file} in target/image-inputs");
                run("apt-get", &["download", &format!("{package}={version}")]).with_context(advice)?;
            }
            ensure!(run("sha256sum", &[&file])?.starts_with(hash), "{file} does not have the hash {hash}");
            run("dpkg-deb", &["--extract", &file, "unpacked"])?;
        }
        Ok(Self(unpacked))
    }

    pub fn kernel(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.0.join(format!("boot/vmlinuz-{KERNEL}")))?)
    }

    pub fn stub(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.0.join("usr/lib/systemd/boot/efi/linuxx64.efi.stub"))?)
    }

    /// The drivers' names and contents, in the order in which they load.
    pub fn drivers(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let files: Vec<_> = WalkDir::new(self.0.join("lib/modules")).into_iter().collect::<Result<_, _>>()?;
        let read = |name: &'static str| {
            let file = files.iter().find(|file| *file.file_name() == *format!("{name}.ko.xz"));
            let file = file.with_context(|| format!("the kernel has no driver {name}"))?.path();
            command("xz", &["--decompress"]).arg(file).run()?;
            Ok((name, fs::read(file.with_extension(""))?))
        };
        DRIVERS.concat().into_iter().map(read).collect()
    }
}
