//! One worker's copy of an app's state, and its rules. Nothing here does I/O or reads a clock.
//!
//! The state is the merge of every log. The runs of the newest report cover a start of each, and the table
//! holds the rest, as far as this worker has read. That only ever grows, so no read goes back.
//!
//! There is one *strong* log, whose last writer is the *leader*. It holds all writes to strong buckets, the
//! leader's other writes, and the reports. A worker that does not lead is a *member*, with a log of its own.

mod lane;
mod reads;
mod seen;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::WriterId;
use cloister_wire::host::Fault;
use cloister_wire::limits::{self, KIB, MIB};
use cloister_wire::state::{Batch, Cut, Member, Position, Report, Stint};
use cloister_wire::witness::Era;
use hashlink::LinkedHashMap;
pub(crate) use lane::{Lane, OWN, REMOTE, Round, STRONG};
pub(crate) use seen::Seen;
use tokio::sync::OwnedSemaphorePermit;
pub(crate) use writes::{Commit, Step};

use crate::StoreError;
use crate::lease::Stamp;
use crate::tree::Table;

/// The least that a block counts for in the tail, since each costs time to replay.
const BLOCK_COST: usize = KIB as usize;

const WATCHED: usize = 1 << 20;

/// When a store makes checkpoints, and how much it may hold.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// Bytes of rows in all.
    pub quota: u64,
    /// Bytes of memory for the table.
    pub table: usize,
    /// Bytes of blocks that a restart has to replay.
    pub tail: usize,
    /// Either of those, below which a checkpoint is never worth its cost.
    pub trifle: usize,
    /// Bytes in a page.
    pub page: usize,
}

impl Tuning {
    /// For a node whose cache has so many bytes.
    pub fn new(quota: u64, cache: u64) -> Self {
        let [table, tail, trifle, page] = [(cache / 4).max(MIB), 64 * MIB, 256 * KIB, 16 * KIB].map(|it| it as usize);
        Self { quota, table, tail, trifle, page }
    }
}

#[derive(Default)]
pub(crate) struct Replica {
    /// The Lamport time: one for the whole store, so that a blind write is later than all that was seen.
    clock: u64,
    pub report: Arc<Report>,
    history: Vec<(Stint, u64)>,
    /// How far the strong log has been applied.
    pub strong: Cut,
    /// Who wrote its last block.
    pub leader: Option<(WriterId, Stint)>,
    /// The report's members, each with how far its log has been applied.
    pub members: Vec<Member>,
    /// Durable rows that the runs do not cover.
    table: Table,
    /// More of those, which are being written as a run.
    frozen: Option<Arc<Table>>,
    /// Bytes of blocks since the last checkpoint.
    tail: usize,
    /// Writes that are not durable yet.
    pub lanes: [Lane; 2],
    /// Counts the blocks of the strong log that this replica did not know to be its own.
    pub term: u64,
    /// The time up to which a merge of everything has freed what it could.
    pub compacted: u64,
    /// The locks that this leader has granted.
    pub grants: LinkedHashMap<u64, Grant>,
    pub removed: bool,
    pub era: Era,
    pub reads: LeasedReads,
    /// The keys that other writers have changed since it was last asked, if it has kept count.
    pub changed: Option<BTreeSet<Bytes>>,
    /// The same for all writers, while the state is copied. It gives up past [`WATCHED`].
    pub watched: Option<BTreeSet<Bytes>>,
}

pub(crate) struct Grant {
    pub _permit: OwnedSemaphorePermit,
    pub renewed: Stamp,
}

/// A leader may answer reads by itself for a term after each round, if its last block says so. Its successor waits.
#[derive(Default)]
pub(crate) struct LeasedReads {
    /// The term that the app asks for.
    pub wanted: Option<Duration>,
    /// The term in the strong log's last block.
    pub declared: Option<Duration>,
    /// When this leader's last round began.
    pub since: Option<Stamp>,
}

/// What a checkpoint is to cover.
pub(crate) struct Freeze {
    pub table: Arc<Table>,
    strong: Cut,
    members: Vec<Member>,
}

impl Replica {
    /// Takes the next block of the strong log, which another writer made.
    pub fn follow(&mut self, batch: Batch, after: Cut, bytes: usize) {
        // Whatever was read or written here since that block was appended did not see it.
        self.term += 1;
        self.grants.clear();
        self.watched = None;
        self.abort(STRONG, StoreError::Fault(Fault::Conflict));
        self.thaw();
        self.reads.since = None;
        let rows = Table::unpack(&batch.rows, 0);
        self.changed.iter_mut().for_each(|it| it.extend(rows.from(&[]).map(|(key, _)| Bytes::copy_from_slice(key))));
        self.apply_strong(rows, batch, after, bytes);
    }

    fn apply_strong(&mut self, rows: Table, batch: Batch, after: Cut, bytes: usize) {
        self.apply(rows, after, bytes);
        (self.strong, self.leader) = (after, Some((batch.node, batch.writer)));
        self.reads.declared = batch.lease_ms.map(Duration::from_millis);
        batch.report.into_iter().for_each(|report| self.adopt(report));
        match self.history.iter_mut().rfind(|(writer, _)| *writer == batch.writer) {
            Some((_, sequence)) => *sequence = after.next,
            None => self.history.push((batch.writer, after.next)),
        }
    }

