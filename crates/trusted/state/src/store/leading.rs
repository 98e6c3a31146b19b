//! What only the leader does, for its own calls and for those of other workers.

use std::time::Duration;

use bytes::Bytes;
use cloister_wire::api::Cause;
use cloister_wire::limits;
use cloister_wire::state::{Cut, Found, Member, Position, Read, Report, Stint};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Claim, Store};
use crate::replica::{Commit, STRONG};
use crate::{Session, StoreError};

/// Leaders that one request may find gone.
const LEADERS: usize = 4;
/// How long a block may be behind the answer that names it, before the host is asked for it.
const NOTICE_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Ask {
    Read(Read),
    /// A commit, and the locks that have to be held for it.
    Commit(Commit, Vec<u64>),
    /// Adds one to a counter that is below a limit, under those locks.
    Count(Bytes, u64, Vec<u64>),
    Join(Stint),
    Checkpoint {
        everything: bool,
    },
    Rewrite,
    Acquire(Claim),
    Hold {
        grants: Vec<u64>,
        renews: bool,
    },
    /// Renews a grant, and waits for no round: a slow store must not make its holder look dead.
    Alive(u64),
    /// A grant, and the blocks that its holder wrote.
    Release(u64, Vec<Position>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Told {
    pub done: bool,
    pub found: Found,
    pub count: u64,
    /// Whether it has to be asked again, since this leader lost its place before it could do anything.
    is_deposed: bool,
    /// The leader's logs, once all that it did was durable.
    pub positions: Vec<Position>,
}

impl Store {
    /// Has the leader do something, and catches up with it.
    pub(crate) fn at_leader(&self, ask: Ask) -> BoxFuture<'_, Result<Told, StoreError>> {
        async move {
            // Only after a read or a write does the answer's mark have to cover the leader's logs.
            let is_marked = !matches!(ask, Ask::Hold { .. } | Ask::Alive(_) | Ask::Release(..));
            for _ in 0..LEADERS {
                let own = |store: Self| store.execute(ask.clone());
                let told = if self.leads() { Some(self.detach(own).await?) } else { self.forward(&ask).await? };
                if let Some(told) = told.filter(|told| !told.is_deposed) {
                    return self.require(if is_marked { &told.positions } else { &[] }).await.map(|()| told);
                }
            }
            Err(StoreError::refused(Cause::Unavailable, "the workers cannot agree on who leads the app's state"))
        }
        .boxed()
    }

    pub(crate) async fn require(&self, positions: &[Position]) -> Result<(), StoreError> {
        let announced = async {
            while let heard = self.heard.notified()
                && !self.covers(positions)
            {
                heard.await;
            }
        };
        let _ = tokio::time::timeout(NOTICE_TIME, announced).await;
        let hidden = || self.vault.tampered(self.what, "blocks that another worker has seen are missing");
        self.reaches(positions).await?.then_some(()).ok_or_else(hidden)
    }

    /// Becomes the leader, by appending a block. Whatever the one before still tries then fails.
    pub async fn lead(&self) -> Result<(), StoreError> {
        let round = self.with(|replica| {
            replica.lanes[STRONG].open.forced = true;
            replica.lanes[STRONG].next_round()
        });
        round.wait().await?;
        // What was written under the locks of earlier leaders is in those logs.
        self.refresh().await
    }

    /// Sees to it that the strong log ends in a block of this era, whichever worker writes it.
    pub async fn enter_era(&self) -> Result<(), StoreError> {
        self.open().await?;
        let led = self.lead().await;
        if self.with(|replica| replica.strong.era == replica.era.number) { Ok(()) } else { led }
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
            Ask::Rewrite => self.rewrite_here().await?,
            Ask::Count(key, limit, grants) => {
                session.seen.lock().grants = grants;
                (told.done, told.count) = count(&session, key, limit).await?;
            }
            Ask::Acquire(claim) => {
                let granted = self.grant(claim, &session).await?;
                (told.done, told.is_deposed) = (granted == Some(true), granted.is_none());
            }
            Ask::Alive(grant) => self.extend(grant),
            Ask::Hold { grants, renews } => {
                grants.iter().filter(|_| renews).for_each(|grant| self.extend(*grant));
                told.done = self.hold(&grants, &session);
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
            if replica.is_halted() {
                return Err(StoreError::halted());
            }
            let cut = Cut { time: replica.clock(), ..Cut::default() };
            let add = |report: &mut Report| {
                report.joined += 1;
                report.members.push(Member { number: report.joined, writer, cut });
            };
            Ok((replica.members.len() < limits::WRITERS).then(|| replica.propose(add).0))
        })?;
        let crowded = || StoreError::refused(Cause::Unavailable, "the app has too many writers at present");
        round.ok_or_else(crowded)?.wait().await.map(drop)
    }
}

async fn count(session: &Session, key: Bytes, limit: u64) -> Result<(bool, u64), StoreError> {
    loop {
        let read = Read::Key(key.clone());
        let found = session.read_here(&read, true).await?;
        let old =
            found.entries.first().and_then(|(_, value)| value.first_chunk()).map_or(0, |it| u64::from_be_bytes(*it));
        if old >= limit {
            return Ok((false, old));
        }
        let writes = vec![(key.clone(), Some((old + 1).to_be_bytes().to_vec().into()))];
        if session.commit_here(STRONG, &Commit { checks: vec![(read, found)], writes }, true).await? {
            return Ok((true, old + 1));
        }
    }
}
