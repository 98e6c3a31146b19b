//! The rules of witnesses, after Nimble. Nothing here does I/O.
//!
//! A witness takes the first block that it is offered at each place of a log, and never goes back. A block counts
//! once a majority has taken it, so at most one counts at each place. Nobody makes a block before the one that it
//! follows counts. So the blocks that count form one chain, and every block of a log but its last is among them.

use cloister_crypto::PublicKey;
use cloister_wire::limits;
use cloister_wire::witness::{Era, Head, Ledger, Ledgers, Retirement, Vote};
use futures::future::BoxFuture;

/// The way to a cluster's witnesses.
pub trait Witnesses: Send + Sync {
    /// Their era.
    fn era(&self) -> Era;

    /// Puts a vote to them, in a round that begins after this call. Gives nothing if no majority answers.
    fn vote(&self, vote: Vote) -> BoxFuture<'static, Option<Count>>;

    /// Lets them forget some logs, in time.
    fn retire(&self, retirement: Retirement);
}

/// What came of a vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// The block counts, and no later one did when the round began.
    Agreed,
    /// The log has gone on. No block after this one counted when the round began.
    Ahead(Head),
    /// Other blocks were offered for its place, which no honest host allows.
    Split,
}

impl Count {
    /// Judges the answers so far of `size` witnesses.
    pub fn of(offered: Head, answers: &[Head], size: usize) -> Option<Self> {
        let furthest = answers.iter().max_by_key(|head| head.rank()).filter(|head| head.rank() > offered.rank());
        if answers.iter().filter(|head| **head == offered).count() > size / 2 {
            Some(Self::Agreed)
        } else if answers.len() > size / 2 && furthest.is_some() {
            furthest.copied().map(Self::Ahead)
        } else {
            (answers.len() == size).then_some(Self::Split)
        }
    }
}

/// One witness, within one era.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Witness {
    /// The number of the last set that it has been part of.
    set: Option<u32>,
    successors: Option<Vec<PublicKey>>,
    ledgers: Ledgers,
}

fn head(ledger: &Ledger, log: u64) -> Head {
    let is_retired = (1..=ledger.counted).contains(&log);
    ledger.heads.get(&log).copied().unwrap_or(if is_retired { Head::RETIRED } else { Head::default() })
}

impl Witness {
    /// Whether it votes in that set.
    pub fn votes_in(&self, set: u32) -> bool {
        self.set == Some(set) && self.successors.is_none()
    }

    /// Gives the log's head after the vote, unless it does not vote in that set or has no room.
    pub fn advance(&mut self, set: u32, Vote { store, log, head: offered }: Vote) -> Option<Head> {
        let known = self.ledgers.get(&store).map(|ledger| head(ledger, log));
        if !self.votes_in(set) {
            return None;
        } else if offered.rank() <= known.unwrap_or_default().rank() {
            return Some(known.unwrap_or_default());
        } else if known.is_none() && self.ledgers.len() >= limits::WITNESSED_STORES {
            return None;
        }
        self.ledgers.entry(store).or_default().heads.insert(log, offered);
        Some(offered)
    }

    /// Forgets the logs that a report which counts has retired.
    pub fn retire(&mut self, Retirement { store, counted, live }: &Retirement) {
        let Some(ledger) = self.ledgers.get_mut(store) else { return };
        for log in live.iter().filter(|log| **log > ledger.counted) {
            ledger.heads.entry(*log).or_default();
        }
        ledger.heads.retain(|log, _| !(1..=*counted).contains(log) || live.contains(log));
        ledger.counted = ledger.counted.max(*counted);
    }

    /// Stops voting in that set for good, and tells whether it has handed over to `successors`.
    pub fn close(&mut self, set: u32, successors: &[PublicKey]) -> bool {
        self.set == Some(set) && *self.successors.get_or_insert_with(|| successors.into()) == successors
    }

    /// Joins a later set, with what a majority of the one before has left, or what another of its members knows.
    pub fn open(&mut self, set: u32, ledgers: Ledgers) {
        if self.set < Some(set) {
            *self = Self { set: Some(set), successors: None, ledgers };
        }
    }

    /// Whom it has handed over to.
    pub fn successors(&self) -> Option<&[PublicKey]> {
        self.successors.as_deref()
    }

    /// All that it knows.
    pub fn ledgers(&self) -> &Ledgers {
        &self.ledgers
    }

    /// Adds what one more closed witness knows to what the next set starts from.
    pub fn inherit(all: &mut Ledgers, more: &Ledgers) {
        for (store, theirs) in more {
            let ours = all.entry(*store).or_default();
            let later = |log: &u64| {
                let head = match [head(ours, *log), head(theirs, *log)] {
                    // Either may count, so neither can be confirmed. The block after the true one settles it.
                    [a, b] if a.rank() == b.rank() && a != b => Head { hash: None, ..a },
                    [a, b] => std::cmp::max_by_key(a, b, Head::rank),
                };
                (head != Head::RETIRED).then_some((*log, head))
            };
            let heads = ours.heads.keys().chain(theirs.heads.keys()).filter_map(later).collect();
            *ours = Ledger { heads, counted: ours.counted.max(theirs.counted) };
        }
    }
}

#[test]
fn a_retired_log_is_forgotten_and_takes_no_block_in_this_set_or_the_next() {
    let (store, mut witness) = (cloister_crypto::Name([1; 32]), Witness::default());
    let vote = |log, next| Vote { store, log, head: Head { era: 0, next, hash: None } };
    witness.open(0, Ledgers::new());
    [0, 1, 2].into_iter().for_each(|log| assert_eq!(witness.advance(0, vote(log, 5)), Some(vote(log, 5).head)));
    let mut inherited = witness.ledgers().clone();
    witness.retire(&Retirement { store, counted: 3, live: vec![2, 3] });
    Witness::inherit(&mut inherited, witness.ledgers());
    assert_eq!(inherited[&store].heads.keys().collect::<Vec<_>>(), [&0, &2, &3]);

    witness.open(1, inherited);
    let answers = [0, 1, 2, 3, 4].map(|log| witness.advance(1, vote(log, 6)).unwrap().next);
    assert_eq!(answers, [6, Head::RETIRED.next, 6, 6, 6]);
}
