//! Certificates and revocation lists for the stand-in vendors.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use rcgen::*;

use super::{DAY, Setup};

/// A key and its certificate.
pub struct Holder<K> {
    pub key: K,
    pub der: Vec<u8>,
    params: CertificateParams,
}

pub fn named(name: &str, serial: u64, is_ca: bool) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Stand-in {name}"));
    params.serial_number = Some(serial.into());
    params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
    params
}

pub fn valid(mut params: CertificateParams, from: u64, to: u64) -> CertificateParams {
    [params.not_before, params.not_after] =
        [from, to].map(|time| date_time_ymd(1970, 1, 1) + Duration::from_secs(time));
    params
}

pub fn pem(chain: &[&[u8]]) -> String {
    chain.iter().map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", *der))).collect()
}

impl<K: SigningKey> Holder<K> {
    pub fn root(key: K, params: CertificateParams) -> Self {
        Self { der: params.self_signed(&key).unwrap().der().to_vec(), key, params }
    }

    pub fn certify(&self, key: &impl PublicKeyData, params: &CertificateParams) -> Vec<u8> {
        params.signed_by(key, &Issuer::from_params(&self.params, &self.key)).unwrap().der().to_vec()
    }

    pub fn issue<L: SigningKey>(&self, key: L, params: CertificateParams) -> Holder<L> {
        Holder { der: self.certify(&key, &params), key, params }
    }

    pub fn revocation_list(&self, setup: &Setup, revoked: Option<u64>) -> Vec<u8> {
        let dates = valid(CertificateParams::default(), setup.issued, setup.issued + 30 * DAY);
        let entry = |serial: u64| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: dates.not_before,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: dates.not_before,
            next_update: dates.not_after,
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: [999].into_iter().chain(revoked).map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&Issuer::from_params(&self.params, &self.key)).unwrap().der().to_vec()
    }
}

pub fn p256() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

pub fn p384() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap()
}

/// `r ‖ s`.
pub fn sign(key: &KeyPair, message: &[u8]) -> Vec<u8> {
    let is_p256 = key.algorithm() == &PKCS_ECDSA_P256_SHA256;
    let algorithm = if is_p256 { &ECDSA_P256_SHA256_FIXED_SIGNING } else { &ECDSA_P384_SHA384_FIXED_SIGNING };
    let key = EcdsaKeyPair::from_pkcs8(algorithm, &key.serialize_der()).unwrap();
    key.sign(&SystemRandom::new(), message).unwrap().as_ref().into()
}

/// One value in DER, of under 64 KiB.
pub fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = match (contents.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag], &length[..], contents].concat()
}
