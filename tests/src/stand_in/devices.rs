//! What a node finds on the machine: Linux's configfs-tsm and `sev-guest`, Gramine's `/dev/attestation`,
//! the Nitro Secure Module, and a TPM.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use ciborium::{Value, cbor};
use cloister_crypto::Digest;
use cloister_tee::{Device, Devices};
use cloister_wire::roster::Platform;

use super::{StandIn, aws};

const CONFIGFS: &str = "/sys/kernel/config/tsm/report/";
const GRAMINE: &str = "/dev/attestation/";

fn absent<T>(what: impl std::fmt::Debug) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::NotFound, format!("{what:?} is not there")))
}

impl StandIn {
    fn count_write(&self, entry: &str) {
        self.files.lock().get_mut(entry).unwrap().push(0);
    }
}

impl Devices for StandIn {
    fn create_folder(&self, path: &str) -> io::Result<()> {
        let has_configfs = [Platform::Snp, Platform::Tdx].contains(&self.platform) && self.setup.lock().tpm.is_none();
        if !has_configfs || path.strip_prefix(CONFIGFS).is_none_or(|name| name.contains('/')) {
            return absent(path);
        }
        // An entry's length stands for its generation.
        self.files.lock().entry(path.into()).or_default();
        Ok(())
    }

    fn write(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        match path.rsplit_once('/').unwrap() {
            (entry, "inblob") if self.files.lock().contains_key(entry) && bytes.len() <= 64 => self.count_write(entry),
            ("/dev/attestation", "user_report_data") if self.platform == Platform::Sgx && bytes.len() == 64 => {}
            _ => return absent(path),
        }
        self.files.lock().insert("data".into(), bytes.into());
        Ok(())
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let (setup, files) = (self.setup.lock().clone(), self.files.lock().clone());
        let report = || files.get("data").map(|data| self.report(data)).ok_or(io::ErrorKind::InvalidInput.into());
        if let Some(name) = path.strip_prefix(GRAMINE).filter(|_| self.platform == Platform::Sgx) {
            let key = Digest::of(&[setup.program, setup.debug.into(), setup.level]);
            return match name {
                "attestation_type" => Ok("dcap".into()),
                "quote" => report(),
                "keys/_sgx_mrenclave" => Ok(key.0[..16].into()),
                _ => absent(path),
            };
        }
        let (entry, name) = path.rsplit_once('/').unwrap();
        match (files.get(entry), name, self.platform) {
            (Some(_), "provider", Platform::Snp) => Ok("sev_guest\n".into()),
            (Some(_), "provider", _) => Ok("tdx_guest\n".into()),
            (Some(writes), "generation", _) => Ok(format!("{}\n", writes.len()).into()),
            (Some(_), "auxblob", Platform::Snp) => Ok(self.amd.certificate_table(&setup)),
            (Some(_), "outblob", _) => {
                setup.meddled.then(|| self.count_write(entry));
                report()
            }
            _ => absent(path),
        }
    }

    fn exchange(&self, device: Device, request: &[u8]) -> io::Result<Vec<u8>> {
        let setup = self.setup.lock().clone();
        match (device, self.platform, &setup.tpm) {
            (Device::SnpKeys, Platform::Snp, None) if request.len() == 32 => Ok(self.amd.derive_key(&setup, request)),
            (Device::Nsm, Platform::Nitro, _) => {
                let member = |map: &Value, name: &str| {
                    Some(map.as_map()?.iter().find(|(key, _)| key.as_text() == Some(name))?.1.clone())
                };
                let asked = member(&ciborium::from_reader(request).unwrap(), "Attestation");
                let answer = match asked.and_then(|asked| member(&asked, "user_data")?.into_bytes().ok()) {
                    Some(data) => cbor!({ "Attestation" => { "document" => Value::Bytes(self.report(&data)) } }),
                    None => cbor!({ "Error" => "InvalidArgument" }),
                };
                Ok(aws::encode(&answer.unwrap()))
            }
            (Device::Tpm, _, Some(socket)) => {
                let (mut tpm, mut response) = (UnixStream::connect(socket)?, vec![0; 4096]);
                let length = tpm.write_all(request).and_then(|()| tpm.read(&mut response))?;
                Ok(response[..length].into())
            }
            _ => absent(device),
        }
    }
}
