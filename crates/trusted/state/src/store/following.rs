//! Reads the logs from the host: at the start, and to fill in blocks that were missed.

use cloister_crypto::Sealed;
use cloister_wire::Format;
use cloister_wire::api::Cause;
use cloister_wire::state::{Batch, Cut, Stint};
use cloister_wire::witness::{Head, Vote};
use tokio::time::Instant;

use super::Store;
use crate::chain::{Chain, Tip};
use crate::tree::Table;
use crate::{Count, StoreError};

/// A leader may trim what is being read. A log that is missing so many times in a row has been lost.
const LEAPS: usize = 4;

/// A block that has passed its checks, the place after it, and its length.
pub(super) type Accepted = (Batch, Cut, usize);
/// A member's log, or with none the strong one.
type Log = Option<Stint>;

/// How far to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// All blocks that count. Where there are witnesses and none is new, the host is not asked.
    Witnessed,
    /// Also a last block whose writer stopped before the witnesses had it. It stands in the way of the next.
    Stored,
}

impl Store {
    /// Applies every block that the host has and this worker has not.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        self.read_all(Depth::Stored).await
    }

    /// Applies every block that had been acknowledged before this call.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        self.open().await?;
        self.read_all(Depth::Witnessed).await
    }

    async fn read_all(&self, depth: Depth) -> Result<(), StoreError> {
        let start = Instant::now();
        self.follow_strong(depth).await?;
        for writer in self.with(|replica| replica.members.iter().map(|member| member.writer).collect::<Vec<_>>()) {
            self.read(Some(writer), depth).await?;
        }
        *self.refreshed.lock() = Some(start);
        self.maintain();
        Ok(())
    }

    pub(super) async fn follow_strong(&self, depth: Depth) -> Result<(), StoreError> {
        let _turn = self.strong_turn.lock().await;
        self.read(None, depth).await
    }

    /// Applies only blocks that count. For the strong log, the caller holds its turn.
    pub(super) async fn read(&self, log: Log, depth: Depth) -> Result<(), StoreError> {
        let (mut last, mut goal) = (None, None);
        if depth == Depth::Stored || self.vault.witnesses().is_none() {
            self.fetch(log, &mut last).await?;
        }
        while let Some((number, applied)) = self.applied(log).filter(|_| self.vault.witnesses().is_some())
            && !applied.closed
            && goal.is_none_or(|goal| Head::from(applied).rank() < goal)
        {
            let offered = self.place(log, &mut last).unwrap_or(applied);
            let Count::Ahead(head) = self.vote(number, offered).await? else {
                last.into_iter().for_each(|block| self.apply(log, block));
                break;
            };
            if head == Head::RETIRED {
                Box::pin(self.follow_strong(Depth::Stored)).await?;
            }
            goal.get_or_insert(head.rank());
            self.fetch(log, &mut last).await?;
            if self.place(log, &mut last) == Some(offered) {
                return Err(self.broken(offered.next, "the witnesses have it, so the log has been rolled back"));
            }
        }
        Ok(())
    }

    /// With no witnesses, the host's word is all that there is.
    pub(super) async fn vote(&self, log: u64, offered: Cut) -> Result<Count, StoreError> {
        let Some(witnesses) = self.vault.witnesses() else { return Ok(Count::Agreed) };
        match witnesses.vote(Vote { store: self.strong.name, log, head: offered.into() }).await {
            None => Err(StoreError::refused(
                Cause::Unavailable,
                "most of the cluster's witnesses do not answer, or are full",
            )),
            Some(Count::Split) => {
                let position = offered.next.saturating_sub(1);
                Err(self.broken(position, "the witnesses have another, so the log has been forked"))
            }
            Some(count) => Ok(count),
        }
    }

    /// The number of a log, and how far it has been applied.
    pub(super) fn applied(&self, log: Log) -> Option<(u64, Cut)> {
        self.with(|it| log.map_or(Some((0, it.strong)), |writer| it.member(writer).map(|it| (it.number, it.cut))))
    }

    /// How far it has been read. Another task may have overtaken the `last` block.
    fn place(&self, log: Log, last: &mut Option<Accepted>) -> Option<Cut> {
        let (_, applied) = self.applied(log)?;
        last.take_if(|(_, after, _)| after.next != applied.next + 1);
        Some(last.as_ref().map_or(applied, |(_, after, _)| *after))
    }

    pub(super) fn apply(&self, log: Log, (batch, after, bytes): Accepted) {
        self.with(|replica| match log {
            Some(writer) => replica.merge(writer, |log| Table::unpack(&batch.rows, log), after, bytes),
            None => replica.follow(batch, after, bytes),
        });
        self.heard.notify_waiters();
    }

    /// Reads to the log's end. Where there are witnesses, its `last` block is kept back: nothing shows that it counts.
    async fn fetch(&self, log: Log, last: &mut Option<Accepted>) -> Result<(), StoreError> {
        let (chain, mut goal, mut leaps) = (self.chain(log), None, 0);
        let is_short = |place: &Cut, goal: Option<u64>| !place.closed && goal.is_none_or(|goal| place.next < goal);
        while let Some(from) = self.place(log, last).filter(|place| is_short(place, goal)) {
            let (blocks, end) = self.vault.blocks(chain.name, from.next).await?;
            let is_gap = blocks.is_empty() && (*goal.get_or_insert(end) > from.next || end != from.next);
            goal.get_or_insert(end);
            if log.is_some() && (is_gap || end == 0) {
                // It may be a log that a report has just covered, or retired.
                Box::pin(self.follow_strong(Depth::Stored)).await?;
                if self.place(log, last) == Some(from) && (end, from.next) != (0, 0) {
                    return Err(self.missing(from.next.min(end)));
                }
            } else if end < from.next {
                return Err(self.missing(end));
            } else if is_gap && !self.leap(from, end).await? {
                leaps += 1;
                if leaps == LEAPS {
                    return Err(self.missing(from.next));
                }
            }
            for block in self.accept(&chain, from, blocks)? {
                let counts = if self.vault.witnesses().is_some() { last.replace(block) } else { Some(block) };
                counts.into_iter().for_each(|block| self.apply(log, block));
            }
        }
        Ok(())
    }

    /// Passes over trimmed blocks, to a report that covers them. Tells whether it found one.
    async fn leap(&self, head: Cut, end: u64) -> Result<bool, StoreError> {
        let last = end.saturating_sub(1);
        let Some(block) = self.vault.blocks(self.strong.name, last).await?.0.into_iter().next() else {
            return Ok(false);
        };
        let floor = self.strong.accept(Tip::before(last), block).map_err(|how| self.broken(last, how))?.1.floor;
        let (mut place, mut accepted, mut counting) =
            (Cut { next: floor, ..Cut::default() }, Vec::<Accepted>::new(), 0);
        let covers = |(batch, ..): &Accepted| batch.report.as_ref().is_some_and(|report| report.strong.next >= floor);
        while floor > head.next && !accepted[..counting].iter().any(covers) {
            let page = self.accept(&self.strong, place, self.vault.blocks(self.strong.name, place.next).await?.0)?;
            if let Some((_, after, _)) = page.last() {
                place = *after;
                accepted.extend(page);
                counting = accepted.len() - usize::from(self.vault.witnesses().is_some());
            } else if counting < accepted.len() && self.vote(0, place).await? == Count::Agreed {
                counting = accepted.len();
            } else {
                return Ok(false);
            }
        }
        accepted.truncate(counting);
        // No chain of hashes leads over the gap, so the report has to know the block before it.
        let known = self.with(|replica| replica.position());
        let histories = accepted.iter().filter_map(|(batch, ..)| batch.report.as_ref()).map(|report| &report.history);
        if let Some((known, history)) = known.zip(histories.last())
            && !history.iter().any(|(writer, sequence)| *writer == known.writer && *sequence >= known.sequence)
        {
            return Err(self.broken(floor, "it belongs to another history than this node has seen"));
        }
        self.with(|replica| {
            replica.changed = None;
            accepted.into_iter().for_each(|(batch, after, bytes)| replica.follow(batch, after, bytes));
        });
        Ok(floor > head.next)
    }

    pub(super) fn chain(&self, log: Log) -> Chain {
        log.map_or_else(|| self.strong.clone(), |writer| self.member_log(writer))
    }

    pub(super) fn accept(&self, log: &Chain, mut place: Cut, blocks: Vec<Sealed>) -> Result<Vec<Accepted>, StoreError> {
        let era = self.vault.era();
        let accept = |block: Sealed| {
            let bytes = block.as_bytes().len();
            let accepted = log.accept(place.into(), block).and_then(|(body, tip)| Ok((Batch::decode(&body)?, tip)));
            let (batch, tip) = accepted.map_err(|how| self.broken(place.next, how))?;
            // Other witnesses made it count, so it would prove nothing of the block before it.
            if batch.era.number >= era.number && batch.era != era {
                let how = format!("it is of era {}, and these are not that era's witnesses", batch.era.number);
                return Err(self.broken(place.next, how));
            }
            place = tip.cut(&batch);
            Ok((batch, place, bytes))
        };
        blocks.into_iter().map(accept).collect()
    }

    fn missing(&self, position: u64) -> StoreError {
        self.broken(position, "it is missing")
    }

    fn broken(&self, position: u64, how: impl ToString) -> StoreError {
        self.vault.tampered(format!("block {position} of {}", self.what), how)
    }
}
