//! Client certificates. TLS has shown that the caller holds the key of the first.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_keeper::App;
use cloister_link::tls;
use cloister_wire::api::header;
use cloister_wire::caller::Credential;
use cloister_wire::limits;
use http::{HeaderMap, HeaderValue};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::{Shown, issuers, single};

/// The certificates of one handshake.
pub struct Chain {
    certificates: Vec<CertificateDer<'static>>,
    pub(super) digest: Digest,
}

impl Chain {
    /// One that is empty or over the limit counts as none.
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let parts = Vec::from_iter(certificates.iter().map(|it| &it[..]));
        let (digest, bytes) = (Digest::labelled("", &parts), parts.iter().map(|it| it.len() + 64).sum());
        (1..=limits::CREDENTIAL).contains(&bytes).then_some(Self { certificates, digest })
    }

    /// That of a request which another worker has passed on.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let decode = |value| BASE64_STANDARD.decode(value).ok().map(Into::into);
        Self::new(headers.get_all(header::CERTIFICATE).iter().map(decode).collect::<Option<_>>()?)
    }

    pub fn to_headers(&self) -> Vec<HeaderValue> {
        self.certificates.iter().filter_map(|it| BASE64_STANDARD.encode(it).try_into().ok()).collect()
    }

    pub(super) fn check<'a>(&self, app: &'a App, now_ms: u64) -> Result<Shown<'a>, String> {
        let (own, rest) = self.certificates.split_first().ok_or("there is no certificate")?;
        let parsed = Certificate::from_der(own).map_err(|_| "the certificate cannot be read")?;
        let (validity, subject) = (parsed.tbs_certificate().validity(), parsed.tbs_certificate().subject().to_string());
        let [from, until_ms] =
            [validity.not_before, validity.not_after].map(|it| it.to_unix_duration().as_millis() as u64);
        if !(from..until_ms).contains(&now_ms) {
            return Err("the certificate has expired, or is not valid yet".into());
        } else if let Some(shown) = single(app, Digest::of(own).0, |it| matches!(it, Credential::Certificate(_))) {
            return Ok(Shown { until_ms, ..shown });
        }
        let passes = |roots: &[Bytes]| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().map(|root| CertificateDer::from(&root[..])));
            let verifier = WebPkiClientVerifier::builder_with_provider(store.into(), tls::provider()).build();
            let now = UnixTime::since_unix_epoch(Duration::from_millis(now_ms));
            verifier.is_ok_and(|verifier| verifier.verify_client_cert(own, rest, now).is_ok())
        };
        let found = issuers(app).find(|(_, it)| matches!(it, Credential::Authority(roots) if passes(roots)));
        let (name, _) =
            found.ok_or("the certificate is unknown, and no known authority vouches for it as a client's")?;
        if subject.is_empty() {
            return Err("the certificate has no subject".into());
        }
        Ok(Shown { name, subject, claims: None, until_ms })
    }
}
