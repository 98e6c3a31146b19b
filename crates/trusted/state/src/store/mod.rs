//! Drives a replica against the host and the other workers.

mod appending;
mod checkpoints;
mod following;
mod leading;
mod peers;
mod runs;

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use cloister_crypto::{Name, Purpose, SecretKey};
use cloister_wire::host::Fault;
use cloister_wire::state::{Position, Stint};
pub(crate) use leading::Ask;
use parking_lot::Mutex;
pub use peers::{Notice, Peers};
use tokio::runtime::Handle;
use tokio::sync::{Mutex as Turn, OnceCell};

use crate::chain::Chain;
use crate::replica::{Replica, Tuning};
use crate::{Cache, Shelf, StoreError, Vault};

/// One app's state on one worker. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Parts>);

#[doc(hidden)]
pub struct Parts {
    vault: Vault,
    key: SecretKey,
    /// What errors call it.
    what: &'static str,
    strong: Chain,
    shelf: Shelf,
    pub(crate) cache: Arc<Cache>,
    pub(crate) tuning: Tuning,
    /// With none, this is the only worker: it always leads, and has no fence to confirm.
    peers: Option<Arc<dyn Peers>>,
    /// Calls also come from threads of low priority, which should not do the storing.
    pub(crate) tasks: Handle,
    replica: Mutex<Replica>,
    /// Its part of the cache's count of tables.
    counted: AtomicUsize,
    opened: OnceCell<()>,
    /// Held while the strong log is read or appended to, so that it never takes its own block for another's.
    strong_turn: Turn<()>,
    join_turn: Turn<()>,
    flush_turn: Arc<Turn<()>>,
    merge_turn: Arc<Turn<()>>,
    /// Runs that no report names yet.
    drafts: Mutex<HashSet<Name>>,
    /// Each member's length at the last tidying.
    lengths: Mutex<HashMap<Stint, u64>>,
    /// The writer in the history up to which no log is left.
    dropped: Mutex<Option<Stint>>,
    locks: Mutex<HashMap<Bytes, Arc<Turn<()>>>>,
    /// One more than the term in which this leader last made ready to grant locks.
    granting: AtomicU64,
    /// Numbers the requests to leaders.
    asked: AtomicU64,
    answered: Mutex<peers::Answered>,
}

impl Deref for Store {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.cache.tables.fetch_sub(*self.counted.get_mut(), Relaxed);
    }
}

impl Store {
    /// The store that `key` seals and names. It is read from the host when it is first used.
    pub fn new(
        vault: Vault,
        key: SecretKey,
        what: &'static str,
        cache: Arc<Cache>,
        tuning: Tuning,
        peers: Option<Arc<dyn Peers>>,
    ) -> Self {
        Self(Arc::new(Parts {
            strong: Chain::new(key.derive("cloister strong log", &[])),
            shelf: Shelf::new(vault.clone(), key.clone(), Purpose::Page, key.name("cloister runs", &[])),
            vault,
            key,
            what,
            cache,
            tuning,
            peers,
            tasks: Handle::current(),
            replica: Mutex::default(),
            counted: 0.into(),
            opened: OnceCell::new(),
            strong_turn: Turn::default(),
            join_turn: Turn::default(),
            flush_turn: Arc::default(),
            merge_turn: Arc::default(),
            drafts: Mutex::default(),
            lengths: Mutex::default(),
            dropped: Mutex::default(),
            locks: Mutex::default(),
            granting: 0.into(),
            asked: 0.into(),
            answered: Mutex::default(),
        }))
    }

    /// Replays the tail of each log, unless that has been done.
    pub async fn open(&self) -> Result<(), StoreError> {
        if self.opened.initialized() {
            return Ok(());
        }
        // In a task of its own, so that a call with a short timeout does not make the next begin again.
        self.detach(|store| async move { store.opened.get_or_try_init(|| store.refresh()).await.copied() }).await
    }

    /// Whether it has been read from the host.
    pub fn is_open(&self) -> bool {
        self.opened.initialized()
    }

    /// The last durable block of each log, as a mark holds them. A store that is not open has none.
    pub fn positions(&self) -> Vec<Position> {
        if self.opened.initialized() { self.replica.lock().positions() } else { Vec::new() }
    }

    /// Whether those blocks are part of this history, if need be after catching up.
    pub async fn reaches(&self, positions: &[Position]) -> Result<bool, StoreError> {
        let covered = || self.with(|replica| positions.iter().all(|position| replica.covers(*position)));
        self.open().await?;
        Ok(covered() || Box::pin(self.refresh()).await.map(|()| covered())?)
    }

    /// Changes whenever the store learns of writes that it did not know to be its own.
    pub fn term(&self) -> u64 {
        self.replica.lock().term
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.peers.is_none()
    }

    /// Whether it is, as far as it knows, the leader.
    pub(crate) fn leads(&self) -> bool {
        self.is_alone() || self.replica.lock().leader.is_none_or(|(node, _)| node == self.vault.writer_id())
    }

    /// Acts on the replica, and then starts whatever that has made necessary.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Replica) -> T) -> T {
        let mut replica = self.replica.lock();
        let result = act(&mut replica);
        let starts = replica.lanes.each_mut().map(|it| it.open.wanted && !std::mem::replace(&mut it.driven, true));
        drop(replica);
        for lane in (0..starts.len()).filter(|lane| starts[*lane]) {
            self.tasks.spawn(self.clone().drive(lane));
        }
        result
    }

    /// Work that must not stop halfway if its caller leaves.
    pub(crate) async fn detach<T: Send + 'static, F>(&self, work: impl FnOnce(Self) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let stopped = StoreError::Fault(Fault::Unavailable);
        self.tasks.spawn(work(self.clone())).await.unwrap_or(Err(stopped))
    }

    fn member_log(&self, writer: Stint) -> Chain {
        Chain::new(self.key.derive("cloister member log", &[&writer.0]))
    }
}
