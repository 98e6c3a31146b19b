//! What each app has used on this run of the node, as a statement that holds none of its data.

use std::collections::HashMap;
use std::sync::Arc;

use cloister_crypto::PublicKey;
use cloister_runtime::Tally;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::Vouched;
use cloister_wire::operator::{Statement, Statements};
use cloister_wire::peer::ToWorker;
use cloister_wire::{AppId, Format, unix_millis};
use parking_lot::Mutex;

use super::Worker;

/// They outlast an app's deletion, so that its last calls can still be billed.
#[derive(Default)]
pub struct Tallies(Mutex<HashMap<AppId, (PublicKey, Arc<Tally>)>>);

impl Tallies {
    pub fn of(&self, app: AppId, owner: PublicKey) -> Arc<Tally> {
        self.0.lock().entry(app).or_insert_with(|| (owner, Arc::default())).1.clone()
    }
}

impl Worker {
    pub fn vouch<T: Format>(&self, values: &[T]) -> Vouched<T> {
        self.notary.vouch(values)
    }

    pub(super) fn own_usage(&self, only: Option<AppId>) -> Vouched<Statement> {
        let stored: HashMap<_, _> =
            self.all_releases().iter().map(|it| (it.app.id, it.tenant.state.stored())).collect();
        let state = |(app, (owner, tally)): (&AppId, &(PublicKey, Arc<Tally>))| {
            let ((calls, usage), state_bytes) = (*tally.lock(), stored.get(app).copied().flatten());
            Statement { app: *app, owner: *owner, calls, usage, state_bytes, time_ms: unix_millis() }
        };
        let is_wanted = |(app, _): &(&AppId, _)| only.is_none_or(|only| only == **app);
        let statements = Vec::from_iter(self.tallies.0.lock().iter().filter(is_wanted).map(state));
        self.vouch(&statements)
    }

    /// The statements of every worker: for that app, or else for all.
    pub async fn usage(&self, only: Option<AppId>) -> Result<Statements, Problem> {
        let all = self.ask_others(&ToWorker::Usage(only)).await.into_iter().chain([Some(self.own_usage(only))]);
        all.collect::<Option<_>>().map(Statements).ok_or_else(|| Cause::Unavailable.because("a worker did not answer"))
    }
}
