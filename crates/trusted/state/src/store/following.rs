//! Reads the logs from the host: at the start, and to fill in blocks that were missed.

use cloister_crypto::Sealed;
use cloister_wire::Format;
use cloister_wire::state::{Batch, Cut, Stint};

use super::Store;
use crate::StoreError;
use crate::chain::{Chain, Tip};
use crate::tree::Table;

/// A leader may trim what is being read. A log that is missing so many times in a row has been lost.
const LEAPS: usize = 4;

/// A block that has passed its checks, the place after it, and its length.
pub(super) type Accepted = (Batch, Cut, usize);

impl Store {
    /// Applies every block that the host has and this worker has not.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        self.follow_strong().await?;
        for writer in self.with(|replica| replica.members.iter().map(|member| member.writer).collect::<Vec<_>>()) {
            self.follow_member(writer).await?;
        }
        self.maintain();
        Ok(())
    }

    pub(super) async fn follow_strong(&self) -> Result<(), StoreError> {
        let _turn = self.strong_turn.lock().await;
        self.read_strong().await
    }

    /// The caller holds the strong log's turn.
    pub(super) async fn read_strong(&self) -> Result<(), StoreError> {
        let (mut goal, mut leaps) = (None, 0);
        loop {
            let head = self.with(|replica| replica.strong);
            if goal.is_some_and(|goal| head.next >= goal) {
                return Ok(());
            }
            let (blocks, end) = self.vault.blocks(self.strong.name, head.next).await?;
            goal.get_or_insert(end);
            if end < head.next {
                return Err(self.missing(end));
            } else if !blocks.is_empty() {
                for (batch, after, bytes) in self.accept(&self.strong, head, blocks)? {
                    self.with(|replica| replica.follow(batch, after, bytes));
                }
            } else if goal > Some(head.next) && !self.leap(head, end).await? {
                leaps += 1;
                if leaps == LEAPS {
                    return Err(self.missing(head.next));
                }
            }
        }
    }

    /// Passes over trimmed blocks, to a report that covers them. Tells whether it found one.
    async fn leap(&self, head: Cut, end: u64) -> Result<bool, StoreError> {
        let last = end.saturating_sub(1);
        let Some(block) = self.vault.blocks(self.strong.name, last).await?.0.into_iter().next() else {
            return Ok(false);
        };
        let floor = self.strong.accept(Tip::before(last), block).map_err(|how| self.broken(last, how))?.1.floor;
        let (mut place, mut accepted) = (Cut { next: floor, ..Cut::default() }, Vec::<Accepted>::new());
        let covers = |(batch, ..): &Accepted| batch.report.as_ref().is_some_and(|report| report.strong.next >= floor);
        while floor > head.next && !accepted.iter().any(covers) {
            let page = self.accept(&self.strong, place, self.vault.blocks(self.strong.name, place.next).await?.0)?;
            let Some((_, after, _)) = page.last() else { return Ok(false) };
            place = *after;
            accepted.extend(page);
        }
        // No chain of hashes leads over the gap, so the report has to know the block before it.
        let known = self.with(|replica| replica.position());
        let histories = accepted.iter().filter_map(|(batch, ..)| batch.report.as_ref()).map(|report| &report.history);
        if let Some((known, history)) = known.zip(histories.last())
            && !history.iter().any(|(writer, sequence)| *writer == known.writer && *sequence >= known.sequence)
        {
            return Err(self.broken(floor, "it belongs to another history than this node has seen"));
        }
        self.with(|replica| accepted.into_iter().for_each(|(batch, after, bytes)| replica.follow(batch, after, bytes)));
        Ok(floor > head.next)
    }

    pub(super) async fn follow_member(&self, writer: Stint) -> Result<(), StoreError> {
        let (log, mut goal) = (self.member_log(writer), None);
        let head = || self.with(|replica| replica.member(writer).map(|member| member.cut));
        while let Some(from) = head().filter(|head| !head.closed && goal.is_none_or(|goal| head.next < goal)) {
            let (blocks, end) = self.vault.blocks(log.name, from.next).await?;
            goal.get_or_insert(end);
            // A log with no block may be one that a report has just retired.
            if blocks.is_empty() && (end == 0 || end != from.next || goal > Some(end)) {
                self.follow_strong().await?;
                if head() == Some(from) && (end, from.next) != (0, 0) {
                    return Err(self.missing(from.next.min(end)));
                }
            }
            self.accept(&log, from, blocks)?.into_iter().for_each(|block| self.merge(writer, block));
        }
        Ok(())
    }

    pub(super) fn merge(&self, writer: Stint, (batch, after, bytes): Accepted) {
        self.with(|replica| replica.merge(writer, |log| Table::unpack(&batch.rows, log), after, bytes));
    }

    pub(super) fn accept(&self, log: &Chain, mut place: Cut, blocks: Vec<Sealed>) -> Result<Vec<Accepted>, StoreError> {
        let accept = |block: Sealed| {
            let bytes = block.as_bytes().len();
            let accepted = log.accept(place.into(), block).and_then(|(body, tip)| Ok((Batch::decode(&body)?, tip)));
            let (batch, tip) = accepted.map_err(|how| self.broken(place.next, how))?;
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
