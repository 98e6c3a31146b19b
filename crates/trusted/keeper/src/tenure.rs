//! A worker's lease from the keeper.
//!
//! While it holds, the worker's copy of the records is a consistent cache: no change returns before the worker has it,
//! or before the keeper has outlasted the lease. Without it the worker still serves, and asks before each call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cloister_crypto::WriterId;
use cloister_mesh::{Link, Mesh};
use cloister_state::lease::{Stamp, TICK};
use cloister_wire::api::{Cause, ClusterStatus, Problem};
use cloister_wire::limits;
use cloister_wire::peer::ToKeeper;
use cloister_wire::roster::Role;
use cloister_wire::state::Position;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::keepers::Keepers;
use crate::{Joined, Keeper};

/// A worker's place among the others.
pub struct Tenure {
    keeper: Arc<Keeper>,
    mesh: Arc<Mesh>,
    keepers: Keepers,
    term: Duration,
    /// When the last renewal that was granted was asked for.
    since: Mutex<Option<Stamp>>,
    lapses: AtomicU64,
    leaving: CancellationToken,
    renewing: tokio::sync::Mutex<()>,
}

impl Tenure {
    /// One that has not begun.
    pub fn new(Joined { keeper, mesh, term, .. }: &Joined) -> Arc<Self> {
        let (keeper, keepers, (since, lapses, leaving, renewing)) =
            (keeper.clone(), Keepers::new(mesh.clone()), Default::default());
        Arc::new(Self { keeper, mesh: mesh.clone(), keepers, term: *term, since, lapses, leaving, renewing })
    }

    /// Returns once the keeper knows this worker, and renews its lease from then on.
    pub async fn begin(self: Arc<Self>, joined: &Joined) {
        let (address, term_ms) = (joined.part.address.clone(), self.term.as_millis() as u64);
        let renewal = move |has| ToKeeper::Renew { address: address.clone(), term_ms, has };
        while self.renew(&renewal).await.is_err() {
            sleep(TICK).await;
        }
        tokio::spawn(async move {
            let _turn = self.renewing.lock().await;
            while self.leaving.run_until_cancelled(sleep(self.term / 5)).await.is_some() {
                let _ = self.renew(&renewal).await;
            }
        });
    }

    async fn renew(&self, renewal: impl Fn(u64) -> ToKeeper) -> Result<(), Problem> {
        let asked = self.mesh.vault().clock().now();
        let positions: Vec<Position> = self.keepers.ask_leader(&renewal(self.keeper.sequence()), 2 * self.term).await?;
        // A slow store must not stop the renewals, or the keeper would take this worker for dead.
        let keeper = self.keeper.clone();
        let reached = tokio::spawn(async move { keeper.reach(&positions).await });
        let reached = tokio::time::timeout(self.term, reached).await.ok().and_then(Result::ok);
        reached.ok_or_else(|| Cause::Unavailable.because("the records cannot be read"))??;
        *self.since.lock() = Some(asked);
        Ok(())
    }

    /// Gives the lease back, and waits until the other workers have heard.
    pub async fn leave(&self) {
        self.leaving.cancel();
        let _turn = self.renewing.lock().await;
        *self.since.lock() = None;
        let _ = self.keepers.ask_leader::<()>(&ToKeeper::Leave, 2 * self.term).await;
    }

    /// Whether the lease holds. If not, the caller settles the records itself.
    pub fn holds(&self) -> bool {
        let since = *self.since.lock();
        let holds = since.is_some_and(|since| self.mesh.vault().clock().now().is_within(self.term, since));
        if !holds {
            self.lapses.fetch_add(1, Relaxed);
        }
        holds
    }

    /// How often it did not.
    pub fn lapses(&self) -> u64 {
        self.lapses.load(Relaxed)
    }

    /// Its term.
    pub fn term(&self) -> Duration {
        self.term
    }

    /// This node's links.
    pub fn mesh(&self) -> &Arc<Mesh> {
        &self.mesh
    }

    /// Comes as far as a keeper says that the records are.
    pub async fn hear(&self, positions: &[Position]) -> Result<(), Problem> {
        self.keeper.reach(positions).await
    }

    /// Whether `node` is a worker that the keeper has not given up.
    pub fn is_alive(&self, node: WriterId) -> bool {
        self.keeper.workers.borrow().contains_key(&node)
    }

    /// The other such workers.
    pub fn others(&self) -> Vec<WriterId> {
        self.keeper.workers.borrow().keys().copied().filter(|node| *node != self.mesh.card().node).collect()
    }

    /// Runs `work`, unless the keeper gives `node` up first.
    pub async fn while_alive<T>(&self, node: WriterId, work: impl Future<Output = T>) -> Option<T> {
        let mut workers = self.keeper.workers.subscribe();
        tokio::select! {
            biased;
            done = work => Some(done),
            () = async { drop(workers.wait_for(|workers| !workers.contains_key(&node)).await) } => None,
        }
    }

    /// The link to a worker, if it is alive. One that is unknown may only have come since the last renewal.
    pub async fn link(&self, node: WriterId) -> Option<Link> {
        if !self.is_alive(node) {
            self.keeper.settle().await.ok()?;
        }
        let address = self.keeper.workers.borrow().get(&node)?.address.clone();
        self.while_alive(node, self.mesh.link(&address))
            .await?
            .ok()
            .filter(|it| (it.card().node, it.card().role) == (node, Role::Worker))
    }

    /// What the leading keeper sees.
    pub async fn status(&self) -> Result<ClusterStatus, Problem> {
        self.keepers.ask_patiently(&ToKeeper::Status, limits::HANDSHAKE_TIME).await
    }
}
