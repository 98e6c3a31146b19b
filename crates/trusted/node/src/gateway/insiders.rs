//! The routes of an app that are for its owner, its delegates and its board.

use std::collections::BTreeMap;
use std::sync::Arc;

use cloister_crypto::{Digest, PublicKey};
use cloister_keeper::{App, Row};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::audit::{Event, Log};
use cloister_wire::peer::Edit;
use cloister_wire::rules::Right;
use cloister_wire::state::Read;
use cloister_wire::{Format, Label, limits, unix_millis};
use http::Method;
use http::request::Parts;
use hyper::body::Incoming;

use super::connection::Connection;
use super::routes::{Answer, BINARY, json, no_route, read, typed};
use crate::worker::Release;

const URL_BYTES: usize = 512;

pub async fn answer(
    connection: &Connection,
    app: &Arc<App>,
    request: &Parts,
    route: &[&str],
    body: Incoming,
) -> Answer {
    let (keeper, worker) = (&connection.gateway.keeper, &connection.gateway.worker);
    let mut query = request.uri.query().unwrap_or_default().split('&');
    let from = query.clone().find_map(|pair| pair.strip_prefix("from=")).map_or(Ok(0), str::parse);
    let from = from.map_err(|_| Cause::BadRequest.because("`from` must be a position in the log"))?;
    let key = || connection.known_caller(&request.headers);
    let insider = || app.rules.check_right(&app.name, Right::Audit, key()?);
    let release =
        || worker.release(app).ok_or_else(|| Cause::NotFound.because(format!("there is no app `{}`", app.name)));
    match (&request.method, route) {
        (&Method::GET, ["logs"]) => {
            // It may wait, and is not to keep a body in the node's memory meanwhile.
            drop(body);
            let release = release()?;
            let reading = |from: u64| Digest::labelled("log", &[&app.id.0, &from.to_be_bytes()]);
            connection.exercise(app, (key()?, Right::Logs), None, reading(from)).await?;
            let page = release.tenant.log.read(from, query.any(|pair| pair == "wait"));
            let page = connection.gateway.close_connections.run_until_cancelled(page).await;
            let page = page.ok_or_else(|| Cause::Unavailable.because("the node is stopping"))??;
            connection.expect(key()?, reading(page.next));
            json(&page)
        }
        // Which steps ran, and for how long, can tell of a caller's data, as a log can.
        (&Method::GET, ["activity"]) => {
            connection.check_right(app, key()?, Right::Logs)?;
            json(&worker.activity(&*release()?).await)
        }
        (&Method::GET, ["audit"]) => {
            insider()?;
            if from == 0 && worker.tenure.is_some() {
                keeper.submit(Edit::Note { app: app.name.clone(), event: None }).await?;
            }
            let (head, prefix) = (keeper.audit_head(app).await?, Row::Entry(None).of(&app.name));
            let page =
                Read::Range { prefix, from: Row::Entry(Some(from)).of(&app.name), limit: limits::SCAN, values: true };
            let entries = keeper.read(&page).await?.entries.into_iter().map(|(_, entry)| entry);
            let entries = entries.take(head.length.saturating_sub(from) as usize).collect();
            Ok(typed(BINARY, Log { entries, head: worker.vouch(&[head]) }.encode()))
        }
        (&Method::GET, ["usage"]) => {
            insider()?;
            Ok(typed(BINARY, worker.usage(Some(app.id)).await?.encode()))
        }
        (&Method::GET, ["callers"]) => insider().and_then(|()| json(&app.callers)),
        (&Method::GET, ["domains"]) => {
            insider()?;
            json(&BTreeMap::from_iter(app.domains.iter().map(|(name, domain)| (name, domain.certificate))))
        }
        (&Method::GET, ["domains", name, salt]) => {
            insider()?;
            let name = name.parse().map_err(|cause| Cause::BadRequest.because(cause))?;
            let salt = salt.parse().map_err(|cause| Cause::BadRequest.because(format!("bad salt: {cause}")))?;
            Ok(typed("application/pkcs10", keeper.certificate_request(app, &name, salt)?))
        }
        (&Method::GET, ["shares"]) => insider().and_then(|()| json(&app.record.recovery.as_ref().map(|it| &it.1))),
        (&Method::GET, ["versions", version]) => {
            insider()?;
            let found = app.kept().find(|(kept, _)| kept.to_string() == *version);
            Ok(typed(BINARY, found.ok_or_else(|| Cause::NotFound.because("the app keeps no such version"))?.1.encode()))
        }
        (&Method::POST, ["move"]) => {
            keeper.check_operator(key()?).or_else(|_| insider())?;
            let url = String::from_utf8_lossy(&read(body, URL_BYTES, "address").await?).parse();
            json(&worker.send_away(app.name.clone(), url.map_err(|cause| Cause::BadRequest.because(cause))?).await?)
        }
        _ => Err(no_route()),
    }
}

impl Connection {
    /// The app as it is now. A right may have been revoked while a body was held back.
    pub fn renew(&self, old: &Release) -> Result<Arc<Release>, Problem> {
        let new =
            self.gateway.worker.release_of(old.app.name.as_str()).filter(|new| Arc::ptr_eq(&new.tenant, &old.tenant));
        new.ok_or_else(|| Cause::Conflict.because("the app has gone meanwhile"))
    }

    /// Checks that a key has a right, and has its use in the audit log before anything is shown or done.
    ///
    /// A `request` that goes on from the connection's last is part of that entry.
    pub async fn exercise(
        &self,
        app: &App,
        (key, right): (PublicKey, Right),
        bucket: Option<Label>,
        request: Digest,
    ) -> Result<(), Problem> {
        self.check_right(app, key, right)?;
        if self.audited.lock().take() == Some(Digest::labelled("", &[&key.0, &request.0])) {
            return Ok(());
        }
        let event = Some(Event::Used { key, right, bucket });
        self.gateway.keeper.submit(Edit::Note { app: app.name.clone(), event }).await
    }

    /// Notes which request of that key would go on from this one.
    pub fn expect(&self, key: PublicKey, request: Digest) {
        *self.audited.lock() = Some(Digest::labelled("", &[&key.0, &request.0]));
    }

    /// Checks that a key has a right: by the app's rules, or by a permit for this connection.
    pub fn check_right(&self, app: &App, key: PublicKey, right: Right) -> Result<(), Problem> {
        match app.record.permit {
            Some((permitted, to, on, until))
                if (permitted, to, on) == (right, key, self.binding) && unix_millis() < until =>
            {
                Ok(())
            }
            _ => app.rules.check_right(&app.name, right, key),
        }
    }
}
