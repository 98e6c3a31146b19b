//! Who is calling an app with `access = "keys"`.

mod certificate;
mod jwt;
mod provider;
mod rate;

use std::sync::Arc;

pub use certificate::Chain;
use cloister_crypto::{Digest, PublicKey};
use cloister_keeper::App;
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::caller::{Credential, OWNER, Rate, TOKEN_PREFIX};
use cloister_wire::{Label, limits, unix_millis};
use hashlink::LruCache;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use provider::KeySets;
use rate::Rates;

/// Proofs that an app remembers having checked, and for how long at most.
const REMEMBERED: usize = 4096;
const REMEMBERED_MS: u64 = 300_000;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// What a request shows.
#[derive(Clone, Copy)]
pub struct Proof<'a> {
    pub key: Option<PublicKey>,
    pub chain: Option<&'a Chain>,
    pub headers: &'a HeaderMap,
}

/// A caller that has passed.
pub struct Identity {
    /// The values of [`header::IDENTITY`].
    headers: [Option<HeaderValue>; 3],
    /// Its limit, and what that is counted by.
    rate: Option<(Rate, Digest)>,
    until_ms: u64,
}

/// What a proof has shown, before the app's list is asked about that subject.
struct Shown<'a> {
    name: &'a Label,
    subject: String,
    claims: Option<&'a str>,
    until_ms: u64,
}

/// What one app keeps on this worker of its callers.
#[derive(Default)]
pub struct Callers {
    known: Mutex<Option<Known>>,
    rates: Rates,
    key_sets: KeySets,
}

/// The proofs that passed while the app had that stamp. So any change has each checked again.
struct Known((u64, u64), LruCache<Digest, Arc<Identity>>);

fn refused(app: &App, cause: impl std::fmt::Display) -> Problem {
    let name = &app.name;
    Cause::Unauthenticated.because(format!(
        "{cause}: `{name}` admits only its callers, and its owner can add one with `cloister caller add {name}`"
    ))
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

/// The one caller with that fingerprint, if its credential is of that kind.
fn single(app: &App, fingerprint: [u8; 32], is_kind: fn(&Credential) -> bool) -> Option<Shown<'_>> {
    let name = app
        .fingerprints
        .get(&fingerprint)
        .filter(|name| app.callers.get(*name).is_some_and(|it| is_kind(&it.credential)))?;
    Some(Shown { name, subject: Digest(fingerprint).to_string(), claims: None, until_ms: u64::MAX })
}

fn issuers(app: &App) -> impl Iterator<Item = (&Label, &Credential)> {
    app.issuers.iter().filter_map(|name| Some((name, &app.callers.get(name)?.credential)))
}

impl Callers {
    /// A token counts first, then a certificate, and then a key.
    pub async fn identify(
        &self,
        app: &App,
        Proof { key, chain, headers }: Proof<'_>,
    ) -> Result<Arc<Identity>, Problem> {
        let (token, now) = (bearer(headers), unix_millis().max(app.record.time_ms));
        let proof = match token {
            Some(token) => Digest::labelled("token", &[token]),
            None => Digest::labelled(
                "",
                &[key.as_ref().map_or(&[][..], |it| &it.0), chain.map_or(&[][..], |it| &it.digest.0)],
            ),
        };
        let remembered =
            self.known.lock().as_mut().filter(|it| it.0 == app.stamp()).and_then(|it| it.1.get(&proof).cloned());
        if let Some(identity) = remembered.filter(|identity| now < identity.until_ms) {
            return Ok(identity);
        }
        let identity = Arc::new(Box::pin(self.check(app, (token, chain, key), now)).await?);
        let known = &mut *self.known.lock();
        known.take_if(|known| known.0 != app.stamp());
        known.get_or_insert_with(|| Known(app.stamp(), LruCache::new(REMEMBERED))).1.insert(proof, identity.clone());
        Ok(identity)
    }

    async fn check(
        &self,
        app: &App,
        proof: (Option<&[u8]>, Option<&Chain>, Option<PublicKey>),
        now: u64,
    ) -> Result<Identity, Problem> {
        let owner = OWNER.parse().map_err(|cause| Cause::Other.because(cause))?;
        let by_key = |key: PublicKey| {
            let own = || Shown { name: &owner, subject: key.to_string(), claims: None, until_ms: u64::MAX };
            (key == app.rules.owner).then(own).or_else(|| single(app, key.0, |it| matches!(it, Credential::Key(_))))
        };
        let Shown { name, subject, claims, until_ms } = match proof {
            (Some(token), ..) if token.starts_with(TOKEN_PREFIX.as_bytes()) => {
                let found = single(app, Digest::of(token).0, |it| matches!(it, Credential::Token(_)));
                found.ok_or_else(|| refused(app, "the token is unknown, or revoked"))?
            }
            (Some(token), ..) => jwt::check(app, token, &self.key_sets, now).await?,
            (None, Some(chain), key) => match chain.check(app, now) {
                Ok(shown) => shown,
                Err(cause) => key.and_then(by_key).ok_or_else(|| refused(app, cause))?,
            },
            (None, None, Some(key)) => {
                by_key(key).ok_or_else(|| refused(app, format!("your key, {key}, is unknown")))?
            }
            (None, None, None) => return Err(refused(app, "the request shows no token, certificate or key")),
        };
        let caller = app.callers.get(name);
        if subject.len() > limits::SUBJECT {
            return Err(refused(app, format!("the subject is over the limit of {} bytes", limits::SUBJECT)));
        } else if caller.is_some_and(|caller| caller.revoked.contains(&subject)) {
            return Err(refused(app, format!("the subject {subject:?} is revoked")));
        }
        let rate = caller
            .and_then(|it| it.rate)
            .map(|it| (it, Digest::labelled("", &[name.as_str().as_bytes(), subject.as_bytes()])));
        let subject = utf8_percent_encode(&subject, ESCAPED).to_string();
        let headers = [Some(name.as_str()), Some(&subject), claims].map(|text| HeaderValue::from_str(text?).ok());
        Ok(Identity { headers, rate, until_ms: until_ms.min(now.saturating_add(REMEMBERED_MS)) })
    }

    /// Counts a call against the caller's limit.
    pub fn charge(&self, identity: &Identity) -> Result<(), Problem> {
        identity.rate.map_or(Ok(()), |(rate, whose)| self.rates.charge(whose, rate))
    }
}

impl Identity {
    /// Tells a function who has called, in place of a token that it could pass on.
    pub fn introduce(&self, headers: &mut HeaderMap) {
        if bearer(headers).is_some() {
            headers.remove(AUTHORIZATION);
        }
        for (name, value) in header::IDENTITY.into_iter().zip(&self.headers) {
            value.iter().for_each(|value| drop(headers.insert(name.clone(), value.clone())));
        }
    }
}
