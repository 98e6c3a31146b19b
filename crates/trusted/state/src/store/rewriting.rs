//! Work on a store as a whole: writing all of it anew, and letting it be copied while it serves.

use std::collections::BTreeSet;

use bytes::Bytes;
use cloister_wire::api::Cause;
use cloister_wire::host::Fault;

use super::{Ask, Store};
use crate::StoreError;

/// A busy worker can be the first to append so many times, before its log is closed.
const RACES: usize = 256;

fn unwatched() -> StoreError {
    let lost = "another worker has taken the lead of the app's state, or too many keys have changed meanwhile";
    StoreError::refused(Cause::Conflict, lost)
}

impl Store {
    /// Leaves the host only what is live, under the key that seals now. Calls go on meanwhile.
    pub async fn rewrite(&self) -> Result<(), StoreError> {
        self.open().await?;
        self.at_leader(Ask::Rewrite).await.map(drop)
    }

    /// Has the leader apply all that any worker has acknowledged.
    pub async fn gather(&self) -> Result<(), StoreError> {
        self.open().await?;
        if self.is_alone() { Ok(()) } else { self.at_leader(Ask::Checkpoint { everything: false }).await.map(drop) }
    }

    pub(super) async fn rewrite_here(&self) -> Result<(), StoreError> {
        // Whoever joins after this block has read it, and so seals under the same key.
        self.lead().await?;
        self.close_members().await?;
        let turn = self.flush_turn.lock().await;
        // Later than every delete in those logs, so that the merge may drop them.
        self.lead().await?;
        self.flush().await?;
        drop(turn);
        let _turn = self.merge_turn.lock().await;
        self.merge_runs(true).await
    }

    async fn close_members(&self) -> Result<(), StoreError> {
        for writer in self.with(|replica| Vec::from_iter(replica.members.iter().map(|member| member.writer))) {
            let mut races = 0..RACES;
            while self.applied(Some(writer)).is_some_and(|(_, cut)| !cut.closed) {
                match self.append_empty(writer, true).await {
                    Err(StoreError::Fault(Fault::Conflict)) if races.next().is_some() => self.refresh().await?,
                    closed => closed?,
                }
            }
        }
        Ok(())
    }

    /// Takes the lead, and from now on notes each key that is written.
    pub async fn watch(&self) -> Result<(), StoreError> {
        self.open().await?;
        self.lead().await?;
        self.with(|replica| replica.watched = Some(BTreeSet::new()));
        Ok(())
    }

    /// Those keys, since the last call. It fails if some may have been missed.
    pub fn take_watched(&self) -> Result<BTreeSet<Bytes>, StoreError> {
        self.with(|replica| replica.watched.as_mut().map(std::mem::take)).ok_or_else(unwatched)
    }

    /// Ends all writes, on every worker. It is in the strong log, which none can append to without reading.
    pub async fn halt(&self) -> Result<(), StoreError> {
        // A worker that has lost the lead must not halt what its successor has resumed.
        let round = self.with(|replica| replica.watched.is_some().then(|| replica.propose(|it| it.halted = true).0));
        round.ok_or_else(unwatched)?.wait().await?;
        self.close_members().await
    }

    /// Undoes [`Store::watch`].
    pub fn unwatch(&self) {
        self.with(|replica| replica.watched = None);
    }

    /// Undoes [`Store::halt`].
    pub async fn resume(&self) -> Result<(), StoreError> {
        self.open().await?;
        // This block takes the place of a halt that is still on its way.
        self.lead().await?;
        let round = self.with(|replica| replica.is_halted().then(|| replica.propose(|report| report.halted = false).0));
        if let Some(round) = round { round.wait().await.map(drop) } else { Ok(()) }
    }
}
