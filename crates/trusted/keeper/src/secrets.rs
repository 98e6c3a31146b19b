//! Secrets that no person sees, and those that one app lends another.

use std::collections::BTreeMap;
use std::sync::Arc;

use cloister_crypto::{random, support};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::manifest::{Manifest, Version};
use cloister_wire::secret::{Generated, Recipe, Reference};
use cloister_wire::{AppId, Label};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};

use crate::authority::{dated, named};
use crate::{App, Keeper};

const RANDOM_BYTES: std::ops::RangeInclusive<u32> = 16..=4096;
const DAYS: std::ops::RangeInclusive<u32> = 1..=36_500;
const NAMES: std::ops::RangeInclusive<usize> = 1..=100;
/// What comes before the seed (RFC 8410, §7). OpenSSL 3.0 cannot read the later form, which rcgen writes.
const ED25519_PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

fn invalid(cause: impl std::fmt::Display) -> Problem {
    Cause::Invalid.because(format!("the secret cannot be made: {cause}"))
}

fn pem(label: &str, der: impl Into<Vec<u8>>) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// A new value, and what may be shown of it.
pub(crate) fn generate(app: &App, recipe: &Recipe, now_ms: u64) -> Result<(String, Generated), Problem> {
    let key = match recipe {
        Recipe::Random(bytes) if RANDOM_BYTES.contains(bytes) => {
            let value = support::to_hex(&random::<{ *RANDOM_BYTES.end() as usize }>()[..*bytes as usize]);
            return Ok((value, Generated { recipe: recipe.clone(), public: None }));
        }
        Recipe::Random(_) => return Err(invalid(format!("it may have {RANDOM_BYTES:?} bytes"))),
        Recipe::Ed25519 => KeyPair::try_from([ED25519_PKCS8, &random::<32>()].concat()).map_err(invalid)?,
        _ => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(invalid)?,
    };
    let mut value = pem("PRIVATE KEY", key.serialize_der());
    let public = match recipe {
        Recipe::Certificate { issuer, days, .. } => {
            let mut own = dated(parameters(recipe)?, now_ms, *days);
            own.use_authority_key_identifier_extension = true;
            let certificate = match issuer {
                Some(name) => own.signed_by(&key, &authority(app, name)?),
                None => own.self_signed(&key),
            };
            let certificate = pem("CERTIFICATE", certificate.map_err(invalid)?.der().to_vec());
            value += &certificate;
            certificate
        }
        _ => pem("PUBLIC KEY", key.subject_public_key_info()),
    };
    Ok((value, Generated { recipe: recipe.clone(), public: Some(public) }))
}

fn parameters(recipe: &Recipe) -> Result<CertificateParams, Problem> {
    let Recipe::Certificate { names, days, is_authority, .. } = recipe else {
        return Err(invalid("it is no certificate"));
    };
    if !NAMES.contains(&names.len())
        || names.iter().any(|name| !(1..=253).contains(&name.len()))
        || !DAYS.contains(days)
    {
        return Err(invalid(format!("a certificate has {NAMES:?} names of up to 253 bytes, and lasts {DAYS:?} days")));
    }
    let mut params = CertificateParams::new(if *is_authority { &[][..] } else { names }).map_err(invalid)?;
    params.distinguished_name = named(names[0].clone());
    (params.is_ca, params.key_usages, params.extended_key_usages) = match is_authority {
        true => (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyCertSign, CrlSign], Vec::new()),
        false => (IsCa::ExplicitNoCa, vec![DigitalSignature], vec![ServerAuth, ClientAuth]),
    };
    Ok(params)
}

fn authority(app: &App, name: &str) -> Result<Issuer<'static, KeyPair>, Problem> {
    let is_authority = |it: &&Generated| matches!(it.recipe, Recipe::Certificate { is_authority: true, .. });
    let found = app.generated.get(name).filter(is_authority).zip(app.secrets.get(name));
    let (generated, value) = found.ok_or_else(|| invalid(format!("{name:?} was not generated as an authority")))?;
    let key = pem::parse(value.as_bytes()).ok().and_then(|pem| KeyPair::try_from(pem.contents()).ok());
    Ok(Issuer::new(parameters(&generated.recipe)?, key.ok_or_else(|| invalid("its authority has no key"))?))
}

/// The apps that a manifest borrows from, each with its [`App::stamp`] if it exists.
pub type Lenders = Vec<(Label, Option<(u64, u64)>)>;

impl Keeper {
    /// The secrets that one version of `app` may use, and what that depends on beside the app.
    pub fn secrets_of(
        &self,
        app: &App,
        (version, manifest): (Version, &Manifest),
    ) -> (BTreeMap<String, Arc<str>>, Lenders) {
        let (mut secrets, mut lenders) = (app.secrets.clone(), Lenders::new());
        for listed in manifest.functions.values().flat_map(|function| function.all_secrets()) {
            let Ok(Reference { lender: Some((lender, owner)), name }) = Reference::parse(listed) else { continue };
            let found = self.app(lender.as_str());
            lenders.push((lender.clone(), found.as_ref().map(|it| it.stamp())));
            let lends = |it: &Arc<App>| {
                it.id == AppId::new(&owner.unwrap_or(app.record.owner), &lender)
                    && it.awaits(self.era()).is_none()
                    && !matches!(it.record.passage, Some(cloister_wire::passage::Passage::Arriving { .. }))
                    && it
                        .record
                        .grants
                        .iter()
                        .any(|it| (it.secret.as_str(), it.id, it.version) == (name, app.id, version))
            };
            secrets.extend(found.filter(lends).and_then(|it| Some((listed.clone(), it.secrets.get(name)?.clone()))));
        }
        lenders.sort();
        lenders.dedup();
        (secrets, lenders)
    }

    /// Whether none of them has changed.
    pub fn are_current(&self, lenders: &Lenders) -> bool {
        lenders.iter().all(|(name, stamp)| self.app(name.as_str()).map(|app| app.stamp()) == *stamp)
    }
}
