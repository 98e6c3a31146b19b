//! SGX and TDX. `dcap-qvl` checks the chain, the collateral, the quoting enclave and the firmware's level.

use std::time::UNIX_EPOCH;

use cloister_crypto::{Digest, sha384};
use cloister_wire::Malformed;
use cloister_wire::attestation::{Evidence, part};
use cloister_wire::roster::Platform;
use dcap_qvl::QuoteCollateralV3;
use dcap_qvl::config::{Config, CryptoProvider};
use dcap_qvl::quote::{Quote, Report};
use dcap_qvl::verify::QuoteVerifier;
use rustls_pki_types::SignatureVerificationAlgorithm;
use serde::Deserialize;

use super::{Registers, Source, certificate, require};
use crate::facts::Facts;
use crate::refusal::{Refusal, compare, date, mismatch};
use crate::roots::Roots;

const SGX_DEBUG: u8 = 1 << 1;
/// Debugging, and the three kinds of profiling from outside.
const TDX_DEBUG: u8 = 0b0111_0001;

/// Has `dcap-qvl` use the same cryptography as all else.
pub struct AwsLc;

impl Config for AwsLc {
    type X509 = dcap_qvl::x509::X509CertBackend;
    type SigEncoder = dcap_qvl::signature::DerSigEncoder;
    type Crypto = Self;
}

impl CryptoProvider for AwsLc {
    fn sig_algo() -> &'static dyn SignatureVerificationAlgorithm {
        webpki::aws_lc_rs::ECDSA_P256_SHA256
    }

    fn sha256(data: &[u8]) -> [u8; 32] {
        Digest::of(data).0
    }

    fn sha384(data: &[u8]) -> [u8; 48] {
        sha384(&[data])
    }
}

pub fn extract(evidence: &Evidence, roots: &Roots, at: u64) -> Result<Facts, Refusal> {
    check_header(evidence)?;
    let collateral = collateral(evidence)?;
    let chain = certificate::from_pem(collateral.tcb_info_issuer_chain.as_bytes(), "chain of Intel's certificates")?;
    let root = chain.last().map(|root| root.to_vec()).unwrap_or_default();
    compare("the collateral does not chain to Intel's root", roots.intel, Digest::of(&root))?;

    // Debug mode is the policy's to judge, like that of the other platforms.
    let verifier = QuoteVerifier::<AwsLc>::new_with_config(root).allow_debug(true);
    let verified = verifier.verify(&evidence.report, &collateral, at).map_err(|cause| {
        let dates =
            [&collateral.tcb_info, &collateral.qe_identity].map(|json| serde_json::from_str::<Dates>(json).ok());
        match dates.into_iter().flatten().find(|dates| !(dates.issued()..=dates.expires()).contains(&at)) {
            Some(dates) => {
                let expected = format!("a time from {} to {}", date(dates.issued()), date(dates.expires()));
                mismatch("Intel's collateral has expired, or is not valid yet", expected, date(at))
            }
            None => Refusal::Vendor(format!("the quote fails Intel's checks: {cause:#}")),
        }
    })?;
    let (registers, data, debug) = read(&verified.report);
    let status = Some(verified.status.parse().map_err(Refusal::Vendor)?);
    Ok(Facts {
        debug,
        status,
        advisories: verified.advisory_ids,
        ..Facts::new(evidence.platform, registers, &data, at)
    })
}

fn check_header(evidence: &Evidence) -> Result<(), Refusal> {
    let Some(&[low, high, _, _, kind @ ..]) = evidence.report.first_chunk::<8>() else {
        return Err(Malformed::Shape("Intel quote").into());
    };
    let version = u16::from_le_bytes([low, high]);
    if !(3..=5).contains(&version) {
        return Err(mismatch("this release cannot read the quote", "version 3, 4 or 5", format!("version {version}")));
    }
    let found = if u32::from_le_bytes(kind) == 0 { Platform::Sgx } else { Platform::Tdx };
    compare("the quote is of another platform", evidence.platform, found)
}

fn read(report: &Report) -> (Registers, [u8; 64], bool) {
    if let Report::SgxEnclave(enclave) = report {
        let registers = vec![("MRENCLAVE".into(), enclave.mr_enclave.into())];
        return (registers, enclave.report_data, enclave.attributes[0] & SGX_DEBUG != 0);
    }
    let Some(td) = report.as_td10() else { return (Vec::new(), [0; 64], true) };
    let values = [td.mr_td, td.rt_mr0, td.rt_mr1, td.rt_mr2, td.rt_mr3].map(Vec::from);
    let names = ["MRTD", "RTMR0", "RTMR1", "RTMR2", "RTMR3"].map(String::from);
    (names.into_iter().zip(values).collect(), td.report_data, td.td_attributes[0] & TDX_DEBUG != 0)
}

fn quote(evidence: &Evidence) -> Result<Quote, Refusal> {
    check_header(evidence)?;
    Ok(Quote::parse(&evidence.report).map_err(|_| Malformed::Shape("Intel quote"))?)
}

fn collateral(evidence: &Evidence) -> Result<QuoteCollateralV3, Refusal> {
    Ok(serde_json::from_slice(require(evidence, part::COLLATERAL)?).map_err(|_| Malformed::Shape(part::COLLATERAL))?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dates {
    issue_date: String,
    next_update: String,
}

impl Dates {
    fn issued(&self) -> u64 {
        seconds(&self.issue_date)
    }

    fn expires(&self) -> u64 {
        seconds(&self.next_update)
    }
}

fn seconds(time: &str) -> u64 {
    humantime::parse_rfc3339(time)
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
        .unwrap_or_default()
        .as_secs()
}

pub fn issued_at(evidence: &Evidence) -> Result<u64, Refusal> {
    let (quote, collateral) = (quote(evidence)?, collateral(evidence)?);
    let mut times = Vec::new();
    for json in [&collateral.tcb_info, &collateral.qe_identity] {
        times.push(serde_json::from_str::<Dates>(json).map_err(|_| Malformed::Shape(part::COLLATERAL))?.issued());
    }
    for crl in [&collateral.root_ca_crl, &collateral.pck_crl] {
        times.push(certificate::parse_crl(crl)?.tbs_cert_list.this_update.to_unix_duration().as_secs());
    }
    let chain = collateral.pck_certificate_chain.as_ref().map_or(quote.inner_cert_data(), String::as_bytes);
    for der in certificate::from_pem(chain, "PCK certificate")?.iter().take(1) {
        times.push(certificate::validity(certificate::parse(der, "PCK certificate")?.tbs_certificate())[0]);
    }
    Ok(times.into_iter().max().unwrap_or_default())
}

pub fn claimed(evidence: &Evidence) -> Result<Registers, Refusal> {
    Ok(read(&quote(evidence)?.report).0)
}

pub fn source(evidence: &Evidence) -> Result<Source, Refusal> {
    let quote = quote(evidence)?;
    let unusable = |cause| Refusal::Vendor(format!("the quote has no usable PCK certificate: {cause:#}"));
    let fmspc = hex::encode_upper(dcap_qvl::intel::quote_fmspc_with::<AwsLc>(&quote).map_err(unusable)?);
    Ok(Source::Intel { fmspc, ca: dcap_qvl::intel::quote_ca_with::<AwsLc>(&quote).map_err(unusable)?.as_id_str() })
}
