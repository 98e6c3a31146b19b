//! `swtpm`, set up as Azure's paravisor sets up its vTPM.

use std::path::PathBuf;
use std::process::{Child, Command};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cloister_crypto::Digest;
use serde_json::json;
use tempfile::TempDir;

use super::StandIn;
use crate::{Ran, eventually};

/// A TPM that holds an attestation key, and a report that vouches for it. Dropping this ends it.
pub struct Tpm {
    process: Child,
    folder: TempDir,
}

impl Tpm {
    /// A running TPM whose report is `stand_in`'s, or `None` if `swtpm` is not installed.
    pub fn provision(stand_in: &StandIn) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let flags = [
            "--server",
            "type=unixio,path=tpm",
            "--ctrl",
            "type=unixio,path=tpm.ctrl",
            "--flags",
            "not-need-init,startup-clear",
        ];
        let tpm = Self { process: start(&folder, &flags, "tpm.ctrl")?, folder };
        let attributes = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|restricted|sign|noda";
        tpm.tool(&["createprimary", "-G", "rsa2048:rsassa-sha256:null", "-a", attributes, "-c", "key"], b"");
        tpm.tool(&["evictcontrol", "-c", "key", "0x81000003"], b"");
        tpm.tool(&["flushcontext", "-t"], b"");
        let public = tpm.tool(&["readpublic", "-c", "0x81000003"], b"");
        let modulus = hex::decode(public.lines().find_map(|line| line.strip_prefix("rsa: ")).unwrap()).unwrap();

        let key = json!({ "kid": "HCLAkPub", "kty": "RSA", "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus) });
        let claims = json!({ "keys": [{ "kid": "HCLEkPub" }, key] }).to_string();
        let words = [20 + claims.len() as u32, 1, 2, 1, claims.len() as u32].map(u32::to_le_bytes);
        let report = stand_in.report(&Digest::of(claims.as_bytes()).0);
        let stored = [b"HCLA", &[0; 28][..], &report, words.as_flattened(), claims.as_bytes(), &[0; 100]].concat();
        tpm.tool(&["nvdefine", "0x01400001", "-s", &stored.len().to_string(), "-a", "ownerread|ownerwrite"], b"");
        tpm.tool(&["nvwrite", "0x01400001", "-C", "o", "-i", "-"], &stored);
        Some(tpm)
    }

    /// Runs one of `tpm2-tools`.
    pub fn tool(&self, arguments: &[&str], stdin: &[u8]) -> String {
        let mut tool = Command::new("tpm2");
        tool.args(arguments).env("TPM2TOOLS_TCTI", format!("swtpm:path={}", self.socket().display()));
        Ran::of(tool.current_dir(self.folder.path()), stdin).ok()
    }

    /// Where it takes commands.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("tpm")
    }

    /// Switches it off, and gives the socket through which QEMU switches it on.
    pub fn for_qemu(&mut self) -> PathBuf {
        self.tool(&["shutdown", "--clear"], b"");
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
        self.process = start(&self.folder, &["--ctrl", "type=unixio,path=qemu"], "qemu").unwrap();
        self.folder.path().join("qemu")
    }
}

fn start(folder: &TempDir, flags: &[&str], socket: &str) -> Option<Child> {
    let mut swtpm = Command::new("swtpm");
    swtpm.args(["socket", "--tpm2", "--log", "file=log", "--tpmstate"]).arg(format!("dir={}", folder.path().display()));
    let process = swtpm.args(flags).current_dir(folder.path()).spawn().ok()?;
    eventually("swtpm listened", || folder.path().join(socket).exists());
    Some(process)
}

impl Drop for Tpm {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
