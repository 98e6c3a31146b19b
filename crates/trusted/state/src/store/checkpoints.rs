//! The leader's housework, which is PSL-DB's: it turns logs into runs, merges runs, and frees what they replace.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cloister_crypto::{Name, random};
use cloister_wire::host::{Fault, Request};
use cloister_wire::state::{Report, Run};
use cloister_wire::witness::Retirement;
use tokio::sync::Mutex as Turn;

use super::Store;
use crate::StoreError;
use crate::replica::{Replica, STRONG};
use crate::tree::Table;

/// A run is merged with the newer ones once they hold this part of its size.
const RATIO: u64 = 3;
/// Retired logs that one checkpoint drops.
const DROPS: usize = 256;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

impl Store {
    /// Starts the work that is due, unless it is under way.
    pub(super) fn maintain(&self) {
        let (memory, flush, merge) = self.with(|it| (it.memory(), self.flush_is_due(it), self.to_merge(it) > 1));
        self.cache.tables.fetch_add(memory.wrapping_sub(self.counted.swap(memory, Relaxed)), Relaxed);
        let start = |turn: &Arc<Turn<()>>, is_flush| {
            let (Ok(turn), store) = (turn.clone().try_lock_owned(), self.clone()) else { return };
            self.tasks.spawn(async move {
                let done = if is_flush { store.flush().await } else { store.merge_runs(false).await };
                if done.is_err() {
                    return tokio::time::sleep(AFTER_FAILURE).await;
                }
                drop(turn);
                store.maintain();
            });
        };
        if (flush || merge) && self.leads() {
            flush.then(|| start(&self.flush_turn, true));
            merge.then(|| start(&self.merge_turn, false));
        }
    }

    fn flush_is_due(&self, replica: &Replica) -> bool {
        let crowded = self.cache.tables.load(Relaxed) > self.cache.capacity / 2;
        // One store that is within its own limits does not crowd the node.
        let among_others = self.cache.tables.load(Relaxed) > 2 * replica.memory();
        !replica.removed
            && (replica.pressure(&self.tuning) > 0 || crowded && among_others && replica.is_untidy(&self.tuning))
    }

    /// How many of the newest runs should become one.
    fn to_merge(&self, replica: &Replica) -> usize {
        let (mut newer, mut count) = (0, 0);
        for (index, run) in replica.report.runs.iter().rev().enumerate() {
            if RATIO * newer >= run.bytes || run.bytes < self.tuning.trifle as u64 {
                count = index + 1;
            }
            newer += run.bytes;
        }
        if replica.removed { 0 } else { count }
    }

    /// To be called now and then. It catches up with the other workers, closes the logs of those that have
    /// written nothing since the last time, and frees the memory of a store that is at rest.
    pub async fn tidy(&self) -> Result<(), StoreError> {
        self.detach(|store| async move { store.tidy_whole().await }).await
    }

    async fn tidy_whole(&self) -> Result<(), StoreError> {
        if !self.opened.initialized() {
            return Ok(());
        } else if !self.is_alone() {
            self.refresh().await?;
        }
        let members = self.with(|replica| replica.members.clone());
        let lengths = members.iter().map(|member| (member.writer, member.cut.next)).collect();
        let before = std::mem::replace(&mut *self.lengths.lock(), lengths);
        if !self.leads() {
            return Ok(());
        }
        let idle: Vec<_> = members.iter().filter(|it| before.get(&it.writer) == Some(&it.cut.next)).collect();
        for member in idle.iter().filter(|member| !member.cut.closed) {
            self.append_empty(member.writer, true).await?;
        }
        let _turn = self.flush_turn.lock().await;
        let is_due = self.with(|replica| !replica.removed && replica.is_untidy(&self.tuning));
        if is_due || !idle.is_empty() { self.flush().await } else { Ok(()) }
    }

    /// Does what writes are waiting for. With `everything`, it frees all that has been replaced or deleted.
    pub(super) async fn checkpoint(&self, everything: bool) -> Result<(), StoreError> {
        let time = self.with(|replica| replica.clock());
        let is_wanted = || everything && self.with(|replica| replica.compacted < time);
        if !self.is_alone() {
            self.refresh().await?;
        }
        let turn = self.flush_turn.lock().await;
        if is_wanted() {
            self.with(|replica| replica.lanes[STRONG].next_round()).wait().await?;
        }
        if is_wanted() || !self.is_alone() || self.with(|replica| self.flush_is_due(replica)) {
            self.flush().await?;
        }
        drop(turn);
        if !is_wanted() && !self.with(|replica| replica.has_too_many_runs()) {
            return Ok(());
        }
        let _turn = self.merge_turn.lock().await;
        // Writers that waited for this turn have flushed already, and one merge serves them all.
        let (all, covered) = (is_wanted(), self.with(|replica| replica.report.strong.time));
        self.merge_runs(all).await?;
        if all {
            self.with(|replica| replica.compacted = replica.compacted.max(time).max(covered));
        }
        Ok(())
    }

