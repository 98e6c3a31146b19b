//! A TPM that a paravisor runs inside the confidential VM, as on Azure.
//!
//! The hardware's report covers the paravisor and the hash of its claims. The claims name the TPM's
//! key, and that key quotes the registers in which the firmware recorded what it booted.

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cloister_crypto::Digest;
use cloister_wire::Malformed;
use cloister_wire::attestation::{Evidence, QUOTED_PCRS, part};
use serde_json::Value;

use super::{Registers, require};
use crate::refusal::{Refusal, compare, ensure};

const KEY_ID: &str = "HCLAkPub";
/// `TPM_GENERATED_VALUE` and `TPM_ST_ATTEST_QUOTE`. An attestation key signs no outside data that starts so.
const QUOTE: &[u8] = b"\xffTCG\x80\x18";
/// The clock, its counters, and the firmware's version.
const CLOCK_AND_VERSION: usize = 25;

pub fn is_used(evidence: &Evidence) -> bool {
    evidence.endorsements.contains_key(part::TPM_QUOTE)
}

/// Gives the data that the quote was asked for, padded to a report's length.
pub fn verify(evidence: &Evidence, report_data: &[u8; 64]) -> Result<Vec<u8>, Refusal> {
    let (claims, quote) = (require(evidence, part::RUNTIME_CLAIMS)?, require(evidence, part::TPM_QUOTE)?);
    let expected = [Digest::of(claims).0, [0; 32]].concat();
    compare("the report is for other runtime claims", hex::encode(expected), hex::encode(report_data))?;
    let key = attestation_key(claims).ok_or(Malformed::Shape("vTPM key in the runtime claims"))?;
    let signed = key.verify(&RSA_PKCS1_2048_8192_SHA256, quote, require(evidence, part::TPM_SIGNATURE)?);
    ensure(signed.is_ok(), "the signature on the vTPM's quote does not match")?;

    let (data, digest) = read_quote(quote).ok_or(Malformed::Shape("quote of PCRs 2, 4 and 9"))?;
    let found = Digest::of(require(evidence, part::PCRS)?);
    compare("the PCRs are not the ones that the vTPM quoted", hex::encode(digest), found.to_string())?;
    Ok([data, &[0; 32]].concat())
}

pub fn registers(evidence: &Evidence) -> Result<Registers, Refusal> {
    let (values @ [_, _, _], []) = require(evidence, part::PCRS)?.as_chunks::<32>() else {
        return Err(Malformed::Shape("list of PCRs").into());
    };
    Ok(["PCR2", "PCR4", "PCR9"].into_iter().map(String::from).zip(values.iter().map(Vec::from)).collect())
}

fn attestation_key(claims: &[u8]) -> Option<RsaPublicKeyComponents<Vec<u8>>> {
    let claims: Value = serde_json::from_slice(claims).ok()?;
    let key = claims["keys"].as_array()?.iter().find(|key| key["kid"] == KEY_ID)?;
    let number = |name: &str| BASE64_URL_SAFE_NO_PAD.decode(key[name].as_str()?).ok();
    Some(RsaPublicKeyComponents { n: number("n")?, e: number("e")? })
}

/// The extra data and the PCRs' digest in a `TPMS_ATTEST`.
fn read_quote(quote: &[u8]) -> Option<(&[u8], &[u8])> {
    fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
        rest.split_off(..usize::from(length))
    }
    let mut rest = quote.strip_prefix(QUOTE)?;
    let (_signer, data) = (sized(&mut rest)?, sized(&mut rest)?);
    rest = rest.get(CLOCK_AND_VERSION..)?.strip_prefix(&QUOTED_PCRS)?;
    Some((data, sized(&mut rest)?)).filter(|_| rest.is_empty())
}
