//! Checks a commit, and takes it into a lane, whole or not at all.

use std::collections::BTreeSet;
use std::sync::Arc;

use cloister_wire::api::Cause;
use cloister_wire::limits::{self, size};
use cloister_wire::state::{Found, Read, Writes};
use serde::{Deserialize, Serialize};

use super::{OWN, Replica, Round, STRONG, Seen, Tuning};
use crate::StoreError;
use crate::tree::{Entry, Key, Pages, Row};

/// Writes that take effect if each read still gives what it gave. That makes a transaction serialisable.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Commit {
    pub checks: Vec<(Read, Found)>,
    pub writes: Writes,
}

impl Commit {
    fn bytes(&self) -> usize {
        self.writes.iter().map(|(key, value)| Row { key, time: 0, value: value.as_deref() }.size()).sum()
    }
}

/// What became of a commit, or what has to happen first.
pub enum Step {
    Taken,
    /// Taken, though the disk was full a moment ago. Its caller is to wait for this round.
    Doubtful(Arc<Round>),
    /// A read no longer gives what it gave.
    Outdated,
    Wait(Arc<Round>),
    Join,
    Checkpoint,
    /// The quota is reached, if all that is stored is live.
    Compact,
}

impl Replica {
    pub fn commit(
        &mut self,
        lane: usize,
        commit: &Commit,
        tuning: &Tuning,
        pages: &mut Pages,
        seen: &mut Seen,
    ) -> Option<Result<Step, StoreError>> {
        let log = match self.admit(lane, commit, tuning, seen) {
            Ok(Ok(log)) => log,
            Ok(Err(step)) => return Some(Ok(step)),
            Err(refusal) => return Some(Err(refusal)),
        };
        // A missing page does not end the loop, so that all are fetched together.
        let mut is_checked = true;
        for (read, found) in &commit.checks {
            match self.read(read, pages, seen) {
                Some(now) if now != *found => return Some(Ok(Step::Outdated)),
                now => is_checked &= now.is_some(),
            }
            // A scan of keys alone, or over deletes, gives far less than it passes.
            if pages.scanned as u64 > limits::RESCANNED {
                return Some(Err(StoreError::unchecked()));
            }
        }
        is_checked.then_some(())?;
        if commit.writes.is_empty() {
            return Some(Ok(Step::Taken));
        }
        // A write that makes the live data no larger is always taken.
        let (mut growth, room) = (commit.bytes() as i64, tuning.quota.saturating_sub(self.stored()));
        if growth as u64 > room && commit.writes.iter().any(|(_, value)| value.is_some()) {
            for key in commit.writes.iter().map(|(key, _)| key).collect::<BTreeSet<_>>() {
                let old = self.get(key, pages, |_| ())?;
                growth -= old.map_or(0, |old| Row { key, time: 0, value: Some(&old) }.size() as i64);
            }
            if growth.max(0) as u64 > room {
                return Some(Ok(Step::Compact));
            }
        }
        // Each has a time of its own, so that of two writes to one key the second wins.
        for (key, value) in &commit.writes {
            self.clock += 1;
            self.lanes[lane]
                .open
                .table
                .merge(Key::from_slice(key), Entry { time: self.clock, log, value: value.clone() });
        }
        let round = self.lanes[lane].next_round();
        if self.lanes[lane].full {
            return Some(Ok(Step::Doubtful(round)));
        }
        seen.owe(&round, lane, true);
        Some(Ok(Step::Taken))
    }

    /// Gives the number of the lane's log.
    fn admit(
        &self,
        lane: usize,
        commit: &Commit,
        tuning: &Tuning,
        seen: &mut Seen,
    ) -> Result<Result<u64, Step>, StoreError> {
        seen.review()?;
        let (bytes, open) = (commit.bytes(), &self.lanes[lane].open);
        if self.removed {
            return Err(StoreError::refused(Cause::NotFound, "the app has been deleted"));
        } else if bytes as u64 > limits::WRITES {
            let limit = size(limits::WRITES);
            return Err(StoreError::refused(Cause::TooLarge, format!("the writes are over the limit of {limit}")));
        } else if lane == STRONG && seen.grants.iter().any(|grant| !self.grants.contains_key(grant)) {
            return Err(StoreError::lost());
        } else if bytes == 0 {
            return Ok(Ok(0));
        } else if self.is_halted() {
            return Err(StoreError::halted());
        }
        let member = self.member(self.lanes[OWN].writer).filter(|it| self.lanes[OWN].joined && !it.cut.closed);
        Ok(if let Some(round) = seen.rounds(Some(lane)).next() {
            // A write to one log must not outlive what it was made from in another.
            Err(Step::Wait(round.clone()))
        } else if (open.table.bytes + bytes) as u64 > limits::WRITES {
            Err(Step::Wait(open.round.clone()))
        } else if self.pressure(tuning) > 1 || self.has_too_many_runs() {
            Err(Step::Checkpoint)
        } else if lane == OWN {
            member.map(|member| member.number).ok_or(Step::Join)
        } else {
            Ok(0)
        })
    }

    /// Whether the newest report says so, durable or not.
    pub fn is_halted(&self) -> bool {
        self.lanes[STRONG].pending().find_map(|it| it.report.as_ref()).unwrap_or(&self.report).halted
    }

    /// Then writes wait for a merge.
    pub fn has_too_many_runs(&self) -> bool {
        self.report.runs.len() > 16
    }

    /// Bytes of rows, with those that later ones have replaced.
    pub fn stored(&self) -> u64 {
        let tables = self.tables().map(|(table, _)| table.bytes as u64);
        tables.chain(self.report.runs.iter().map(|run| run.bytes)).sum()
    }

    pub fn clock(&self) -> u64 {
        self.clock
    }
}