    /// Writes the table as a run, and trims the logs that it came from. The caller holds the turn, and is never cancelled.
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        let (term, freeze, before) = self.with(|replica| (replica.term, replica.freeze(), replica.report.clone()));
        let published = self.publish(term, Some(&freeze.table), &[], 0, |report| freeze.cover(report)).await;
        self.with(if published.is_ok() { Replica::melt } else { Replica::thaw });
        let after = published?;

        // A member's last block stays, so that its log keeps its end. What a trim leaves, the next one takes.
        let members = before.members.iter().map(|old| {
            let new = after.members.iter().find(|new| new.writer == old.writer);
            (self.member_log(old.writer).name, new.map_or(u64::MAX, |new| new.cut.next.saturating_sub(1)))
        });
        for (log, before) in members.chain([(self.strong.name, after.strong.next)]).collect::<Vec<_>>() {
            let _ = self.vault.write(Request::Trim { log, before }).await;
        }
        if !self.is_alone() {
            self.drop_retired(&before).await;
        }
        if let Some(witnesses) = self.vault.witnesses().filter(|_| after.joined > 0) {
            let live = after.members.iter().map(|member| member.number).collect();
            witnesses.retire(Retirement { store: self.strong.name, counted: after.joined, live });
        }
        Ok(())
    }

    /// A retired member's log has no next trim. So each leader goes through the history once, in case one was lost.
    async fn drop_retired(&self, report: &Report) {
        let retired: Vec<_> = report.history.iter().map(|(writer, _)| *writer).collect();
        let done = retired.iter().rposition(|writer| Some(*writer) == *self.dropped.lock()).map_or(0, |at| at + 1);
        for writer in retired.into_iter().skip(done).take(DROPS) {
            let trim = Request::Trim { log: self.member_log(writer).name, before: u64::MAX };
            if self.vault.write(trim).await.is_err() {
                return;
            }
            *self.dropped.lock() = Some(writer);
        }
    }

    /// The caller holds the turn.
    pub(super) async fn merge_runs(&self, all: bool) -> Result<(), StoreError> {
        let (term, report, count, horizon) =
            self.with(|it| (it.term, it.report.clone(), self.to_merge(it), it.horizon()));
        let kept = if all { 0 } else { report.runs.len() - count };
        let runs = &report.runs[kept..];
        if runs.len() < if all { 1 } else { 2 } {
            return Ok(());
        }
        let names: Vec<_> = runs.iter().map(|run| run.name).collect();
        let replace = |report: &mut Report| report.runs.retain(|run| !names.contains(&run.name));
        // A delete has to stay for as long as an older run may hold what it deleted.
        self.publish(term, None, runs, if kept == 0 { horizon } else { 0 }, replace).await?;
        self.cache.forget(&names);
        Ok(())
    }

    /// Writes a run, and then a report with it, unless another leader has come between. Gives that report.
    async fn publish(
        &self,
        term: u64,
        table: Option<&Table>,
        runs: &[Run],
        horizon: u64,
        edit: impl FnOnce(&mut Report),
    ) -> Result<Report, StoreError> {
        let name = Name(random());
        self.drafts.lock().insert(name);
        let mut is_proposed = false;
        let published = async {
            let run = self.write_run(name, table, runs, horizon).await?;
            // Whoever wrote a run that is listed before this report lands can no longer publish it.
            let mut rubbish = self.shelf.list().await?;
            let proposal = self.with(|replica| {
                let add = |report: &mut Report| {
                    let place = report.runs.iter().position(|old| runs.iter().any(|it| it.name == old.name));
                    edit(report);
                    run.into_iter().for_each(|run| report.runs.insert(place.unwrap_or(report.runs.len()), run));
                };
                let (round, report) = (replica.term == term && !replica.removed).then(|| replica.propose(add))?;
                let drafts = self.drafts.lock();
                rubbish.retain(|name| !drafts.contains(name) && report.runs.iter().all(|run| run.name != *name));
                Some((round, report.clone()))
            });
            let (round, report) = proposal.ok_or(StoreError::Fault(Fault::Conflict))?;
            is_proposed = true;
            round.wait().await.map(|_| (report, rubbish))
        };
        let published = published.await;
        self.drafts.lock().remove(&name);
        let is_lost = !is_proposed || matches!(published, Err(StoreError::Fault(Fault::Full)));
        let rubbish = published.as_ref().map_or_else(|_| Vec::from_iter(is_lost.then_some(name)), |it| it.1.clone());
        for name in rubbish {
            let _ = self.shelf.delete(name).await;
        }
        published.map(|(report, _)| report)
    }

    /// Asks the host to drop the whole store, which takes no more writes.
    pub async fn remove(&self) -> Result<(), StoreError> {
        if !self.is_alone() {
            // To learn of the other workers' logs.
            let _ = self.refresh().await;
        }
        let (members, round) = self.with(|replica| {
            replica.removed = true;
            (replica.members.clone(), replica.lanes[STRONG].next_round())
        });
        let _ = round.wait().await;
        let _turns = (self.flush_turn.lock().await, self.merge_turn.lock().await);
        let logs: Vec<_> = members.iter().map(|member| self.member_log(member.writer).name).collect();
        for log in logs.into_iter().chain([self.strong.name]) {
            self.vault.write(Request::Trim { log, before: u64::MAX }).await?;
        }
        self.shelf.keep_only(&Default::default()).await
    }
}
