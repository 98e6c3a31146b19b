//! Computes what each platform will measure of an image, with no such hardware.
//!
//! Internal to Cloister: this crate's interface changes without notice.

#![forbid(unsafe_code)]

mod boot;
mod ovmf;
mod pe;
mod snp;
mod tdx;

pub use boot::Boot;
pub use snp::snp_launch;
pub use tdx::mrtd;

/// What `cargo xtask image` makes.
pub struct Image {
    /// The kernel.
    pub kernel: Vec<u8>,
    /// The initramfs, with the node in it.
    pub initrd: Vec<u8>,
    /// The kernel's command line.
    pub cmdline: String,
    /// Those three as one UEFI program.
    pub program: Vec<u8>,
    /// The disk that holds that program.
    pub disk: Vec<u8>,
}

/// MRENCLAVE, from the `SIGSTRUCT` that `gramine-sgx-sign` writes.
pub fn mrenclave(sigstruct: &[u8]) -> Option<&[u8]> {
    sigstruct.get(960..992).filter(|_| sigstruct.len() == 1808 && sigstruct.starts_with(&[6, 0, 0, 0, 0xe1]))
}

/// A number of up to eight bytes, little-endian.
fn number(bytes: &[u8], offset: usize, length: usize) -> Option<usize> {
    Some(bytes.get(offset..)?.get(..length)?.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// A GUID as firmware stores it, with its first three fields little-endian.
fn guid(written: u128) -> [u8; 16] {
    let bytes = written.to_be_bytes();
    [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|index| bytes[index])
}
