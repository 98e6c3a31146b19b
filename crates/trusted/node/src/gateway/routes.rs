//! The routes under `/.cloister/v1/`.

use std::sync::Arc;

use cloister_keeper::App;
use cloister_wire::api::{self, Cause, Problem};
use cloister_wire::attestation::{Attestation, Challenge, Subject};
use cloister_wire::peer::Edit;
use cloister_wire::{Format, limits};
use futures::TryStreamExt;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::bodies::Reply;
use super::connection::Connection;
use super::{Gateway, insiders, openwhisk, queue, state};
use crate::worker::Release;

/// The limit on a challenge, and also on a session's greeting and an operator's order.
pub const CHALLENGE_BYTES: usize = 1024;
pub const BINARY: &str = "application/octet-stream";

pub type Answer = Result<Response<Reply>, Problem>;

pub async fn answer(connection: &Arc<Connection>, request: Request<Incoming>) -> Answer {
    let (keeper, worker) = (&connection.gateway.keeper, &connection.gateway.worker);
    let (request, body) = request.into_parts();
    let headers = &request.headers;
    let route: Vec<_> = request.uri.path().strip_prefix(api::PREFIX).unwrap_or_default().splitn(5, '/').collect();
    let no_app = |name: &str| Cause::NotFound.because(format!("there is no app `{name:.64}`"));
    let app = |name| -> Result<Arc<App>, Problem> { keeper.app(name).ok_or_else(|| no_app(name)) };
    let release = |name| -> Result<Arc<Release>, Problem> { worker.release(&app(name)?).ok_or_else(|| no_app(name)) };

    match (&request.method, &route[..]) {
        (&Method::POST, ["attest"]) => attest(connection, body).await,
        (&Method::POST, ["changes"]) => {
            let caller = connection.known_caller(headers)?;
            let upload = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
            let app = worker.change((caller, connection.binding), upload).await?;
            let mut response = json(&keeper.describe(&app, Some(caller)))?;
            // Not the state's: a frozen app could not check the one that its owner holds, which must not be replaced.
            response.headers_mut().extend(connection.gateway.records_mark(&app).map(|mark| (api::header::MARK, mark)));
            Ok(response)
        }
        (&Method::POST, ["lacking"]) => {
            json(&worker.lacking(connection.known_caller(headers)?, decode(body, limits::MANIFEST as usize)).await?)
        }
        (&Method::GET, ["status"]) => {
            let caller = connection.known_caller(headers)?;
            keeper.check_operator(caller).or_else(|_| keeper.admit(caller))?;
            let alone = || Cause::NotFound.because("this cluster is one machine; `cloister attest` describes it");
            json(&worker.tenure.as_ref().ok_or_else(alone)?.status().await?)
        }
        (&Method::GET, ["apps"]) => {
            let caller = connection.known_caller(headers)?;
            json(&keeper.apps_of(caller).iter().map(|app| keeper.describe(app, Some(caller))).collect::<Vec<_>>())
        }
        (&Method::POST, ["arrival"]) => json(&worker.arrive(connection.binding, |limit| decode(body, limit)).await?),
        (&Method::GET, ["share-key"]) => json(&keeper.cluster().share_key().recipient()),
        (_, ["operator", rest @ ..]) => {
            keeper.check_operator(connection.known_caller(headers)?)?;
            match (&request.method, rest) {
                (&Method::GET, ["usage"]) => Ok(typed(BINARY, worker.usage(None).await?.encode())),
                (&Method::GET, ["movable"]) => json(&worker.movable()),
                (&Method::GET, ["owners"]) => json(&keeper.admitted()),
                (&Method::POST, ["orders"]) => {
                    keeper.submit(Edit::Order(decode(body, CHALLENGE_BYTES).await?)).await.and_then(|()| json(&()))
                }
                _ => Err(no_route()),
            }
        }
        (&Method::GET, ["apps", name]) => match (app(name)?, connection.caller(headers)?) {
            (app, _) if let Err(moved @ Problem { cause: Cause::Moved, .. }) = app.check_at_home() => Err(moved),
            (app, viewer) => json(&keeper.describe(&app, viewer)),
        },
        (&Method::GET, ["apps", name, "terms"]) => {
            let release = release(name)?;
            release.check_pins(headers)?;
            if !connection.caller(headers)?.is_some_and(|key| release.app.rules.knows(key)) {
                connection.authorise(&release, headers).await?;
            }
            json(&keeper.terms(&release.app).ok_or_else(|| no_app(name))?)
        }
        (&Method::POST, ["apps", name, "state"]) => state::query(connection, &*release(name)?, headers, body).await,
        (&Method::GET, ["apps", name, "receipts", call]) => {
            let call = call.parse().map_err(|cause| Cause::BadRequest.because(format!("not a call's id: {cause}")))?;
            let book = worker.receipts_of(name).ok_or_else(|| no_app(name))?;
            // Nothing bounds how many wait, so none may keep a body in the node's memory meanwhile.
            drop(body);
            Ok(typed("application/cose", book.fetch(call).await?.encode()))
        }
        (_, ["apps", name, rest @ ..]) if matches!(rest, ["calls" | "events", ..]) => {
            queue::answer(connection, &release(name)?, &request, rest, body).await
        }
        (_, ["apps", name, rest @ ..]) if matches!(rest, ["actions" | "activations", ..]) => {
            let answer = async { openwhisk::answer(connection, &release(name)?, &request, rest, body).await };
            answer.await.or_else(openwhisk::refusal)
        }
        (_, ["apps", name, rest @ ..]) => insiders::answer(connection, &app(name)?, &request, rest, body).await,
        _ => Err(no_route()),
    }
}

