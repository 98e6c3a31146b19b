//! The public keys of an OpenID provider, as a JWK set (RFC 7517).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cloister_crypto::jws::Key;
use serde_json::Value;

/// A token with no `kid` is tried against each.
const KEYS: usize = 64;

/// Its keys for signing, each with its `kid` and its `alg` if it states them.
pub struct KeySet(Vec<(Option<String>, Option<String>, Key)>);

fn key(jwk: &Value) -> Option<Key> {
    let bytes = |name: &str| BASE64_URL_SAFE_NO_PAD.decode(jwk[name].as_str()?.trim_end_matches('=')).ok();
    // Some providers leave a sign byte before a number.
    let number = |name| bytes(name).map(|bytes| Vec::from_iter(bytes.into_iter().skip_while(|byte| *byte == 0)));
    let curve = || jwk["crv"].as_str().map(String::from);
    match jwk["kty"].as_str().filter(|_| jwk["use"].as_str().is_none_or(|it| it == "sig"))? {
        "RSA" => Some(Key::Rsa(number("n")?, number("e")?)),
        "EC" => Some(Key::Curve(curve()?, [vec![4], bytes("x")?, bytes("y")?].concat())),
        "OKP" => Some(Key::Curve(curve()?, bytes("x")?)),
        _ => None,
    }
}

impl KeySet {
    /// Reads one, and passes over keys of other kinds.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let set: Value = serde_json::from_slice(json).map_err(|cause| format!("it is no JSON: {cause}"))?;
        let listed = set["keys"].as_array().ok_or("it has no list `keys`")?;
        if listed.iter().any(|jwk| !jwk["d"].is_null()) {
            return Err("it holds a private key".into());
        }
        let text = |jwk: &Value, name: &str| jwk[name].as_str().map(String::from);
        let keys =
            Vec::from_iter(listed.iter().filter_map(|jwk| Some((text(jwk, "kid"), text(jwk, "alg"), key(jwk)?))));
        if !(1..=KEYS).contains(&keys.len()) {
            return Err(format!("it needs between 1 and {KEYS} signing keys of the types RSA, EC and OKP"));
        }
        Ok(Self(keys))
    }

    /// Whether it has a key of that name.
    pub fn has(&self, kid: &str) -> bool {
        self.0.iter().any(|(own, ..)| own.as_deref() == Some(kid))
    }

    /// Whether one of its keys made `signature`.
    pub fn accepts(&self, kid: Option<&str>, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        self.0.iter().any(|(own, alg, key)| {
            own.as_deref().zip(kid).is_none_or(|(own, kid)| own == kid)
                && alg.as_deref().is_none_or(|alg| alg == algorithm)
                && key.accepts(algorithm, message, signature)
        })
    }
}
