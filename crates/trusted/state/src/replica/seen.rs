//! What one call has read and written that is not yet known to be durable.

use std::sync::Arc;

use cloister_wire::state::Position;

use super::Round;
use crate::StoreError;

#[derive(Default)]
pub struct Seen {
    debts: Vec<Debt>,
    /// Once this is set, the call may have acted on what is not so, and nothing more leaves it.
    pub failure: Option<StoreError>,
    pub read: Option<Position>,
    pub wrote: Option<Position>,
    /// The locks that it holds. Its writes take effect only while it does.
    pub grants: Vec<u64>,
    /// Those among them without which nothing may leave it.
    pub leases: Vec<u64>,
}

struct Debt {
    round: Arc<Round>,
    lane: usize,
    is_write: bool,
}

impl Seen {
    pub fn owe(&mut self, round: &Arc<Round>, lane: usize, is_write: bool) {
        if !self.debts.iter().any(|debt| Arc::ptr_eq(&debt.round, round) && debt.is_write == is_write) {
            self.debts.push(Debt { round: round.clone(), lane, is_write });
        }
    }

    pub fn note(&mut self, position: Option<Position>, is_write: bool) {
        let known = if is_write { &mut self.wrote } else { &mut self.read };
        *known = [*known, position].into_iter().flatten().max_by_key(|position| position.sequence);
    }

    /// Strikes off the rounds that have ended.
    pub fn review(&mut self) -> Result<(), StoreError> {
        while let Some(at) = self.debts.iter().position(|debt| debt.round.outcome().is_some()) {
            let debt = self.debts.remove(at);
            match debt.round.outcome() {
                Some(Ok(position)) => self.note(*position, debt.is_write),
                Some(Err(cause)) => drop(self.failure.get_or_insert_with(|| cause.clone())),
                None => {}
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The rounds that are owed, but for those of one lane.
    pub fn rounds(&self, except: Option<usize>) -> impl Iterator<Item = &Arc<Round>> {
        self.debts.iter().filter(move |debt| Some(debt.lane) != except).map(|debt| &debt.round)
    }
}
