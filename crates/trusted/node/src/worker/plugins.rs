//! The plugins that one owner's apps share, or that all do, and when those that none uses are dropped.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cloister_crypto::PublicKey;
use cloister_keeper::Keeper;
use cloister_runtime::{Depot, Runtime};
use cloister_wire::manifest::Sharing;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::Worker;

pub struct Plugins {
    pub depot: Depot,
    /// `None` for the public ones.
    owner: Option<PublicKey>,
    /// Read by each change, since no record names its plugins until it ends. A sweep writes it.
    changes: RwLock<()>,
    /// True at first too, since a crash may have left something.
    has_rubbish: AtomicBool,
}

impl Plugins {
    pub fn new(keeper: &Keeper, runtime: &Runtime, owner: Option<PublicKey>) -> Self {
        let [artifacts, machine_code] = keeper.cluster().plugin_shelves(owner);
        Self {
            depot: Depot::new(runtime, artifacts, machine_code),
            owner,
            changes: RwLock::default(),
            has_rubbish: true.into(),
        }
    }

    pub fn sharing(&self) -> Sharing {
        if self.owner.is_some() { Sharing::Owner } else { Sharing::Public }
    }

    /// Keeps sweeps away.
    pub async fn hold(&self) -> RwLockReadGuard<'_, ()> {
        self.changes.read().await
    }

    pub fn note_rubbish(&self) {
        self.has_rubbish.store(true, SeqCst);
    }

    /// Drops the plugins that no kept version names. It never waits for a change, which sweeps when it ends.
    pub async fn sweep(&self, worker: &Worker) {
        let keeper = &worker.keeper;
        let Some(_alone) = self.changes.try_write().ok().filter(|_| self.has_rubbish.swap(false, SeqCst)) else {
            return;
        };
        let sweep = async {
            // A change whose write failed may have taken effect.
            keeper.settle().await.ok()?;
            let apps = keeper.apps();
            let apps = apps.iter().filter(|app| self.owner.is_none_or(|owner| owner == app.record.owner));
            let manifests = apps.flat_map(|app| app.kept().map(|(_, manifest)| manifest)).collect();
            self.depot.keep_only(manifests, Some(self.sharing())).await.ok()
        };
        if worker.sweeping(sweep).await.flatten().is_none() {
            self.note_rubbish();
        }
    }
}
