//! Gathers the claims of one call.

use std::array::from_fn;
use std::sync::Arc;

use cloister_crypto::{Digest, Hasher, random};
use cloister_keeper::App;
use cloister_runtime::{Failure, Report};
use cloister_wire::manifest::Version;
use cloister_wire::receipt::{CallId, Claims, Opening, Outcome, Part, Salt, Stream, Usage};
use cloister_wire::{Format, unix_millis};
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;

use super::Book;
use crate::worker::release::Entry;

impl Book {
    /// Begins the receipt of a call.
    pub fn draft(
        self: &Arc<Self>,
        app: &App,
        version: Version,
        entry: &Entry,
        method: &Method,
        uri: &Uri,
    ) -> Arc<Draft> {
        let drawn: [u8; 48] = random();
        let (call, salt) = (CallId(from_fn(|at| drawn[at])), Salt(from_fn(|at| drawn[16 + at])));
        let path = uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let unseen = Stream { bytes: 0, whole: false, commitment: Digest([0; 32]) };
        let claims = Claims {
            call: call.digest(),
            app: app.name.clone(),
            owner: app.record.owner,
            version,
            function: entry.name.clone(),
            code: entry.spec.code.digest,
            plugins: entry.spec.plugins().map(|plugin| plugin.digest).collect(),
            earlier_calls: None,
            method: method.as_str().into(),
            path: salt.commit(Part::Path, Digest::of(path.as_bytes())),
            status: 0,
            outcome: Outcome::Completed,
            input: unseen.clone(),
            output: unseen,
            usage: Usage::default(),
            read: None,
            wrote: None,
            time_ms: 0,
        };
        self.pages.lock().running.insert(call);
        Arc::new(Draft { book: self.clone(), call, opening: Opening { salt, path }, claims: claims.into() })
    }
}

/// A receipt in the making. The function and both bodies hold it, and the last to let go issues it.
pub struct Draft {
    book: Arc<Book>,
    call: CallId,
    opening: Opening,
    claims: Mutex<Claims>,
}

impl Draft {
    pub fn call(&self) -> CallId {
        self.call
    }

    pub fn answered(&self, status: StatusCode) {
        self.claims.lock().status = status.as_u16();
    }

    pub fn ran(self: Arc<Self>, report: Report) {
        let mut claims = self.claims.lock();
        (claims.usage, claims.earlier_calls) = (report.usage, report.earlier_calls);
        drop(claims);
        report.failure.into_iter().for_each(|failure| self.failed(failure));
        match report.session.as_ref().map(|session| session.gate()) {
            Some(Some(gate)) => drop(tokio::spawn(async move { self.used(gate.await.is_ok(), &report) })),
            Some(None) => self.used(true, &report),
            None => {}
        }
    }

    /// States what the call read and wrote. The receipt has been held until the gate opened for that, or failed.
    fn used(&self, is_durable: bool, report: &Report) {
        let Some(session) = &report.session else { return };
        if !is_durable {
            self.failed(Failure::State);
        }
        let claims = &mut *self.claims.lock();
        [claims.read, claims.wrote] = session.positions();
    }

    pub fn failed(&self, failure: Failure) {
        self.claims.lock().outcome = failure.into();
    }

    pub fn passed(&self, part: Part, body: Hasher, whole: bool) {
        let stream = Stream { bytes: body.length(), whole, commitment: self.opening.salt.commit(part, body.finish()) };
        let mut claims = self.claims.lock();
        *(if matches!(part, Part::Input) { &mut claims.input } else { &mut claims.output }) = stream;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let claims = self.claims.get_mut();
        if claims.outcome == Outcome::Completed && !claims.output.whole {
            claims.outcome = Outcome::Interrupted;
        }
        claims.time_ms = unix_millis();
        self.book.issue(self.call, &claims.encode(), &self.opening);
    }
}
