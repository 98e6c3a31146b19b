//! A connection to another cluster, which has passed an app's policy for moves before it is sent anything.

use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::random;
use cloister_link::{net, tls};
use cloister_verify::{Appraised, Policy};
use cloister_wire::api::{self, Cause, Problem};
use cloister_wire::attestation::{Attestation, Binding, Challenge, Nonce};
use cloister_wire::passage::Piece;
use cloister_wire::rules::Moves;
use cloister_wire::{Format, Origin, limits, unix_millis};
use http::Request;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Courier {
    sender: SendRequest<Full<Bytes>>,
    pub url: Origin,
    pub binding: Binding,
    /// The node at its other end.
    pub node: Appraised,
    /// How long that has for each piece.
    pub patience: Duration,
}

fn silent(url: &Origin, cause: impl std::fmt::Display) -> Problem {
    Cause::Unavailable.because(format!("the cluster at {url} does not answer: {cause}"))
}

/// Gives whether it succeeded, and its answer.
async fn post(
    sender: &mut SendRequest<Full<Bytes>>,
    url: &Origin,
    route: &str,
    body: Vec<u8>,
) -> Result<(bool, Bytes), Failure> {
    let response =
        sender.send_request(Request::post(format!("{url}{}{route}", api::PREFIX)).body(body.into())?).await?;
    let is_done = response.status().is_success();
    Ok((is_done, Limited::new(response.into_body(), limits::EVIDENCE as usize).collect().await?.to_bytes()))
}

impl Courier {
    pub async fn open(url: Origin, moves: &Moves, time_floor_ms: u64) -> Result<Self, Problem> {
        let policy: Policy = serde_json::from_slice(&moves.policy)
            .map_err(|cause| Cause::Invalid.because(format!("the app's policy for moves: {cause}")))?;
        let nonce = Nonce(random());
        let challenge = async {
            let name =
                if url.host().parse::<std::net::IpAddr>().is_ok() { tls::NAME_FOR_ADDRESSES } else { url.host() };
            let connector = TlsConnector::from(std::sync::Arc::new(tls::client_for_attesting()?));
            let stream = connector.connect(ServerName::try_from(name.to_owned())?, net::dial(&url).await?).await?;
            let (binding, mut http) = (tls::binding(stream.get_ref().1)?, Builder::new(TokioExecutor::new()));
            http.timer(TokioTimer::new())
                .keep_alive_interval(limits::HANDSHAKE_TIME)
                .keep_alive_timeout(limits::IDLE_TIME);
            let (mut sender, connection) = http.handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (_, answer) =
                post(&mut sender, &url, "attest", Challenge { nonce, host: url.host().into() }.encode()).await?;
            Ok::<_, Failure>((sender, binding, Attestation::decode(&answer)?))
        };
        let answered = timeout(limits::IDLE_TIME, challenge).await.unwrap_or_else(|late| Err(late.into()));
        let (sender, binding, attestation) = answered.map_err(|cause| silent(&url, cause))?;
        let (policy, now) = (Policy { cluster: moves.to, ..policy }, unix_millis().max(time_floor_ms) / 1000);
        let session = policy.appraise_session(&attestation, nonce, binding, now);
        let untrusted = |refusal| {
            Cause::Untrusted.because(format!("the app's owner has not approved the cluster at {url}: {refusal}"))
        };
        Ok(Self { node: session.map_err(untrusted)?.node, sender, url, binding, patience: limits::TIMEOUT })
    }

    pub async fn send(&mut self, piece: Piece) -> Result<(), Problem> {
        let answer = timeout(self.patience, post(&mut self.sender, &self.url, "arrival", piece.encode())).await;
        let (is_done, answer) =
            answer.unwrap_or_else(|late| Err(late.into())).map_err(|cause| silent(&self.url, cause))?;
        if is_done {
            return Ok(());
        }
        let Problem { cause, detail, .. } =
            serde_json::from_slice(&answer).map_err(|cause| silent(&self.url, cause))?;
        let cause = if matches!(cause, Cause::Forbidden | Cause::OverLimit | Cause::OverQuota) {
            cause
        } else {
            Cause::Unavailable
        };
        Err(cause.because(format!("the cluster at {} refuses the app: {detail}", self.url)))
    }
}
