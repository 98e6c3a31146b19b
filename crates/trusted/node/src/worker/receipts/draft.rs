//! Gathers the claims of one call.

use std::array::from_fn;
use std::sync::{Arc, OnceLock};

use cloister_crypto::{Digest, Hasher, PublicKey, random};
use cloister_runtime::{Failure, Report};
use cloister_wire::manifest::{Manifest, Version};
use cloister_wire::receipt::{CallId, Claims, Opening, Outcome, Part, Salt, Stream, Trace};
use cloister_wire::{Format, Label, unix_millis};
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;

use super::Book;

impl Book {
    /// Begins the receipt of a call.
    pub fn draft(
        self: &Arc<Self>,
        owner: PublicKey,
        app: (Version, &Manifest),
        target: &Label,
        method: &Method,
        uri: &Uri,
    ) -> Arc<Draft> {
        let mut drawn: [u8; 48] = random();
        self.notary.issuer.iter().for_each(|issuer| drawn[12..16].copy_from_slice(issuer));
        let (call, salt) = (CallId(from_fn(|at| drawn[at])), Salt(from_fn(|at| drawn[16 + at])));
        let path = uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let request = (method.as_str(), salt.commit(Part::Path, Digest::of(path.as_bytes())));
        let claims = Claims::new(call, owner, app, target, request).into();
        self.pages.lock().running.insert(call);
        Arc::new(Draft {
            book: self.clone(),
            call,
            opening: Opening { salt, path, steps: None },
            steps: OnceLock::new(),
            claims,
        })
    }
}

/// A receipt in the making. The function and both bodies hold it, and the last to let go issues it.
pub struct Draft {
    book: Arc<Book>,
    call: CallId,
    opening: Opening,
    steps: OnceLock<Salt>,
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

    /// Adds what a run did, or what an earlier one did if the call is `repeated`.
    pub fn traced(&self, trace: Trace, repeated: bool, is_owners: bool) {
        trace.salt.filter(|_| is_owners).map(|salt| self.steps.set(salt));
        let mut claims = self.claims.lock();
        claims.repeated = repeated;
        claims.absorb(trace);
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
        (claims.time_ms, self.opening.steps) = (unix_millis(), self.steps.take());
        self.book.issue(self.call, &claims.encode(), &self.opening);
    }
}
