//! Times one appraisal beside the library calls beneath it, whose inputs are parsed beforehand.
//!
//! `cargo xtask bench verify` runs this on folders of real evidence. Each gets a line with both times in µs.

#![expect(clippy::unwrap_used, reason = "a benchmark that fails has measured nothing")]

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use aws_lc_rs::signature::{
    ECDSA_P384_SHA384_FIXED, RSA_PSS_2048_8192_SHA384, UnparsedPublicKey, VerificationAlgorithm,
};
use bytes::Bytes;
use cloister_verify::{AwsLc, Policy};
use cloister_wire::attestation::{Evidence, part};
use cloister_wire::roster::Platform;
use coset::{CborSerializable, CoseSign1};
use dcap_qvl::verify::QuoteVerifier;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

const ROUNDS: usize = 301;

type Bare = Box<dyn Fn()>;

fn main() {
    for folder in std::env::args().skip(1).filter(|word| word != "--bench").map(PathBuf::from) {
        let facts: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("facts.json")).unwrap()).unwrap();
        let text = |name: &str| facts[name].as_str().unwrap_or_default();
        let at = humantime::parse_rfc3339(text("verify_at")).unwrap().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let platform = text("platform").parse().unwrap();
        let (report, bare): (_, fn(&Path, &Evidence, u64) -> Bare) = match platform {
            Platform::Snp => ("report.bin", amd),
            Platform::Nitro => ("attestation.cose", aws),
            _ => ("quote.bin", intel),
        };
        let read = |name: &str| fs::read(folder.join(name)).ok().map(Bytes::from);
        let endorsements = part::ALL.into_iter().filter_map(|name| Some((name.into(), read(name)?))).collect();
        let evidence = Evidence { platform, report: read(report).unwrap(), endorsements };
        let policy = Policy {
            measurements: vec![text("measurement").parse().unwrap()],
            allow_tcb: text("tcb_status").parse().into_iter().collect(),
            ..Policy::default()
        };

        let contenders: [&dyn Fn(); 2] =
            [&bare(&folder, &evidence, at), &|| drop(policy.appraise_evidence(&evidence, at).unwrap())];
        let time = |run: &dyn Fn()| {
            let start = Instant::now();
            run();
            start.elapsed()
        };
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| contenders.map(time)).collect();
        let [bare, ours] = [0, 1].map(|which| {
            rounds.sort_by_key(|round| round[which]);
            rounds[ROUNDS / 2][which].as_micros()
        });
        println!("{bare} {ours}");
    }
}

/// The whole of `dcap-qvl`'s verification.
fn intel(folder: &Path, evidence: &Evidence, at: u64) -> Bare {
    let root = CertificateDer::from_pem_file(folder.join("intel_root_ca.pem")).unwrap();
    let verifier = QuoteVerifier::<AwsLc>::new_with_config(root.to_vec());
    let collateral = serde_json::from_slice(&evidence.endorsements[part::COLLATERAL]).unwrap();
    let quote = evidence.report.clone();
    Box::new(move || drop(verifier.verify(&quote, &collateral, at).unwrap()))
}

/// The three signatures from AMD's root to the report.
fn amd(folder: &Path, evidence: &Evidence, _: u64) -> Bare {
    let pem = |name| Certificate::from_der(&CertificateDer::from_pem_file(folder.join(name)).unwrap()).unwrap();
    let chain = [pem("ark.pem"), pem(part::ASK), Certificate::from_der(&evidence.endorsements[part::VCEK]).unwrap()];
    let link = |pair: &[Certificate]| {
        let (signed, signature) = (pair[1].tbs_certificate().to_der().unwrap(), pair[1].signature().raw_bytes());
        (key(&RSA_PSS_2048_8192_SHA384, &pair[0]), signed, signature.to_vec())
    };
    let mut checks: Vec<_> = chain.windows(2).map(link).collect();
    let (signed, numbers) = evidence.report.split_at(0x2a0);
    let signature = numbers[..48].iter().rev().chain(numbers[72..120].iter().rev()).copied().collect();
    checks.push((key(&ECDSA_P384_SHA384_FIXED, &chain[2]), signed.to_vec(), signature));
    Box::new(move || checks.iter().for_each(|(key, signed, signature)| key.verify(signed, signature).unwrap()))
}

/// The chain by `rustls-webpki`, and the document's signature.
fn aws(_: &Path, evidence: &Evidence, at: u64) -> Bare {
    #[derive(serde::Deserialize)]
    struct Document {
        certificate: Bytes,
        cabundle: Vec<Bytes>,
    }
    let cose = CoseSign1::from_slice(&evidence.report).unwrap();
    let document: Document = ciborium::from_reader(cose.payload.as_deref().unwrap()).unwrap();
    let key = key(&ECDSA_P384_SHA384_FIXED, &Certificate::from_der(&document.certificate).unwrap());
    let chain: Vec<_> = document.cabundle.iter().map(|der| CertificateDer::from(der.to_vec())).collect();
    let (leaf, signed) = (CertificateDer::from(document.certificate.to_vec()), cose.tbs_data(b""));
    Box::new(move || {
        let (anchors, algorithms) =
            ([webpki::anchor_from_trusted_cert(&chain[0]).unwrap()], [webpki::aws_lc_rs::ECDSA_P384_SHA384]);
        let (leaf, time) =
            (EndEntityCert::try_from(&leaf).unwrap(), UnixTime::since_unix_epoch(Duration::from_secs(at)));
        leaf.verify_for_usage(&algorithms, &anchors, &chain[1..], time, KeyUsage::client_auth(), None, None).unwrap();
        key.verify(&signed, &cose.signature).unwrap();
    })
}

fn key(algorithm: &'static dyn VerificationAlgorithm, certificate: &Certificate) -> UnparsedPublicKey<Vec<u8>> {
    let key = certificate.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes();
    UnparsedPublicKey::new(algorithm, key.to_vec())
}