pub fn no_route() -> Problem {
    Cause::NotFound.because("there is no such route")
}

/// Answers a challenge with evidence over its nonce, this connection, the CA and the roster.
async fn attest(connection: &Connection, body: Incoming) -> Answer {
    let bad = |cause: &dyn std::fmt::Display| Cause::BadRequest.because(format!("bad challenge: {cause}"));
    let body = timeout(limits::HANDSHAKE_TIME, Limited::new(body, CHALLENGE_BYTES).collect()).await;
    let body = body.map_err(|cause| bad(&cause))?.map_err(|cause| bad(&cause))?.to_bytes();
    let Challenge { nonce, host } = Challenge::decode(&body).map_err(|cause| bad(&cause))?;
    let session = Subject::Session { nonce, binding: connection.binding, ca: Default::default(), next_ca: None };
    Ok(typed(BINARY, evidence(&connection.gateway, session, Some(host)).await?.encode()))
}

pub async fn evidence(gateway: &Gateway, subject: Subject, host: Option<String>) -> Result<Attestation, Problem> {
    let busy = || Cause::Unavailable.because("the node cannot make evidence at present");
    let (keeper, turn) =
        (gateway.keeper.clone(), gateway.attestations.clone().try_acquire_owned().map_err(|_| busy())?);
    // In a task of its own, so that a caller who leaves does not free its turn while the hardware still works.
    tokio::spawn(async move { (keeper.cluster().attest(subject, host).await, turn).0 }).await.map_err(|_| busy())?
}

pub async fn decode<T: Format>(body: Incoming, limit: usize) -> Result<T, Problem> {
    T::decode(&read(body, limit, T::NAME).await?)
        .map_err(|cause| Cause::BadRequest.because(format!("bad {}: {cause}", T::NAME)))
}

pub async fn read(body: Incoming, limit: usize, what: &str) -> Result<bytes::Bytes, Problem> {
    let bad = |cause: &dyn std::fmt::Display| Cause::BadRequest.because(format!("bad {what}: {cause}"));
    let time = if limit > 2 * limits::FRAME { limits::UPLOAD_TIME } else { limits::IDLE_TIME };
    let body = timeout(time, Limited::new(body, limit).collect()).await;
    Ok(body.map_err(|cause| bad(&cause))?.map_err(|cause| bad(&cause))?.to_bytes())
}

pub fn json(value: &impl serde::Serialize) -> Answer {
    Ok(typed("application/json", serde_json::to_vec(value).map_err(|cause| Cause::Other.because(cause))?))
}

pub fn typed(content_type: &'static str, body: Vec<u8>) -> Response<Reply> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
