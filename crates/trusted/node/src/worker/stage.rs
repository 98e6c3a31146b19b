//! A release as workflows and queued calls see it.

use std::sync::Arc;

use cloister_crypto::{PublicKey, WriterId};
use cloister_flow::{Entered, Seat, Stage};
use cloister_runtime::{Function, LogSink, Share};
use cloister_state::Store;
use cloister_wire::Label;
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::manifest::{Access, Manifest, Version};
use cloister_wire::receipt::{Claims, Opening, Receipt};
use cloister_wire::rules::Right;
use futures::future::BoxFuture;
use http::HeaderMap;

use super::{Release, Worker};
use crate::callers::Proof;

struct Staged(Arc<Worker>, Arc<Release>);

impl Worker {
    pub fn stage(self: &Arc<Self>, release: &Arc<Release>) -> Result<Arc<dyn Stage>, Problem> {
        let none = || Cause::NotFound.because(format!("app `{}` has no version", release.app.name));
        release.current().map(|_| Arc::new(Staged(self.clone(), release.clone())) as _).ok_or_else(none)
    }
}

impl Stage for Staged {
    fn current(&self) -> (Version, &Manifest) {
        self.1.current().expect("only a release with a version is staged")
    }

    fn owner(&self) -> PublicKey {
        self.1.app.record.owner
    }

    fn may(&self, key: PublicKey, right: Right) -> bool {
        self.1.app.rules.knows(key) && self.1.app.rules.check_right(&self.1.app.name, right, key).is_ok()
    }

    fn authorise<'a>(&'a self, signer: PublicKey, headers: &'a mut HeaderMap) -> BoxFuture<'a, Result<(), Problem>> {
        let (release, callers) = (&self.1, &self.1.tenant.callers);
        Box::pin(async move {
            release.check_pins(headers)?;
            let is_pinned = headers.contains_key(header::VERSION);
            header::strip(headers);
            // The queue checks it again when it records the call, and takes it out.
            headers.extend(
                is_pinned
                    .then(|| self.current().0.to_string().try_into().ok())
                    .flatten()
                    .map(|it| (header::VERSION, it)),
            );
            match release.access() {
                Access::Public => Ok(()),
                Access::Owner => release.check_owner(signer),
                Access::Keys => {
                    let identity =
                        callers.identify(&release.app, Proof { key: Some(signer), chain: None, headers }).await?;
                    callers.charge(&identity).map(|()| identity.introduce(headers))
                }
            }
        })
    }

    fn state(&self) -> &Store {
        &self.1.tenant.state
    }

    fn share(&self) -> &Arc<Share> {
        &self.1.tenant.share
    }

    fn at(&self, version: Option<Version>) -> Result<Arc<dyn Stage>, Problem> {
        let Self(worker, old) = self;
        let now = worker.keeper.app(old.app.name.as_str()).and_then(|app| worker.release(&app));
        let now = now.filter(|now| Arc::ptr_eq(&now.tenant, &old.tenant));
        let wanted = now.and_then(|now| version.map_or(Some(now.clone()), |version| now.at(&worker.keeper, version)));
        worker.stage(&wanted.ok_or_else(|| Cause::NotFound.because("the app, or that version of it, is gone"))?)
    }

    fn admit(&self, sandboxes: usize) -> BoxFuture<'_, Result<Seat, Problem>> {
        Box::pin(async move { Ok(Box::new(self.0.seat(&self.1, sandboxes).await?) as Seat) })
    }

    fn load<'a>(&'a self, function: &'a Label) -> BoxFuture<'a, Result<Arc<Function>, Problem>> {
        Box::pin(async { self.0.load(&self.1, self.1.function(function.as_str())?).await })
    }

    fn enter<'a>(&'a self, function: &'a Label) -> BoxFuture<'a, Result<Entered, Problem>> {
        let Self(worker, release) = self;
        Box::pin(async move {
            let entry = release.function(function.as_str())?;
            let (place, slot) = worker.enter(release, entry).await?;
            Ok((worker.load(release, entry).await?, Box::new(place) as Seat, slot))
        })
    }

    /// On one machine, a claim from before this node started is most likely that of the node that it replaces.
    fn may_live(&self, node: WriterId, claimed_ms: u64) -> bool {
        self.0.tenure.as_ref().map_or(claimed_ms >= self.0.started_ms, |tenure| tenure.is_alive(node))
    }

    fn is_led(&self) -> bool {
        self.state().leader().is_some_and(|node| self.may_live(node, u64::MAX))
    }

    fn log(&self, target: &str, text: &str) {
        self.1.tenant.log.line(target, "node", text);
    }

    fn sign(&self, claims: &Claims, opening: Opening) -> Receipt {
        self.0.notary.sign_alone(claims, opening)
    }
}
