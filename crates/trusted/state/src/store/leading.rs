//! What only the leader does, for its own calls and for those of other workers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use cloister_wire::api::Cause;
use cloister_wire::host::Fault;
use cloister_wire::limits;
use cloister_wire::state::{Cut, Found, Member, Position, Read, Report, Stint};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::replica::{Commit, STRONG};
use crate::{Session, StoreError};

/// How long another worker may hold a lock. The leader cannot tell a slow one from a dead one.
const REMOTE_HOLD: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    Read(Read),
    /// A commit, and the locks that have to be held for it.
    Commit(Commit, Vec<u64>),
    Join(Stint),
    Checkpoint {
        everything: bool,
    },
    Acquire {
        name: Bytes,
        grant: u64,
        wait: Duration,
    },
    /// A grant, and the blocks that its holder wrote.
    Release(u64, Vec<Position>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Told {
    pub done: bool,
    pub found: Found,
    /// The leader's logs, once all that it did was durable.
    pub positions: Vec<Position>,
}

impl Store {
    /// Has the leader do something, and catches up with it.
    pub(crate) fn at_leader(&self, ask: Ask) -> BoxFuture<'_, Result<Told, StoreError>> {
        async move {
            if self.leads() {
                return self.detach(|store| store.execute(ask)).await;
            }
            let told = self.forward(ask).await?;
            self.require(&told.positions).await.map(|()| told)
        }
        .boxed()
    }

    pub(crate) async fn require(&self, positions: &[Position]) -> Result<(), StoreError> {
        let hidden = || self.vault.tampered(self.what, "blocks that another worker has seen are missing");
        self.reaches(positions).await?.then_some(()).ok_or_else(hidden)
    }

    /// Becomes the leader, by appending a block. Whatever the one before still tries then fails.
    pub(super) async fn lead(&self) -> Result<(), StoreError> {
        let round = self.with(|replica| {
            replica.lanes[STRONG].open.forced = true;
            replica.lanes[STRONG].next_round()
        });
        round.wait().await?;
        // What was written under the locks of earlier leaders is in those logs.
        self.refresh().await
    }

    pub(super) async fn execute(self, ask: Ask) -> Result<Told, StoreError> {
        let (session, mut told) = (Session::new(self.clone()), Told { done: true, ..Told::default() });
        match ask {
            Ask::Read(read) => told.found = session.read_here(&read, true).await?,
            Ask::Commit(commit, grants) => {
                session.seen.lock().grants = grants;
                told.done = session.commit_here(STRONG, &commit, true).await?;
            }
            Ask::Join(writer) => self.register(writer).await?,
            Ask::Checkpoint { everything } => self.checkpoint(everything).await?,
            Ask::Acquire { name, grant, wait } => {
                told.done = self.grant(name, grant, wait, &session).await?;
                let store = self.clone();
                self.tasks.spawn(tokio::time::sleep(REMOTE_HOLD).map(move |()| store.revoke(grant)));
            }
            Ask::Release(grant, positions) => {
                self.require(&positions).await?;
                told.done = self.revoke(grant);
                self.with(|replica| session.fence(replica));
            }
        }
        session.settle().await?;
        Ok(Told { positions: self.positions(), ..told })
    }

    async fn register(&self, writer: Stint) -> Result<(), StoreError> {
        let round = self.with(|replica| {
            let cut = Cut { time: replica.clock(), ..Cut::default() };
            let add = |report: &mut Report| {
                report.joined += 1;
                report.members.push(Member { number: report.joined, writer, cut });
            };
            (replica.members.len() < limits::WRITERS).then(|| replica.propose(add).0)
        });
        let crowded = || StoreError::refused(Cause::Unavailable, "the app has too many writers at present");
        round.ok_or_else(crowded)?.wait().await.map(drop)
    }

    /// Gives the lock `name` to `grant`, unless that takes longer than `wait`.
    pub(crate) async fn grant(
        &self,
        name: Bytes,
        grant: u64,
        wait: Duration,
        to: &Session,
    ) -> Result<bool, StoreError> {
        let lock = {
            let mut locks = self.locks.lock();
            // Sweeping only when the map would grow keeps the cost constant on average.
            if locks.len() == locks.capacity() {
                locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            }
            locks.entry(name).or_default().clone()
        };
        let Ok(guard) = tokio::time::timeout(wait, lock.lock_owned()).await else { return Ok(false) };
        let term = self.term();
        if !self.is_alone() && self.granting.load(Relaxed) != term + 1 {
            self.lead().await?;
            self.granting.store(term + 1, Relaxed);
        }
        self.with(|replica| {
            if replica.term != term {
                return Err(StoreError::Fault(Fault::Conflict));
            }
            replica.grants.insert(grant, guard);
            to.fence(replica);
            Ok(true)
        })
    }

    /// Tells whether the grant still held.
    pub(crate) fn revoke(&self, grant: u64) -> bool {
        self.with(|replica| replica.grants.remove(&grant)).is_some()
    }
}
