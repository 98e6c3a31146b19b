//! Apps with `access = "keys"`.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use cloister_rig::{Network, Shape};
use cloister_tests::cluster::Fleet;
use cloister_tests::network::Site;
use cloister_tests::{App, Up, User, assert_has, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

fn start() -> Up {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", "").with_top("access = 'keys'"));
    up.owner.does(&format!("attest {} --allow-sim --ca-out ca.pem", up.server.url));
    up
}

/// The answer, which shows the function's headers, and then its status.
fn get(up: &Up, flags: &[&str]) -> String {
    up.owner.curl(&[flags, &["-w", " [%{http_code}]", &format!("{}/app/main", up.server.url)]].concat()).ok()
}

fn bearing(up: &Up, token: &str) -> String {
    get(up, &["--oauth2-bearer", token])
}

#[test]
fn a_token_or_a_key_admits_its_caller_by_name_until_it_is_revoked() {
    let up = start();
    let (owner, user, token) = (&up.owner, User::of(&up.server.url), up.owner.does("caller add app ward"));
    assert_has!(get(&up, &["-H", "cloister-who: owner"]), "`cloister caller add app`");
    assert_has!(bearing(&up, &format!("{token}0")), "[401]");
    let forged = ["-H", "cloister-who: owner", "-H", "cloister-claims: owner", "-H", "Cloister-Subject: owner"];
    let seen = get(&up, &[&forged[..], &["--oauth2-bearer", &token]].concat());
    assert_has!(seen, r#""cloister-who": "ward""#);
    assert!(!seen.contains("owner") && !seen.contains(&token), "{seen}");
    assert_has!(owner.does("call app/main"), r#""cloister-who": "owner""#);

    assert_has!(user.cannot(1, "call app/main"), "is unknown");
    user.cannot(1, "call app/main --async");
    assert_has!(user.cannot(1, "caller add app self"), "--rights callers");
    let id = user.does(&format!("call app/main --async --token {token}"));
    assert_has!(user.does(&format!("result {id} --wait")), r#""cloister-who": "ward""#);
    owner.does(&format!("caller add app lab --key {}", user.key()));
    assert_has!(user.does("call app/main"), r#""cloister-who": "lab""#);
    assert!(!owner.does("caller list app").contains(&token));

    let open = user.connect();
    open.get("/app/main").expect(200);
    owner.does("caller revoke app lab");
    open.get("/app/main").expect(401);
    assert_has!(bearing(&up, &token), "[200]");
    owner.does("caller revoke app ward");
    assert_has!(bearing(&up, &token), "revoked");

    owner.deploy(&App::new("app", "probe", ""));
    assert!(!get(&up, &forged).contains("owner"), "a caller of a public app has named itself");
}

#[test]
fn each_caller_has_a_rate_of_its_own() {
    let up = start();
    let [one, other] = ["one", "other"].map(|name| up.owner.does(&format!("caller add app {name} --rate 3/DAY")));
    (0..3).for_each(|_| assert_has!(bearing(&up, &one), "[200]"));
    assert_has!(bearing(&up, &one), "[429]");
    assert_has!(bearing(&up, &other), "[200]");
    up.owner.does("caller add app third");
    assert_has!(bearing(&up, &one), "the app's owner can raise it");
    up.owner.cannot(2, "caller add app none --rate 0/s");
}

type Authority = rcgen::CertifiedIssuer<'static, rcgen::KeyPair>;

fn authority() -> Authority {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    Authority::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap()
}

fn pem(label: &str, der: &[u8]) -> String {
    pem::encode(&pem::Pem::new(label, der))
}

/// Writes `NAME.crt`, and gives a file that has the key too.
fn certify(user: &User, issuer: &Authority, name: &str, until: i32) -> String {
    let (mut params, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.not_after = rcgen::date_time_ymd(until, 1, 1);
    let certificate = pem("CERTIFICATE", params.signed_by(&key, issuer).unwrap().der());
    user.write(&format!("{name}.crt"), &certificate);
    user.write(&format!("{name}.pem"), certificate + &pem("PRIVATE KEY", &key.serialize_der()))
}

#[test]
fn a_client_certificate_admits_by_itself_or_by_its_authority() {
    let (up, clinic, other) = (start(), authority(), authority());
    let owner = &up.owner;
    let [ann, bob, old] = [("ann", 3000), ("bob", 3000), ("old", 2001)].map(|it| certify(owner, &clinic, it.0, it.1));
    let [device, outsider] = ["device", "outsider"].map(|name| certify(owner, &other, name, 3000));
    owner.write("clinic.crt", pem("CERTIFICATE", clinic.der()));
    owner.does("caller add app staff --authority clinic.crt");
    owner.does("caller add app scanner --certificate device.crt");
    let showing = |file: &str| get(&up, &["--cert", file]);
    assert_has!(showing(&ann), r#""cloister-subject": "CN=ann""#);
    assert_has!(showing(&device), r#""cloister-who": "scanner""#);
    assert_has!(showing(&outsider), "no known authority");
    assert_has!(showing(&old), "expired");
    assert_has!(get(&up, &[]), "[401]");
    owner.does("caller revoke app staff --subject CN=ann");
    assert_has!(showing(&ann), "is revoked");
    assert_has!(showing(&bob), "[200]");
}

#[test]
fn every_worker_knows_a_caller_and_refuses_it_once_it_is_revoked() {
    let shape = Shape { keepers: 1, workers: 2, ..Shape::FULL };
    let Some(fleet) = Fleet::start(1, shape, Network::default(), &[]) else { return };
    let (owner, clinic) = (&fleet.owner, authority());
    fleet.deploy(&App::new("app", "probe", "buckets = ['default']").with_top("access = 'keys'"));
    let (ann, token) = (certify(owner, &clinic, "ann", 3000), owner.does("caller add app ward"));
    owner.does("caller add app ann --certificate ann.crt");
    // It makes one worker the home of the state, to which the other passes calls on.
    owner.does("kv set app key value");
    let seen = |flags: &[&str]| {
        Vec::from_iter(
            fleet.workers.iter().map(|it| owner.curl(&[flags, &[&format!("{}/app/main", it.url)]].concat()).ok()),
        )
    };
    let certificate =
        base64::prelude::BASE64_STANDARD.encode(pem::parse(std::fs::read(&ann).unwrap()).unwrap().contents());
    for (flags, expected) in [
        (["--cert", &ann], r#""cloister-who": "ann""#),
        (["--oauth2-bearer", &token], r#""cloister-who": "ward""#),
        (["-H", &format!("cloister-certificate: {certificate}")], "shows no token"),
    ] {
        seen(&flags).iter().for_each(|text| assert_has!(text, expected));
    }
    owner.does("caller revoke app ward");
    seen(&["--oauth2-bearer", &token]).iter().for_each(|text| assert_has!(text, "revoked"));
    assert_has!(owner.does("audit app"), "its key was released to the worker");
}

enum Signer {
    Rsa(RsaKeyPair),
    Curve(EcdsaKeyPair),
}

impl Signer {
    fn curve() -> Self {
        Self::Curve(EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    fn jwk(&self, kid: &str) -> Value {
        match self {
            Self::Rsa(key) => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
                json!({ "kty": "RSA", "kid": kid, "use": "sig", "n": BASE64.encode(n), "e": BASE64.encode(e) })
            }
            Self::Curve(key) => {
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                json!({ "kty": "EC", "kid": kid, "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y) })
            }
        }
    }

    fn sign(&self, kid: &str, claims: &Value) -> String {
        let alg = if matches!(self, Self::Rsa(_)) { "RS256" } else { "ES256" };
        let signed = [&json!({ "alg": alg, "kid": kid }), claims].map(|it| BASE64.encode(it.to_string())).join(".");
        let (mut signature, random) = (vec![0; 256], SystemRandom::new());
        match self {
            Self::Rsa(key) => {
                key.sign(&signature::RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature).unwrap()
            }
            Self::Curve(key) => signature = key.sign(&random, signed.as_bytes()).unwrap().as_ref().into(),
        }
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

fn claims(issuer: &str, edits: Value) -> Value {
    let mut claims = json!({ "iss": issuer, "aud": ["other", "records"], "sub": "ann", "exp": 32e9, "role": "nurse" });
    edits.as_object().unwrap().iter().for_each(|(name, value)| claims[name] = value.clone());
    claims
}

#[test]
fn a_jwt_admits_only_with_the_right_issuer_audience_time_and_signature() {
    let (up, issuer) = (start(), "https://id.invalid");
    let key = Signer::Rsa(RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap());
    up.owner.write("keys.json", format!("\u{feff}{}\r\n", json!({ "keys": [key.jwk("1")] })));
    up.owner.does(&format!("caller add app staff --issuer {issuer} --audience records --jwks keys.json --rate 2/day"));
    let token = |edits| key.sign("1", &claims(issuer, edits));
    let good = token(json!({}));
    let (encoded, seen) = (good.split('.').nth(1).unwrap(), bearing(&up, &good));
    assert_has!(seen, format!(r#""cloister-claims": "{encoded}""#));
    assert_has!(seen, r#""cloister-subject": "ann""#);
    for (token, cause) in [
        (token(json!({ "exp": 1e9 })), "expired"),
        (token(json!({ "nbf": 31e9 })), "not valid yet"),
        (token(json!({ "exp": null })), "no JWT"),
        (token(json!({ "aud": "other" })), "another audience"),
        (token(json!({ "iss": "https://other.invalid" })), "another issuer"),
        (Signer::curve().sign("1", &claims(issuer, json!({}))), "not signed"),
        (good.replace(encoded, &BASE64.encode(claims(issuer, json!({ "sub": "bob" })).to_string())), "not signed"),
        (format!("{}.{encoded}.", BASE64.encode(r#"{"alg":"none"}"#)), "not signed"),
        ("a.b.c".into(), "no JWT"),
    ] {
        let answer = bearing(&up, &token);
        assert!(answer.contains(cause) && answer.ends_with("[401]"), "{cause}: {answer}");
    }
    // No refusal was counted, and a new token for the same subject has no new allowance.
    assert_has!(bearing(&up, &good), "[200]");
    assert_has!(bearing(&up, &token(json!({ "role": "doctor" }))), "[429]");
    assert_has!(bearing(&up, &token(json!({ "sub": "b\r\nx: ö" }))), r#""cloister-subject": "b%0D%0Ax:%20%C3%B6""#);

    let brief = token(json!({ "sub": "brief", "exp": cloister_wire::unix_millis() / 1000 + 2 }));
    eventually("a token that had passed has expired", || bearing(&up, &brief).contains("expired"));
}

#[test]
fn the_node_finds_a_providers_keys_and_follows_their_rotation() {
    let (up, keys, document) = (start(), [Signer::curve(), Signer::curve()], Arc::new(Mutex::new(Value::Null)));
    let served = document.clone();
    // One document does for both the configuration and the keys.
    let site = Site::start(move |_| std::future::ready(served.lock().to_string().into()));
    let url = site.url();
    let publish = |jwk| *document.lock() = json!({ "issuer": url, "jwks_uri": format!("{url}/keys"), "keys": [jwk] });
    let [first, second] = [0, 1].map(|at| keys[at].sign(&at.to_string(), &claims(&url, json!({}))));
    publish(keys[0].jwk("0"));
    let add = format!("caller add app staff --issuer {url} --audience records");
    up.owner.does(&add);
    assert_has!(bearing(&up, &first), "[503]");
    up.owner.write("provider.pem", &site.ca);
    up.owner.does(&format!("{add} --roots provider.pem"));
    assert_has!(bearing(&up, &first), "[200]");
    assert_eq!(
        Vec::from_iter(site.requests().into_iter().map(|it| it.0)),
        ["/.well-known/openid-configuration", "/keys"]
    );
    assert_has!(bearing(&up, &second), "[401]");
    publish(keys[1].jwk("1"));
    eventually("the new key counts", || bearing(&up, &second).ends_with("[200]"));
}
