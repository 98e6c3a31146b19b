//! Two workers of one log, and the real witnesses. The host forks the log and shows any past, and messages get lost.

use std::collections::BTreeSet;

use cloister_crypto::{Digest, Name};
use cloister_state::{Count, Witness};
use cloister_wire::witness::{Head, Ledgers, Vote};
use stateright::{Model, Property};

/// The witnesses of each set. The hand-over replaces one.
const SETS: [[usize; 3]; 2] = [[0, 1, 2], [0, 1, 3]];

/// A way to break the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WitnessFlaw {
    /// One witness is taken for enough.
    NoMajority,
    /// A worker builds on a block that may not count.
    Eager,
    /// The next set starts from what one closed witness knew.
    ThinHandOver,
}

/// The model.
pub struct Witnesses {
    /// How many reads and writes the workers begin.
    pub operations: u8,
    /// Whether a witness is replaced meanwhile.
    pub hands_over: bool,
    /// What is broken.
    pub flaw: Option<WitnessFlaw>,
}

/// A log, as the number of each of its blocks.
type Chain = Vec<u8>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Round {
    offered: Chain,
    set: usize,
    answers: [Option<Head>; 3],
    /// The length of the longest log that counted when it began.
    floor: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    witnesses: [Witness; 4],
    /// What closed witnesses have left.
    left: [Option<Ledgers>; 3],
    /// What each worker has applied, and its round.
    workers: [(Chain, Option<Round>); 2],
    made: BTreeSet<Chain>,
    counting: BTreeSet<Chain>,
    begun: u8,
    is_stale: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A worker offers its own next block, or else a log that the host shows it.
    Begin(usize, Option<Chain>, usize),
    Deliver(usize, usize),
    Close(usize),
    /// A witness joins the next set, from what all but one of the last have left.
    Open(usize, usize),
}

fn head(chain: &Chain) -> Head {
    let hash = std::array::from_fn(|at| chain.get(at).copied().unwrap_or(0));
    Head { era: 0, next: chain.len() as u64, hash: (!chain.is_empty()).then_some(Digest(hash)) }
}

impl Model for Witnesses {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let mut state = State { made: [Chain::new()].into(), ..State::default() };
        SETS[0].iter().for_each(|at| state.witnesses[*at].open(0, Ledgers::new()));
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let sets = 1 + usize::from(state.witnesses.iter().any(|it| it.votes_in(1)));
        // The workers are alike, so the first is always the one to begin.
        for (worker, (applied, round)) in state.workers.iter().enumerate().take(1 + usize::from(state.begun > 0)) {
            let shown = state.made.iter().filter(|chain| chain.starts_with(applied)).cloned().map(Some);
            for offer in shown.chain([None]).filter(|_| state.begun < self.operations) {
                actions.extend((0..sets).map(|set| Action::Begin(worker, offer.clone(), set)));
            }
            let waiting = round.iter().flat_map(|round| (0..3).filter(|seat| round.answers[*seat].is_none()));
            actions.extend(waiting.map(|seat| Action::Deliver(worker, seat)));
        }
        for seat in (0..3).filter(|_| self.hands_over) {
            actions.extend(state.left[seat].is_none().then_some(Action::Close(seat)));
            actions.extend((0..3).map(|without| Action::Open(SETS[1][seat], without)));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Begin(worker, shown, set) => {
                next.begun += 1;
                let (applied, round) = &mut next.workers[worker];
                let base = round
                    .as_ref()
                    .filter(|_| self.flaw == Some(WitnessFlaw::Eager))
                    .map_or(&*applied, |it| &it.offered);
                let offered = shown.unwrap_or_else(|| [&base[..], &[next.begun]].concat());
                next.made.insert(offered.clone());
                let floor = state.counting.iter().map(Vec::len).max().unwrap_or(0);
                *round = Some(Round { offered, set, answers: [None; 3], floor });
            }
            Action::Deliver(worker, seat) => {
                let round = next.workers[worker].1.as_mut()?;
                let vote = Vote { store: Name([0; 32]), log: 0, head: head(&round.offered) };
                round.answers[seat] = Some(next.witnesses[SETS[round.set][seat]].advance(round.set as u32, vote)?);
                let size = if self.flaw == Some(WitnessFlaw::NoMajority) { 1 } else { 3 };
                if let Some(count) = Count::of(vote.head, &Vec::from_iter(round.answers.into_iter().flatten()), size) {
                    let Round { offered, floor, .. } = next.workers[worker].1.take()?;
                    if count == Count::Agreed {
                        next.is_stale |= offered.len() < floor;
                        next.counting.insert(offered.clone());
                        next.workers[worker].0 = offered;
                    }
                }
            }
            Action::Close(seat) => {
                next.witnesses[seat].close(0, &[]).then_some(())?;
                next.left[seat] = Some(next.witnesses[seat].ledgers().clone());
            }
            Action::Open(witness, without) => {
                let (mut ledgers, needed) =
                    (Ledgers::new(), if self.flaw == Some(WitnessFlaw::ThinHandOver) { 1 } else { 2 });
                for seat in (0..3).filter(|seat| *seat != without).take(needed) {
                    Witness::inherit(&mut ledgers, state.left[seat].as_ref()?);
                }
                next.witnesses[witness].open(1, ledgers);
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("what counts is one chain", |_, State { counting, .. }| {
                counting.iter().all(|a| counting.iter().all(|b| a.starts_with(b) || b.starts_with(a)))
            }),
            Property::always("no read is stale", |_, state: &State| !state.is_stale),
            Property::sometimes("the log grows", |model: &Self, state: &State| {
                state.counting.iter().any(|chain| chain.len() > 1) && state.witnesses[3].votes_in(1) == model.hands_over
            }),
        ]
    }
}
