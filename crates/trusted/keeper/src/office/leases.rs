//! The leases that the leading keeper grants its workers. One that lapses shows that its worker is dead.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::WriterId;
use cloister_state::lease::{Stamp, TICK};
use cloister_verify::Facts;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::peer::{Enlisted, ToWorker};
use cloister_wire::state::Position;
use cloister_wire::{Format, Origin, limits};
use futures::future::join_all;

use super::{Office, standing_by};
use crate::keeper::WORKERS;

pub(super) type Leases = HashMap<WriterId, Lease>;

pub(super) struct Lease {
    term: Duration,
    pub renewed: Stamp,
    /// How much of the records its worker had then.
    pub has: u64,
}

fn row(node: WriterId) -> Bytes {
    format!("{WORKERS}{node}").into()
}

impl Office {
    fn lease(&self, term_ms: u64, has: u64) -> Lease {
        Lease { term: Duration::from_millis(term_ms), renewed: self.node.mesh.vault().clock().now(), has }
    }

    /// The keeper before may have renewed any lease until a moment ago.
    pub(super) fn inherit(&self) -> Leases {
        self.node.keeper.workers.borrow().values().map(|it| (it.node, self.lease(it.term_ms, 0))).collect()
    }

    pub(super) async fn renew(
        &self,
        (node, facts): (WriterId, &Facts),
        address: Origin,
        term_ms: u64,
        has: u64,
    ) -> Result<Vec<Position>, Problem> {
        let keeper = &self.node.keeper;
        let extend = |is_new: bool| {
            let mut leases = self.leases.lock();
            let leases = leases.as_mut().ok_or_else(standing_by)?;
            let is_known = is_new || leases.contains_key(&node);
            leases.extend(is_known.then(|| (node, self.lease(term_ms, has))));
            Ok::<_, Problem>(is_known)
        };
        if !extend(false)? {
            let (_turn, platform, measurement) =
                (self.enlisting.lock().await, facts.platform, facts.measurement.clone());
            let enlist = || {
                if keeper.workers.borrow().len() >= limits::WORKERS {
                    return Err(Cause::OverLimit.because(format!("the cluster has {} workers", limits::WORKERS)));
                }
                let worker = Enlisted { node, address, platform, measurement, term_ms, seniority: keeper.sequence() };
                let rows = [row(node), crate::audit::joined(Some(worker.seniority))];
                Ok((Vec::new(), rows.map(|row| (row, Some(worker.encode().into()))).into()))
            };
            if !extend(false)? {
                keeper.edit(enlist).await?;
                extend(true)?;
            }
        }
        // A keeper that was deposed before this request must grant nothing.
        keeper.settle().await?;
        if self.leads() { Ok(keeper.records.positions()) } else { Err(standing_by()) }
    }

    pub(super) async fn watch_workers(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            let now = self.node.mesh.vault().clock().now();
            let Ok(turn) = self.enlisting.clone().try_lock_owned() else { continue };
            let (keeper, workers) = (self.node.keeper.clone(), self.node.keeper.workers.borrow().clone());
            let dead = self.leases.lock().as_mut().map(|leases| {
                leases.retain(|_, lease| !now.is_past(lease.term, lease.renewed));
                Vec::from_iter(workers.keys().filter(|node| !leases.contains_key(node)).map(|node| (row(*node), None)))
            });
            if let Some(dead) = dead.filter(|dead| !dead.is_empty()) {
                // Beside the loop, which has to go on reading the timer.
                tokio::spawn(async move { (keeper.edit(|| Ok((Vec::new(), dead))).await, turn).0 });
            }
        }
    }

    pub(super) async fn release(&self, node: WriterId) -> Result<(), Problem> {
        let turn = self.enlisting.lock().await;
        self.leases.lock().as_mut().ok_or_else(standing_by)?.remove(&node);
        self.node.keeper.edit(|| Ok((Vec::new(), vec![(row(node), None)]))).await?;
        drop(turn);
        self.tell_workers().await;
        Ok(())
    }

    /// Returns once each worker has the newest records, or no longer relies on its lease.
    pub(super) async fn tell_workers(&self) -> Vec<Position> {
        let (mesh, positions) = (&self.node.mesh, self.node.keeper.records.positions());
        let (workers, changed) = (self.node.keeper.workers.borrow().clone(), ToWorker::Changed(positions.clone()));
        let tell = &async |worker: &Enlisted| {
            let link = mesh.link(&worker.address).await.ok().filter(|link| link.card().node == worker.node)?;
            link.exchange::<()>(&changed).await.ok()?.ok()
        };
        let wait = |worker| async move {
            tokio::select! {
                Some(()) = tell(worker) => {}
                () = mesh.vault().clock().outlast(Duration::from_millis(worker.term_ms)) => {}
            }
        };
        join_all(workers.values().map(wait).collect::<Vec<_>>()).await;
        positions
    }
}
