//! The routes under `/.cloister/v1/`.

use std::sync::Arc;

use cloister_keeper::App;
use cloister_state::Session;
use cloister_wire::api::{self, Cause, Problem};
use cloister_wire::attestation::{Challenge, Subject};
use cloister_wire::manifest::Consistency;
use cloister_wire::state::{Found, QUEUE_ROWS, Query, Read, check_row};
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
use super::queue;
use crate::worker::Release;

const CHALLENGE_BYTES: usize = 1024;
pub const BINARY: &str = "application/octet-stream";

pub type Answer = Result<Response<Reply>, Problem>;

pub async fn answer(connection: &Arc<Connection>, request: Request<Incoming>) -> Answer {
    let (keeper, worker) = (&connection.gateway.keeper, &connection.gateway.worker);
    let (request, body) = request.into_parts();
    let headers = &request.headers;
    let route: Vec<_> = request.uri.path().trim_start_matches(api::PREFIX).splitn(5, '/').collect();
    let no_app = |name: &str| Cause::NotFound.because(format!("there is no app `{name:.64}`"));
    let app = |name| -> Result<Arc<App>, Problem> { keeper.app(name).ok_or_else(|| no_app(name)) };
    let release = |name| -> Result<Arc<Release>, Problem> { worker.release(&app(name)?).ok_or_else(|| no_app(name)) };

    match (&request.method, &route[..]) {
        (&Method::POST, ["attest"]) => attest(connection, body).await,
        (&Method::POST, ["changes"]) => {
            let caller = connection.known_caller(headers)?;
            let upload = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
            let app = worker.change(caller, upload).await?;
            let mut response = json(&app.describe(Some(caller), keeper.era()))?;
            // Not the state's: a frozen app could not check the one that its owner holds, which must not be replaced.
            response.headers_mut().extend(connection.gateway.records_mark(&app).map(|mark| (api::header::MARK, mark)));
            Ok(response)
        }
        (&Method::POST, ["lacking"]) => {
            json(&worker.lacking(connection.known_caller(headers)?, decode(body, limits::MANIFEST as usize)).await?)
        }
        (&Method::GET, ["status"]) => {
            keeper.admit(connection.known_caller(headers)?)?;
            let alone = || Cause::NotFound.because("this cluster is one machine; `cloister attest` describes it");
            json(&worker.tenure.as_ref().ok_or_else(alone)?.status().await?)
        }
        (&Method::GET, ["apps"]) => {
            let caller = connection.known_caller(headers)?;
            json(&keeper.apps_of(caller).iter().map(|app| app.describe(Some(caller), keeper.era())).collect::<Vec<_>>())
        }
        (&Method::GET, ["apps", name]) => json(&app(name)?.describe(connection.caller(headers)?, keeper.era())),
        (&Method::GET, ["apps", name, "logs"]) => {
            let release = release(name)?;
            connection.require_owner(headers, release.app.record.owner)?;
            let mut query = request.uri.query().unwrap_or_default().split('&');
            let from = query.clone().find_map(|pair| pair.strip_prefix("from=")).map_or(Ok(0), str::parse);
            let from = from.map_err(|_| Cause::BadRequest.because("`from` must be a position in the log"))?;
            let page = release.tenant.log.read(from, query.any(|pair| pair == "wait"));
            let page = connection.gateway.close_connections.run_until_cancelled(page).await;
            json(&page.ok_or_else(|| Cause::Unavailable.because("the node is stopping"))??)
        }
        (&Method::POST, ["apps", name, "state"]) => {
            let release = release(name)?;
            connection.require_owner(headers, release.app.record.owner)?;
            query(&release, body).await
        }
        (&Method::GET, ["apps", name, "receipts", call]) => {
            let call = call.parse().map_err(|cause| Cause::BadRequest.because(format!("not a call's id: {cause}")))?;
            Ok(typed("application/cose", release(name)?.tenant.receipts.fetch(call).await?.encode()))
        }
        (_, ["apps", name, rest @ ..]) if matches!(rest, ["calls" | "events", ..]) => {
            queue::answer(connection, &release(name)?, &request, rest, body).await
        }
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

    let busy = || Cause::Unavailable.because("the node cannot make evidence at present");
    let turn = connection.gateway.attestations.clone().try_acquire_owned().map_err(|_| busy())?;
    let (keeper, session) = (
        connection.gateway.keeper.clone(),
        Subject::Session { nonce, binding: connection.binding, ca: Default::default() },
    );
    // In a task of its own, so that a caller who leaves does not free its turn while the hardware still works.
    let attestation = tokio::spawn(async move { (keeper.cluster().attest(session, Some(host)).await, turn).0 });
    Ok(typed(BINARY, attestation.await.map_err(|_| busy())??.encode()))
}

/// Reads or writes an app's buckets, for its owner.
async fn query(release: &Release, body: Incoming) -> Answer {
    let session = Session::new(release.tenant.state.clone());
    let found = match decode(body, limits::FRAME).await? {
        // The rows of the queue hold its callers' data, and are no bucket's.
        Query::Read(Read::Key(key)) if key.first() == Some(&QUEUE_ROWS) => Found::default(),
        Query::Read(mut read) => {
            if let Read::Range { from, .. } = &mut read {
                *from = from.clone().max(vec![QUEUE_ROWS + 1].into());
            }
            session.read(Consistency::Strong, &read).await?
        }
        Query::Write(writes) => {
            writes
                .iter()
                .try_for_each(|(key, value)| check_row(key, value.as_deref()))
                .map_err(|it| Cause::Invalid.because(it))?;
            session.commit(Consistency::Strong, Vec::new(), writes).await.map(|_| Found::default())?
        }
    };
    session.settle().await?;
    Ok(typed(BINARY, found.encode()))
}

async fn decode<T: Format>(body: Incoming, limit: usize) -> Result<T, Problem> {
    let bad = |cause: &dyn std::fmt::Display| Cause::BadRequest.because(format!("bad {}: {cause}", T::NAME));
    let body = timeout(limits::IDLE_TIME, Limited::new(body, limit).collect()).await;
    T::decode(&body.map_err(|cause| bad(&cause))?.map_err(|cause| bad(&cause))?.to_bytes()).map_err(|cause| bad(&cause))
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
