//! Finds a provider's keys by OpenID discovery, over TLS that ends in the node.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_link::net;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::caller::{Credential, Provider};
use cloister_wire::jwks::KeySet;
use cloister_wire::{Origin, limits};
use http::header::HOST;
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

/// Keys count for so long. So a provider that withdraws one is heard, and a host that blocks it gains nothing.
const KEPT: Duration = Duration::from_secs(3600);
/// Tokens with unknown keys cause one question in this time.
const ASKED: Duration = Duration::from_secs(5);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
pub struct KeySets(Mutex<HashMap<Digest, Arc<tokio::sync::Mutex<Fetched>>>>);

#[derive(Default)]
struct Fetched {
    keys: Option<(Instant, Arc<KeySet>)>,
    /// When it was last asked, and why that failed.
    asked: Option<(Instant, String)>,
}

impl KeySets {
    /// Its keys: fresh ones, if those at hand lack `kid`.
    pub async fn of(&self, provider: &Provider, kid: Option<&str>, time_floor_ms: u64) -> Result<Arc<KeySet>, Problem> {
        let unavailable = |cause: &str| {
            Cause::Unavailable.because(format!("the keys of {} are not to be had: {cause}", provider.issuer))
        };
        if let Some(keys) = &provider.keys {
            return KeySet::parse(keys.as_bytes()).map(Arc::new).map_err(|cause| unavailable(&cause));
        }
        let fetched = {
            let mut all = self.0.lock();
            if all.len() > 2 * limits::ISSUERS {
                all.clear();
            }
            all.entry(Digest::of(Credential::Provider(provider.clone()).to_string().as_bytes())).or_default().clone()
        };
        let Fetched { keys, asked } = &mut *fetched.lock().await;
        keys.take_if(|(since, _)| since.elapsed() > KEPT);
        let is_lacking = keys.as_ref().is_none_or(|(_, keys)| kid.is_some_and(|kid| !keys.has(kid)));
        if is_lacking && asked.as_ref().is_none_or(|(then, _)| then.elapsed() > ASKED) {
            // Noted first, since the caller may leave.
            *asked = Some((Instant::now(), "it has not answered".into()));
            let found = tokio::time::timeout(limits::HANDSHAKE_TIME, discover(provider, time_floor_ms)).await;
            match found.unwrap_or_else(|late| Err(late.into())) {
                Ok(found) => *keys = Some((Instant::now(), found.into())),
                Err(cause) => *asked = Some((Instant::now(), cause.to_string())),
            }
        }
        keys.as_ref().map(|(_, keys)| keys.clone()).ok_or_else(|| unavailable(asked.as_ref().map_or("", |it| &it.1)))
    }
}

async fn discover(Provider { issuer, roots, .. }: &Provider, time_floor_ms: u64) -> Result<KeySet, Failure> {
    let tls = cloister_runtime::connector(roots, time_floor_ms)?;
    let settings = get(&tls, &format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await?;
    let settings: serde_json::Value = serde_json::from_slice(&settings)?;
    let url = settings["jwks_uri"].as_str().filter(|_| settings["issuer"] == *issuer);
    Ok(KeySet::parse(&get(&tls, url.ok_or("its configuration names another `issuer`, or no `jwks_uri`")?).await?)?)
}

async fn get(tls: &TlsConnector, url: &str) -> Result<Bytes, Failure> {
    let uri: Uri = url.parse()?;
    let origin = Origin::of(&uri).ok_or("its address is not HTTPS")?;
    let stream = tls.connect(ServerName::try_from(origin.host().to_owned())?, net::dial(&origin).await?).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = Request::get(uri.path_and_query().map_or("/", |it| it.as_str())).header(HOST, origin.authority());
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(Limited::new(response.into_body(), limits::MIB as usize / 4).collect().await?.to_bytes())
}
