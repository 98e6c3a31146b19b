//! JSON Web Tokens (RFC 7519), checked as RFC 8725 advises.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cloister_keeper::App;
use cloister_wire::api::Problem;
use cloister_wire::caller::{Credential, Provider};
use cloister_wire::limits;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::provider::KeySets;
use super::{Shown, issuers, refused};

/// Seconds by which a provider's clock may be ahead.
const SKEW: f64 = 60.0;

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: Audience,
    exp: f64,
    nbf: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Many(Vec<String>),
}

fn read<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

pub(super) async fn check<'a>(
    app: &'a App,
    token: &'a [u8],
    key_sets: &KeySets,
    now_ms: u64,
) -> Result<Shown<'a>, Problem> {
    let parts = || {
        let (signed, signature) =
            str::from_utf8(token).ok().filter(|it| it.len() <= limits::CREDENTIAL)?.rsplit_once('.')?;
        let ((header, claims), signature) = (signed.split_once('.')?, BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?);
        Some((
            read::<Header>(header).filter(|it| it.crit.is_none())?,
            read::<Claims>(claims)?,
            claims,
            signed,
            signature,
        ))
    };
    let malformed = || {
        refused(
            app,
            format!("the token is no JWT of up to {} bytes with `iss`, `sub`, `aud` and `exp`", limits::CREDENTIAL),
        )
    };
    let (Header { alg, kid, .. }, claims, encoded, signed, signature) = parts().ok_or_else(malformed)?;
    let is_for = |Provider { issuer, audience, .. }: &Provider| {
        *issuer == claims.iss
            && match &claims.aud {
                Audience::One(one) => one == audience,
                Audience::Many(many) => many.contains(audience),
            }
    };
    let found = issuers(app).find_map(|(name, credential)| match credential {
        Credential::Provider(provider) if is_for(provider) => Some((name, provider)),
        _ => None,
    });
    let (name, provider) =
        found.ok_or_else(|| refused(app, "the token is of another issuer, or for another audience"))?;
    let now = now_ms as f64 / 1000.0;
    if now >= claims.exp {
        return Err(refused(app, "the token has expired"));
    } else if claims.nbf.is_some_and(|from| from > now + SKEW) {
        return Err(refused(app, "the token is not valid yet"));
    }
    let keys = key_sets.of(provider, kid.as_deref(), app.record.time_ms).await?;
    if !keys.accepts(kid.as_deref(), &alg, signed.as_bytes(), &signature) {
        return Err(refused(app, "the token is not signed by a key of its issuer"));
    }
    Ok(Shown { name, subject: claims.sub, claims: Some(encoded), until_ms: (1000.0 * claims.exp) as u64 })
}
