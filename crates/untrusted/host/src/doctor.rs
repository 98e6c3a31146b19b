//! What a machine needs to launch a node on each platform, and what it has.

use std::path::Path;
use std::process::Command;

use cloister_wire::roster::Platform;

use crate::qemu;

/// One thing that a platform needs.
#[derive(serde::Serialize)]
pub struct Need {
    /// What it is.
    pub what: &'static str,
    /// Whether this machine has it.
    pub found: bool,
}

/// Looks at the machine whose `/dev` and `/sys` are under `root`.
pub fn needs(platform: Platform, root: &Path) -> Vec<Need> {
    let exists = |path| root.join(path).exists();
    let is_on = |path| std::fs::read(root.join(path)).is_ok_and(|value| value.starts_with(b"Y"));
    let qemu_has = |object| {
        let help = Command::new(qemu::PROGRAM).args(["-object", "help"]).output();
        help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains(object))
    };
    let installed = |program| {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).exists())
    };
    let needs = match platform {
        Platform::Sim => vec![],
        Platform::Snp => vec![
            ("KVM (/dev/kvm)", exists("dev/kvm")),
            ("AMD's secure processor (/dev/sev)", exists("dev/sev")),
            ("SNP in the BIOS and in kvm_amd, of Linux 6.11 or later", is_on("sys/module/kvm_amd/parameters/sev_snp")),
            ("QEMU 9.1 or later", qemu_has("sev-snp-guest")),
        ],
        Platform::Tdx => vec![
            ("KVM (/dev/kvm)", exists("dev/kvm")),
            ("TDX in the BIOS and in kvm_intel, of Linux 6.16 or later", is_on("sys/module/kvm_intel/parameters/tdx")),
            ("QEMU 10.1 or later", qemu_has("tdx-guest")),
        ],
        Platform::Sgx => vec![
            ("SGX in the BIOS and the kernel (/dev/sgx_enclave)", exists("dev/sgx_enclave")),
            ("Intel's AESM service, for quotes", exists("var/run/aesmd/aesm.socket")),
            ("Gramine (gramine-sgx)", installed("gramine-sgx")),
        ],
        Platform::Nitro => vec![
            ("An EC2 instance with enclaves enabled (/dev/nitro_enclaves)", exists("dev/nitro_enclaves")),
            ("nitro-cli", installed("nitro-cli")),
        ],
    };
    needs.into_iter().map(|(what, found)| Need { what, found }).collect()
}

#[test]
fn a_module_that_is_loaded_with_snp_off_does_not_count() {
    let root = tempfile::tempdir().unwrap();
    let found = || needs(Platform::Snp, root.path()).iter().take(3).map(|need| need.found).collect::<Vec<_>>();
    let put = |path: &str, text: &str| {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    };
    put("dev/kvm", "");
    put("sys/module/kvm_amd/parameters/sev_snp", "N\n");
    assert_eq!(found(), [true, false, false]);
    put("dev/sev", "");
    put("sys/module/kvm_amd/parameters/sev_snp", "Y\n");
    assert_eq!(found(), [true; 3]);
}
