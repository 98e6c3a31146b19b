//! The cluster's certificate authority, whose key never leaves the TEE.
//!
//! There is one CA key, but a CA certificate for each host by which callers know the cluster. Each
//! is constrained to that host, so trusting it in a browser gives the cluster no other site.

use std::net::IpAddr;
use std::time::Duration;

use cloister_crypto::random;
use cloister_wire::host::Halt;
use cloister_wire::roster::ClusterId;
use cloister_wire::unix_millis;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, Error, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PKCS_ECDSA_P256_SHA256, PublicKeyData,
    SerialNumber, SignatureAlgorithm, date_time_ymd,
};
use rustls::pki_types::{CertificateDer, ServerName};

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 365;
const SERVER_DAYS: u32 = 90;

/// Issues the certificates that a cluster's nodes serve.
pub struct Authority {
    params: CertificateParams,
    key: KeyPair,
}

/// A node's P-256 public key, as an uncompressed point.
struct ServerKey<'a>(&'a [u8]);

impl PublicKeyData for ServerKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl Authority {
    /// A new P-256 key, which unlike Ed25519 every browser accepts.
    pub(crate) fn generate_key() -> Result<Vec<u8>, Halt> {
        Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(failed)?.serialize_der())
    }

    pub(crate) fn new(key: &[u8], cluster: ClusterId, generation: u64) -> Result<Self, Halt> {
        let mut params = CertificateParams::default();
        // A bundle holds two at once, which some clients tell apart only by name.
        let later = if generation > 0 { format!(", {generation}") } else { String::new() };
        params.distinguished_name = named(format!("Cloister cluster {cluster:.32}{later}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(Self { params, key: KeyPair::try_from(key).map_err(failed)? })
    }

    /// The CA's certificate, good for `host` alone.
    pub fn certificate_for(&self, host: &ServerName<'_>) -> Result<CertificateDer<'static>, Error> {
        let addresses = |address, prefix| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
        // A kind of name that is not mentioned is not constrained, so both kinds always are.
        let (permitted_subtrees, excluded_subtrees) = match host {
            ServerName::IpAddress(address) => {
                let address = IpAddr::from(*address);
                let own = addresses(address, if address.is_ipv4() { 32 } else { 128 });
                (vec![own, GeneralSubtree::DnsName("invalid".into())], Vec::new())
            }
            name => {
                let all = [IpAddr::from([0u8; 4]), IpAddr::from([0u8; 16])].map(|any| addresses(any, 0));
                (vec![GeneralSubtree::DnsName(name.to_str().into())], all.into())
            }
        };
        let mut params = dated(self.params.clone(), unix_millis(), CA_DAYS);
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees });
        Ok(params.self_signed(&self.key)?.into())
    }

    /// A server certificate for `host`, on a node's `key`.
    pub fn issue(&self, host: &str, key: &[u8]) -> Result<CertificateDer<'static>, Error> {
        let mut params = dated(CertificateParams::new([host.to_owned()])?, unix_millis(), SERVER_DAYS);
        params.distinguished_name = named("Cloister node".into());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&ServerKey(key), &Issuer::from_params(&self.params, &self.key))?.into())
    }
}

pub(crate) fn named(name: String) -> DistinguishedName {
    let mut names = DistinguishedName::new();
    names.push(DnType::CommonName, name);
    names
}

/// The dates come from the host's clock. A wrong one costs availability only: the caller judges them.
pub(crate) fn dated(mut params: CertificateParams, now_ms: u64, days: u32) -> CertificateParams {
    const YEAR_9000_MS: u64 = 221_845_392_000_000;
    let now = date_time_ymd(1970, 1, 1) + Duration::from_millis(now_ms.min(YEAR_9000_MS));
    (params.not_before, params.not_after) = (now - DAY, now + DAY * days);
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()));
    params
}

pub(crate) fn failed(cause: Error) -> Halt {
    Halt::Failed(format!("cannot set up the cluster's CA: {cause}"))
}
