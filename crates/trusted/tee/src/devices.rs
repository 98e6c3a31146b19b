//! The files and devices through which a platform is reached, so that tests can stand in for them.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// A device that answers requests.
#[derive(Clone, Copy, Debug)]
pub enum Device {
    /// `SNP_GET_DERIVED_KEY`: an `snp_derived_key_req`, answered by the firmware's `MSG_KEY_RSP`.
    SnpKeys,
    /// Nitro's security module: CBOR both ways.
    Nsm,
    /// A TPM 2.0: one command, and its response.
    Tpm,
}

/// What a platform needs of the machine.
pub trait Devices: Send + Sync {
    /// All of a file.
    fn read(&self, path: &str) -> io::Result<Vec<u8>>;
    /// Writes to a file that exists, and closes it.
    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Makes a folder, unless it exists.
    fn create_folder(&self, path: &str) -> io::Result<()>;
    /// Sends one request.
    fn exchange(&self, device: Device, request: &[u8]) -> io::Result<Vec<u8>>;
}

/// The real machine.
pub struct Machine;

/// `struct snp_guest_request_ioctl`, from `linux/sev-guest.h`.
#[repr(C)]
struct SnpRequest {
    version: u8,
    request: u64,
    response: u64,
    firmware_error: u64,
}

/// `struct nsm_raw`, from `linux/nsm.h`: the address and length of each buffer.
#[repr(C)]
struct NsmRequest {
    request: [u64; 2],
    response: [u64; 2],
}

const SNP_GET_DERIVED_KEY: Opcode = opcode::read_write::<SnpRequest>(b'S', 1);
const SNP_KEY_REQUEST: usize = 32;
const SNP_KEY_RESPONSE: usize = 64;
const NSM_RAW: Opcode = opcode::read_write::<NsmRequest>(0x0a, 0);
/// The most that any of the devices answers.
const RESPONSE: usize = 0x3000;

fn at(path: &str) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{path}: {cause}"))
}

impl Devices for Machine {
    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        fs::read(path).map_err(at(path))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        File::options().write(true).open(path).and_then(|mut file| file.write_all(bytes)).map_err(at(path))
    }

    fn create_folder(&self, path: &str) -> io::Result<()> {
        match fs::create_dir(path) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(at(path)(cause)),
            _ => Ok(()),
        }
    }

    fn exchange(&self, device: Device, request: &[u8]) -> io::Result<Vec<u8>> {
        let path = match device {
            Device::SnpKeys => "/dev/sev-guest",
            Device::Nsm => "/dev/nsm",
            Device::Tpm => "/dev/tpmrm0",
        };
        File::options().read(true).write(true).open(path).and_then(|file| ask(file, device, request)).map_err(at(path))
    }
}

#[expect(unsafe_code)]
fn ask(mut file: File, device: Device, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut response = vec![0; RESPONSE];
    let (from, to) = (request.as_ptr() as u64, response.as_mut_ptr() as u64);
    let length = match device {
        Device::SnpKeys if request.len() != SNP_KEY_REQUEST => return Err(io::ErrorKind::InvalidInput.into()),
        Device::SnpKeys => {
            let mut call = SnpRequest { version: 1, request: from, response: to, firmware_error: 0 };
            // SAFETY: the opcode takes this struct. The kernel reads 32 bytes at one address and writes 64
            // at the other, and both buffers are that large and outlive the call.
            unsafe { ioctl(&file, Updater::<SNP_GET_DERIVED_KEY, _>::new(&mut call)) }?;
            SNP_KEY_RESPONSE
        }
        Device::Nsm => {
            let mut call = NsmRequest { request: [from, request.len() as u64], response: [to, RESPONSE as u64] };
            // SAFETY: the opcode takes this struct, which gives the true lengths of two buffers that outlive the call.
            unsafe { ioctl(&file, Updater::<NSM_RAW, _>::new(&mut call)) }?;
            call.response[1] as usize
        }
        Device::Tpm => file.write_all(request).and_then(|()| file.read(&mut response))?,
    };
    response.truncate(length);
    Ok(response)
}
