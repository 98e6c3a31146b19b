//! How QEMU launches the measured image. What `cloister measure` assumes is fixed here.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use cloister_link::net::{CALLER_PORT, HOST_PORT};
use cloister_wire::host::ALLOW_SIM;
use cloister_wire::limits::MIB;
use cloister_wire::roster::Platform;

pub(crate) const PROGRAM: &str = "qemu-system-x86_64";
/// Simultaneous multithreading is allowed, and debugging and migration are not.
const SNP: &str = "sev-snp-guest,id=tee,cbitpos=51,reduced-phys-bits=1,kernel-hashes=on,policy=0x30000";
/// Quotes come from Intel's quote generation service, at its usual port on the host.
const TDX: &str =
    r#"{"qom-type":"tdx-guest","id":"tee","quote-generation-socket":{"type":"vsock","cid":"2","port":"4050"}}"#;

/// A virtual machine for a node.
#[derive(Clone)]
pub struct Vm {
    /// The folder that `cargo xtask image` made.
    pub image: PathBuf,
    /// A build of OVMF for the platform. `sim` needs none.
    pub firmware: Option<PathBuf>,
    /// Its processors, whose number is measured on SNP.
    pub cpus: u32,
    /// Its bytes of memory.
    pub memory: u64,
}

impl Vm {
    pub(crate) fn arguments(
        &self,
        platform: Platform,
        door: SocketAddr,
        callers: SocketAddr,
    ) -> io::Result<Vec<String>> {
        let file = |path: &Path| {
            let named = |cause| io::Error::other(format!("{}: {cause}", path.display()));
            path.canonicalize()
                .map_err(named)?
                .into_os_string()
                .into_string()
                .map_err(|_| named(io::ErrorKind::InvalidFilename.into()))
        };
        let part = |name| file(&self.image.join(name));
        let firmware =
            || file(self.firmware.as_deref().ok_or(io::Error::other(format!("`{platform}` needs --firmware")))?);
        let mebibytes = self.memory / MIB;
        let mut options = vec![
            ("-smp", self.cpus.to_string()),
            ("-m", format!("{mebibytes}M")),
            ("-netdev", format!("user,id=net,hostfwd=tcp:{door}-:{HOST_PORT},hostfwd=tcp:{callers}-:{CALLER_PORT}")),
            // An option ROM would be code that the measurement does not expect.
            ("-device", "virtio-net-pci,netdev=net,romfile=,disable-legacy=on,iommu_platform=on".into()),
            ("-display", "none".into()),
        ];
        if platform != Platform::Tdx {
            let mut command_line = std::fs::read_to_string(part("cmdline")?)?;
            command_line.extend((platform == Platform::Sim).then(|| format!(" {ALLOW_SIM}=1")));
            options.extend([("-kernel", part("vmlinuz")?), ("-initrd", part("initrd")?), ("-append", command_line)]);
        }
        match platform {
            Platform::Sim => options.extend([("-machine", "q35,accel=tcg".into()), ("-cpu", "max".into())]),
            Platform::Snp => options.extend([
                ("-machine", "q35,accel=kvm,confidential-guest-support=tee,memory-backend=ram".into()),
                ("-cpu", "EPYC-Milan".into()),
                ("-object", format!("memory-backend-memfd,id=ram,size={mebibytes}M,share=true,prealloc=false")),
                ("-object", SNP.into()),
                ("-bios", firmware()?),
            ]),
            Platform::Tdx => options.extend([
                ("-machine", "q35,accel=kvm,kernel-irqchip=split,confidential-guest-support=tee".into()),
                ("-cpu", "host".into()),
                ("-object", TDX.into()),
                ("-bios", firmware()?),
                // In a list of options, a comma is written twice.
                (
                    "-drive",
                    format!("id=boot,if=none,format=raw,readonly=on,file={}", part("disk.raw")?.replace(',', ",,")),
                ),
                ("-device", "virtio-blk-pci,drive=boot,disable-legacy=on,iommu_platform=on".into()),
            ]),
            Platform::Sgx | Platform::Nitro => {
                return Err(io::Error::other(format!("`{platform}` runs in no VM of ours")));
            }
        }
        let pairs = options.into_iter().flat_map(|(option, value)| [option.into(), value]);
        Ok(pairs.chain(["-nodefaults".into(), "-no-reboot".into()]).collect())
    }
}

#[test]
fn each_platform_gets_its_own_protection_and_paths_stay_paths() {
    let folder = tempfile::Builder::new().prefix("a,b").tempdir().unwrap();
    ["vmlinuz", "initrd", "cmdline", "disk.raw"]
        .iter()
        .for_each(|name| std::fs::write(folder.path().join(name), "x").unwrap());
    let mut vm = Vm { image: folder.path().into(), firmware: None, cpus: 2, memory: 1 << 30 };
    let line = |vm: &Vm, platform| {
        vm.arguments(platform, ([127, 0, 0, 1], 1).into(), ([0; 4], 443).into()).map(|it| it.join(" "))
    };
    assert!(!line(&vm, Platform::Sim).unwrap().contains("confidential"));
    assert!(line(&vm, Platform::Snp).unwrap_err().to_string().contains("--firmware"));
    vm.firmware = Some(folder.path().join("initrd"));
    let snp = line(&vm, Platform::Snp).unwrap();
    assert!(snp.contains("kernel-hashes=on") && !snp.contains(ALLOW_SIM), "{snp}");
    let tdx = line(&vm, Platform::Tdx).unwrap();
    assert!(tdx.contains("tdx-guest") && tdx.contains("a,,b") && !tdx.contains("-kernel "), "{tdx}");
}
