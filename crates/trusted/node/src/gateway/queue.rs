//! The routes of an app's queue: `calls` and `events`.

use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Digest, Sealed, random};
use cloister_flow::{Asker, Event, Held, Stage};
use cloister_runtime::Failure;
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::queue::{Head, RunId};
use cloister_wire::trigger::{On, Trigger};
use cloister_wire::{limits, unix_millis};
use http::header::{ALLOW, AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use serde_json::json;

use super::connection::Connection;
use super::routes::{Answer, BINARY, json, no_route, typed};
use crate::worker::Release;

pub async fn answer(
    connection: &Connection,
    release: &Arc<Release>,
    request: &Parts,
    route: &[&str],
    body: Incoming,
) -> Answer {
    let (gateway, queue, headers) = (&connection.gateway, &release.tenant.queue, &request.headers);
    let (stage, mut query) = (gateway.worker.stage(release)?, request.uri.query().unwrap_or_default().split('&'));
    let id = |text: &str| text.parse().map_err(|cause| Cause::BadRequest.because(format!("not a call's id: {cause}")));
    release.check_pins(headers)?;
    // Whoever may not call the app does not get to make the node hold a body.
    if request.method != Method::GET {
        connection.authorise(release, headers).await?;
    }
    match (&request.method, route) {
        (&Method::POST, ["calls"]) => {
            let sealed = read(&*stage, body, limits::SUBMISSION).await?;
            let stage = gateway.worker.stage(&connection.renew(release)?)?;
            let (_room, _work) =
                (release.tenant.room_for_submission(sealed.size_hint().lower())?, gateway.worker.begin()?);
            json(&queue.submit(&stage, Sealed::from_store(sealed.bytes())).await?).map(accepted)
        }
        (&Method::GET, ["calls"]) => {
            let after = query.find_map(|pair| pair.strip_prefix("after=")).map(id).transpose()?;
            json(&queue.list(&*stage, connection.known_caller(headers)?, after).await?)
        }
        (&Method::GET, ["calls", call]) => {
            // Nor does one who waits.
            drop(body);
            let status =
                queue.status(&*stage, connection.known_caller(headers)?, id(call)?, query.any(|it| it == "wait"));
            let status = gateway.close_connections.run_until_cancelled(status).await;
            json(&status.ok_or_else(|| Cause::Unavailable.because("the node is stopping"))??)
        }
        (&Method::GET, ["calls", call, "result"]) => {
            Ok(typed(BINARY, queue.result(&*stage, connection.known_caller(headers)?, id(call)?).await?.into()))
        }
        (&Method::POST, ["events"]) => events(connection, release, &stage, request, body).await,
        // The handshake by which a sender learns that it is welcome (CloudEvents' web hooks, §4).
        (&Method::OPTIONS, ["events"]) if takes_events(&*stage) => {
            let mut response = Response::new(Vec::new().into());
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            response.headers_mut().insert("webhook-allowed-origin", HeaderValue::from_static("*"));
            Ok(response)
        }
        _ => Err(no_route()),
    }
}

fn takes_events(stage: &dyn Stage) -> bool {
    stage.current().1.triggers.values().any(|trigger| matches!(trigger.on, On::Event { .. }))
}

/// Queues a call for each event and each trigger that it matches. After an error, sending all again is safe.
async fn events(
    connection: &Connection,
    release: &Release,
    stage: &Arc<dyn Stage>,
    request: &Parts,
    body: Incoming,
) -> Answer {
    if !takes_events(&**stage) {
        return Err(Cause::NotFound.because(format!("app `{}` has no trigger for events", release.app.name)));
    }
    let body = read(&**stage, body, limits::EVENT_BYTES).await?;
    let identity = connection.authorise(&*connection.renew(release)?, &request.headers).await?;
    // JSON takes many times its bytes while it is read.
    let _room = release.tenant.room_for_submission(5 * body.size_hint().lower())?;
    let events = Event::read(&request.headers, body.bytes())
        .map_err(|it| Cause::BadRequest.because(format!("bad CloudEvent: {it}")))?;
    let (caller, mut own) = (connection.caller(&request.headers)?, HeaderMap::new());
    own.extend(request.headers.get(AUTHORIZATION).map(|value| (AUTHORIZATION, value.clone())));
    identity.iter().for_each(|identity| identity.introduce(&mut own));
    // Each sender has ids of its own, so that none can use up another's.
    let named = [AUTHORIZATION, header::WHO, header::SUBJECT].map(|name| own.get(name).map(HeaderValue::as_bytes));
    let named = Vec::from_iter(named.into_iter().flatten()).join(&b'\n');
    let sender = [caller.as_ref().map_or(&[][..], |it| &it.0), &named];
    let (_work, mut calls) = (connection.gateway.worker.begin()?, Vec::new());
    for mut event in events {
        identity.iter().try_for_each(|identity| release.tenant.callers.charge(identity))?;
        header::strip(&mut event.headers);
        event.headers.extend(own.clone());
        let [source, id] = ["source", "id"].map(|name| event.attribute(name));
        for (name, Trigger { on, target, path }) in &stage.current().1.triggers {
            if !event.matches(on) {
                continue;
            }
            let parts = [sender[0], sender[1], name.as_str().as_bytes(), source.as_bytes(), id.as_bytes()];
            let (key, run) =
                (Digest::labelled("cloister event", &parts), RunId::new(unix_millis() / 1000, Digest(random())));
            let (headers, body) = ((&event.headers).into(), Digest::of(&event.data));
            let head = Head { target: target.clone(), method: "POST".into(), path: path.clone(), headers, body };
            let call = release.tenant.queue.accept(
                stage,
                run,
                Asker::Trigger(name.clone()),
                Some(key),
                head,
                event.data.clone(),
            );
            calls.push(json!({ "event": id, "trigger": name, "call": call.await?.id }));
        }
    }
    json(&calls).map(accepted)
}

/// Holds a whole body, in the app's share of the node's memory.
pub async fn read(stage: &dyn Stage, body: impl Body<Data = Bytes>, limit: u64) -> Result<Held, Problem> {
    if body.size_hint().lower() > limit {
        return Err(Cause::TooLarge.because(format!("the request is over the limit of {}", limits::size(limit))));
    }
    let read = Held::read(body.map_err(|_| Failure::Interrupted), limit, stage.share());
    tokio::time::timeout(limits::UPLOAD_TIME, read)
        .await
        .map_err(|_| Cause::BadRequest.because("the upload took too long"))?
}

pub fn accepted<B>(mut response: Response<B>) -> Response<B> {
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}
