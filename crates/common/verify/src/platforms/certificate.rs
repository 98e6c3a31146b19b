//! The little of X.509 that no library does for us.

use cloister_wire::Malformed;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use x509_cert::crl::CertificateList;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Reader, SliceReader};
use x509_cert::{Certificate, TbsCertificate};

pub fn parse(der: &[u8], what: &'static str) -> Result<Certificate, Malformed> {
    Certificate::from_der(der).map_err(|_| Malformed::Shape(what))
}

pub fn parse_crl(der: &[u8]) -> Result<CertificateList, Malformed> {
    CertificateList::from_der(der).map_err(|_| Malformed::Shape("revocation list"))
}

/// The certificates in a PEM text, of which there is at least one.
pub fn from_pem(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, Malformed> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or(Malformed::Shape(what))
}

/// The signed part of a certificate or a revocation list, exactly as it was encoded.
pub fn signed_part(der: &[u8]) -> &[u8] {
    AnyRef::from_der(der).and_then(|outer| SliceReader::new(outer.value())?.tlv_bytes()).unwrap_or_default()
}

/// From when to when it holds, in seconds since 1970.
pub fn validity(certificate: &TbsCertificate) -> [u64; 2] {
    let validity = certificate.validity();
    [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs())
}

pub fn public_key(certificate: &TbsCertificate) -> &[u8] {
    certificate.subject_public_key_info().subject_public_key.raw_bytes()
}
