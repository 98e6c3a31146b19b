//! Stand-ins for TEE hardware and its vendors, written from their documents. None of this is a TEE.
//!
//! Their evidence chains to roots that are made here, which the real `cloister` program refuses.

mod amd;
mod aws;
mod certificates;
mod devices;
mod intel;
pub mod remote;
mod service;
pub mod tpm;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cloister_host::Collateral;
use cloister_verify::{Policy, Product, Roots};
use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::roster::{Measurement, Platform};
use parking_lot::Mutex;
use tempfile::TempDir;

/// One day, in seconds.
pub const DAY: u64 = 86_400;

/// The present, in seconds since 1970.
pub fn now() -> u64 {
    cloister_wire::unix_millis() / 1000
}

/// What a test can change about the machine and its vendor.
#[derive(Clone)]
pub struct Setup {
    /// Fills the launch measurement.
    pub program: u8,
    /// Debug mode.
    pub debug: bool,
    /// The firmware's level. Intel counts 5 and above as up to date.
    pub level: u8,
    /// On SNP, the CPU.
    pub product: Product,
    /// On SNP, whether a VLEK signs.
    pub vlek: bool,
    /// Bytes to put into a report before it is signed, by their offset.
    pub patch: Vec<(usize, Vec<u8>)>,
    /// Whether something else writes to the configfs entry during each request.
    pub meddled: bool,
    /// The socket of a TPM, which then takes the place of configfs.
    pub tpm: Option<PathBuf>,
    /// When the vendor's collateral was issued. It lasts 30 days.
    pub issued: u64,
    /// Whether the vendor has revoked the machine's certificate.
    pub revoked: bool,
    /// The statuses with which the vendor's service answers its next requests.
    pub failures: Vec<u16>,
}

/// A machine, and its vendor's service on loopback.
pub struct StandIn {
    /// The platform.
    pub platform: Platform,
    /// What can be changed.
    pub setup: Mutex<Setup>,
    /// The address of the vendor's service.
    pub service: String,
    /// What that service was asked.
    pub requests: Mutex<Vec<String>>,
    /// How many reports were made.
    pub reports: Mutex<usize>,
    files: Mutex<BTreeMap<String, Vec<u8>>>,
    amd: &'static amd::Amd,
    intel: intel::Intel,
    aws: aws::Aws,
}

impl StandIn {
    /// An honest, up-to-date machine.
    pub fn new(platform: Platform) -> Arc<Self> {
        let setup = Setup {
            program: 7,
            debug: false,
            level: 5,
            product: Product::Genoa,
            vlek: false,
            patch: Vec::new(),
            meddled: false,
            tpm: None,
            issued: now() - DAY,
            revoked: false,
            failures: Vec::new(),
        };
        Arc::new_cyclic(|this| Self {
            platform,
            setup: setup.into(),
            service: service::start(this.clone()),
            requests: Mutex::default(),
            reports: Mutex::default(),
            files: Mutex::default(),
            amd: &amd::AMD,
            intel: intel::Intel::new(),
            aws: aws::Aws::new(),
        })
    }

    /// Changes the setup.
    pub fn set(&self, change: impl FnOnce(&mut Setup)) {
        change(&mut self.setup.lock());
    }

    /// What the machine measures.
    pub fn measurement(&self) -> Measurement {
        let program = self.setup.lock().program;
        Measurement(match self.platform {
            Platform::Sgx => vec![program; 32],
            Platform::Tdx => [[program; 48], [0xa1; 48], [0xa2; 48]].concat(),
            _ => vec![program; 48],
        })
    }

    /// A policy for that measurement, under the stand-in's roots.
    pub fn policy(&self) -> Policy {
        let mut roots = Roots { intel: self.intel.root(), nitro: self.aws.root(), ..Roots::default() };
        let product = self.setup.lock().product;
        roots.amd[product as usize] = self.amd.modulus();
        let snp_lowest = [(product, Default::default())].into();
        Policy { measurements: vec![self.measurement()], snp_lowest, roots, ..Policy::default() }
    }

    /// A report of the machine's, as its hardware would sign it.
    pub fn report(&self, data: &[u8]) -> Vec<u8> {
        *self.reports.lock() += 1;
        let setup = self.setup.lock().clone();
        match self.platform {
            Platform::Snp => self.amd.report(&setup, data),
            Platform::Nitro => self.aws.document(&setup, data),
            platform => self.intel.quote(platform, &setup, data),
        }
    }

    /// Evidence as the node's own code makes it, with collateral as the host's own code fetches it.
    pub fn evidence(self: &Arc<Self>) -> Evidence {
        let tee = cloister_tee::open(self.platform, self.clone(), &[]).unwrap();
        let mut evidence = tee.evidence(&ReportData([3; 64])).unwrap();
        evidence.endorsements.extend(self.collateral(&evidence));
        evidence
    }

    /// Today's collateral.
    pub fn collateral(&self, evidence: &Evidence) -> cloister_wire::attestation::Endorsements {
        Collateral::new(TempDir::new().unwrap().path().into(), Some(&self.service)).fetch(evidence).unwrap()
    }
}

fn lay_out(length: usize, fields: &[(usize, &[u8])], patch: &[(usize, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = vec![0; length];
    for (offset, field) in fields.iter().copied().chain(patch.iter().map(|(offset, field)| (*offset, &field[..]))) {
        bytes[offset..offset + field.len()].copy_from_slice(field);
    }
    bytes
}