    /// Takes a block of a member's log, if it is the next one.
    pub fn merge(&mut self, writer: Stint, rows: impl FnOnce(u64) -> Table, after: Cut, bytes: usize) {
        let is_next = |member: &&mut Member| member.writer == writer && member.cut.next + 1 == after.next;
        let Some(member) = self.members.iter_mut().find(is_next) else { return };
        member.cut = after;
        let rows = rows(member.number);
        self.apply(rows, after, bytes);
    }

    fn apply(&mut self, rows: Table, after: Cut, bytes: usize) {
        if let Some(watched) = &mut self.watched {
            watched.extend(rows.from(&[]).map(|(key, _)| Bytes::copy_from_slice(key)));
            self.watched.take_if(|watched| watched.len() > WATCHED);
        }
        self.table.absorb(rows);
        (self.clock, self.tail) = (self.clock.max(after.time), self.tail + bytes.max(BLOCK_COST));
    }

    fn adopt(&mut self, report: Report) {
        let further = |member: &Member| {
            let known = self.member(member.writer).filter(|known| known.cut.next > member.cut.next);
            known.unwrap_or(member).clone()
        };
        self.members = report.members.iter().map(further).collect();
        self.history.clone_from(&report.history);
        if report.strong != self.report.strong {
            let covered = |log| report.members.iter().find(|it| it.number == log).map_or(u64::MAX, |it| it.cut.time);
            let own = &mut self.lanes[OWN];
            for table in
                [&mut self.table, &mut own.open.table].into_iter().chain(own.flying.as_mut().map(|it| &mut it.table))
            {
                table.retain(|entry| entry.time > if entry.log == 0 { report.strong.time } else { covered(entry.log) });
            }
            self.tail = 0;
        }
        self.report = Arc::new(report);
    }

    pub fn member(&self, writer: Stint) -> Option<&Member> {
        self.members.iter().find(|member| member.writer == writer)
    }

    /// The term of a lease on reads that some other writer may still rely on.
    pub fn inherited_lease(&self) -> Option<Duration> {
        self.reads.declared.filter(|_| self.leader.is_some_and(|(_, writer)| writer != self.lanes[STRONG].writer))
    }

    /// The last block of the strong log.
    pub fn position(&self) -> Option<Position> {
        self.leader.map(|(_, writer)| Position { era: self.era.number, writer, sequence: self.strong.next })
    }

    /// The last block of each log.
    pub fn positions(&self) -> Vec<Position> {
        let era = self.era.number;
        let members = self.members.iter().map(|it| Position { era, writer: it.writer, sequence: written(it.cut) });
        self.position().into_iter().chain(members).collect()
    }

    /// Whether that block is part of this history.
    pub fn covers(&self, Position { era, writer, sequence }: Position) -> bool {
        let retired = || self.history.iter().rfind(|(known, _)| *known == writer).map(|(_, sequence)| *sequence);
        era <= self.era.number
            && self.member(writer).map(|member| written(member.cut)).or_else(retired) >= Some(sequence)
    }

    /// The history that `report` is to hold: this one, and the members that it retires.
    fn history_for(&self, report: &Report) -> Vec<(Stint, u64)> {
        let retired = self.members.iter().filter(|old| report.members.iter().all(|new| new.writer != old.writer));
        let all: Vec<_> = self.history.iter().copied().chain(retired.map(|it| (it.writer, written(it.cut)))).collect();
        all[all.len().saturating_sub(limits::HISTORY)..].into()
    }

    /// How many times over a checkpoint is due.
    pub fn pressure(&self, tuning: &Tuning) -> usize {
        (self.table.memory() / tuning.table).max(self.tail / tuning.tail)
    }

    /// Whether a checkpoint would free enough to be worth its cost.
    pub fn is_untidy(&self, tuning: &Tuning) -> bool {
        self.tail.max(self.table.memory()) >= tuning.trifle
    }

    pub fn memory(&self) -> usize {
        self.table.memory() + self.frozen.as_ref().map_or(0, |table| table.memory())
    }

    /// Sets the table aside, to be written as a run.
    pub fn freeze(&mut self) -> Freeze {
        self.thaw();
        let table = self.frozen.insert(Arc::new(std::mem::take(&mut self.table))).clone();
        Freeze { table, strong: self.strong, members: self.members.clone() }
    }

    /// Takes it back, since no report has covered it.
    pub fn thaw(&mut self) {
        self.frozen.take().into_iter().for_each(|frozen| self.table.absorb(Arc::unwrap_or_clone(frozen)));
    }

    /// Lets it go, since one has.
    pub fn melt(&mut self) {
        self.frozen = None;
    }

    /// No row that is still to reach a run is this old, so a delete that is has nothing left to hide.
    pub fn horizon(&self) -> u64 {
        self.report.members.iter().fold(self.report.strong.time, |least, member| least.min(member.cut.time))
    }
}

impl Freeze {
    /// Has `report` cover what was frozen, and retire the members whose whole logs that includes.
    pub fn cover(&self, report: &mut Report) {
        report.strong = self.strong;
        for member in &mut report.members {
            self.members.iter().filter(|it| it.writer == member.writer).for_each(|it| member.cut = it.cut);
        }
        report.members.retain(|member| !member.cut.closed);
    }
}

/// How far a member's log holds writes. The leader's closing block must not pass for one that the host has hidden.
/// Nor does the empty first block count, since it can land after the log has been closed and dropped.
fn written(cut: Cut) -> u64 {
    Some(cut.next - u64::from(cut.closed)).filter(|blocks| *blocks > 1).unwrap_or(0)
}
