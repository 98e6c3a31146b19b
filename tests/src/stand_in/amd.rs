//! AMD's firmware (publication 56860) and key distribution service (publication 57230).

use std::sync::LazyLock;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair as Rsa, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PSS_SHA384};
use cloister_crypto::Digest;
use cloister_verify::Product;
use rcgen::{CustomExtension, KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};

use super::certificates::{Holder, der, named, p384, pem, sign, valid};
use super::{DAY, Setup, lay_out};

const CHIP: [u8; 64] = [0xc1; 64];
const SIGNER_SERIAL: u64 = 0x1_0001;

/// RSA keys are slow to make, so all tests share these.
pub static AMD: LazyLock<Amd> = LazyLock::new(|| {
    let key = || Pss(Rsa::generate(KeySize::Rsa2048).unwrap());
    let root = Holder::root(key(), named("ARK", 0x1_0000, true));
    Amd { signer: root.issue(key(), named("ASK", SIGNER_SERIAL, true)), root, chip: p384() }
});

pub struct Amd {
    root: Holder<Pss>,
    signer: Holder<Pss>,
    chip: KeyPair,
}

struct Pss(Rsa);

impl PublicKeyData for Pss {
    fn der_bytes(&self) -> &[u8] {
        self.0.public_key().as_ref()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_RSA_SHA384
    }
}

impl SigningKey for Pss {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let mut signature = vec![0; self.0.public_modulus_len()];
        self.0.sign(&RSA_PSS_SHA384, &SystemRandom::new(), message, &mut signature).unwrap();
        Ok(signature)
    }
}

/// The SNP firmware is at the setup's level, and the other parts at levels of their own.
fn tcb(setup: &Setup) -> [u8; 8] {
    if setup.product == Product::Turin {
        [4, 1, 2, setup.level, 0, 0, 0, 70]
    } else {
        [1, 2, 0, 0, 0, 0, setup.level, 70]
    }
}

fn chip_id(setup: &Setup) -> &'static [u8] {
    &CHIP[..if setup.product == Product::Turin { 8 } else { 64 }]
}

impl Amd {
    pub fn modulus(&self) -> Vec<u8> {
        // In the DER of a key of 2,048 bits, it follows two headers and a zero.
        self.root.key.der_bytes()[9..][..256].into()
    }

    pub fn report(&self, setup: &Setup, data: &[u8]) -> Vec<u8> {
        let cpu = [[0x19, 0x01], [0x19, 0x11], [0x1a, 0x02]][setup.product as usize];
        let fields: [(usize, &[u8]); 10] = [
            (0x00, &[3]),
            (0x0a, &[3 | u8::from(setup.debug) << 3]),
            (0x34, &[1]),
            (0x48, &[u8::from(setup.vlek) << 2]),
            (0x50, data),
            (0x90, &[setup.program; 48]),
            (0x180, &tcb(setup)),
            (0x188, &cpu),
            (0x1a0, if setup.vlek { &[] } else { chip_id(setup) }),
            (0x1f0, &tcb(setup)),
        ];
        let mut report = lay_out(0x4a0, &fields, &setup.patch);
        for (half, offset) in sign(&self.chip, &report[..0x2a0]).chunks(48).zip([0x2a0, 0x2e8]) {
            report[offset..offset + 48].copy_from_slice(&half.iter().rev().copied().collect::<Vec<_>>());
        }
        report
    }

    fn certificate(&self, setup: &Setup) -> Vec<u8> {
        let mut params = valid(named("VCEK", 0, false), setup.issued, setup.issued + 7 * 365 * DAY);
        let extension = |arcs: &[u64], value| {
            CustomExtension::from_oid_content(&[&[1, 3, 6, 1, 4, 1, 3704, 1], arcs].concat(), value)
        };
        let levels = [(1, 1), (2, 2), (3, setup.level), (8, 70)]
            .into_iter()
            .chain((setup.product == Product::Turin).then_some((9, 4)));
        params.custom_extensions.extend(levels.map(|(arc, level)| extension(&[3, arc], der(2, &[level]))));
        params.custom_extensions.extend((!setup.vlek).then(|| extension(&[4], chip_id(setup).into())));
        self.signer.certify(&self.chip, &params)
    }

    /// What the hypervisor hands a guest beside its report.
    pub fn certificate_table(&self, setup: &Setup) -> Vec<u8> {
        let (guid, der) = (hex::decode("a8074bc2a25a483eaae639c045a0b8a1").unwrap(), self.certificate(setup));
        let table = [&guid[..], &48u32.to_le_bytes(), &(der.len() as u32).to_le_bytes(), &[0; 24], &der].concat();
        if setup.vlek { table } else { Vec::new() }
    }

    /// `MSG_KEY_REQ`: the key depends on just the fields that the request selects.
    pub fn derive_key(&self, setup: &Setup, request: &[u8]) -> Vec<u8> {
        let (selected, level) = (|bit: u8| request[8] >> bit & 1 == 1, &request[24..32]);
        if level.iter().zip(tcb(setup)).any(|(asked, present)| *asked > present) {
            return lay_out(64, &[(0, &[0x16])], &[]);
        }
        let fields = [(0, &[u8::from(setup.debug)][..]), (3, &[setup.program]), (5, level)];
        let mixed: Vec<_> = fields.into_iter().filter(|(bit, _)| selected(*bit)).map(|(_, field)| field).collect();
        lay_out(64, &[(0x20, &Digest::labelled("stand-in chip", &mixed).0)], &[])
    }

    pub fn answer(&self, setup: &Setup, target: &str) -> Option<Vec<u8>> {
        let base = format!("/{}/v1/{:?}/", if setup.vlek { "vlek" } else { "vcek" }, setup.product);
        let fmc = if setup.product == Product::Turin { "fmcSPL=4&" } else { "" };
        let vcek = format!("{}?{fmc}blSPL=1&teeSPL=2&snpSPL={}&ucodeSPL=70", hex::encode(chip_id(setup)), setup.level);
        match target.strip_prefix(&base)? {
            "cert_chain" => Some(pem(&[&self.signer.der, &self.root.der]).into()),
            "crl" => Some(self.root.revocation_list(setup, setup.revoked.then_some(SIGNER_SERIAL))),
            rest => (rest == vcek).then(|| self.certificate(setup)),
        }
    }
}
