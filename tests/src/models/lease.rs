//! One holder and one granter, each with the real timer. Messages take any time, and the host sets both clocks.

use std::time::Duration;

use cloister_state::lease::{GRANTER_TERMS, Stamp, Timer};
use stateright::{Model, Property};

const TERM: Duration = Duration::from_secs(1);
const STEPS: u8 = 10;
/// What the holder's clock may do in a true quarter of a second: milliseconds, and the rate that is then measured.
const HOLDER: [(i64, u32); 5] = [(150, 60), (25, 10), (0, 0), (-100, 100), (600, 100)];
/// The same for the granter's.
const GRANTER: [(i64, u32); 2] = [(425, 170), (500, 200)];

/// A way to break the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseFlaw {
    /// The granter waits no longer than the holder.
    EqualTerms,
    /// The holder counts from the answer, and not from its request.
    FromTheAnswer,
    /// The holder takes its clock's rate on trust.
    NoRateCheck,
}

/// The model.
pub struct Leases(pub Option<LeaseFlaw>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Party {
    timer: Timer,
    reading: u64,
    now: Stamp,
    since: Option<Stamp>,
}

impl Party {
    fn pass(&mut self, (ms, rate): (i64, u32)) -> Option<()> {
        self.reading = self.reading.checked_add_signed(ms)?;
        self.now = self.timer.tick(Duration::from_millis(self.reading), rate);
        Some(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    holder: Party,
    granter: Party,
    asked: Option<Stamp>,
    steps: u8,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Pass(usize, usize),
    Deliver,
}

impl Leases {
    fn is_given_up(&self, State { granter, .. }: &State) -> bool {
        let term = if self.0 == Some(LeaseFlaw::EqualTerms) { TERM / GRANTER_TERMS } else { TERM };
        granter.since.is_some_and(|since| granter.now.is_past(term, since))
    }
}

fn is_relied_on(State { holder, .. }: &State) -> bool {
    holder.since.is_some_and(|since| holder.now.is_within(TERM, since))
}

impl Model for Leases {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State::default()]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        actions.extend(state.holder.since.is_none().then_some(Action::Deliver));
        // A holder that has caught its clock once has lost the lease, whatever that does next.
        let is_caught = state.asked.is_some_and(|asked| !state.holder.now.is_within(Duration::MAX, asked));
        for holder in (0..if is_caught { 1 } else { HOLDER.len() }).filter(|_| state.steps < STEPS) {
            actions.extend((0..GRANTER.len()).map(|granter| Action::Pass(holder, granter)));
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match (action, state.asked, state.granter.since) {
            (Action::Pass(holder, granter), ..) => {
                let (ms, rate) = HOLDER[holder];
                next.holder.pass((ms, if self.0 == Some(LeaseFlaw::NoRateCheck) { 100 } else { rate }))?;
                next.granter.pass(GRANTER[granter])?;
                // Time before the request changes nothing.
                next.steps += 1;
                state.asked?;
            }
            (Action::Deliver, None, _) => next.asked = Some(state.holder.now),
            (Action::Deliver, _, None) => next.granter.since = Some(state.granter.now),
            (Action::Deliver, ..) if self.0 == Some(LeaseFlaw::FromTheAnswer) => {
                next.holder.since = Some(state.holder.now)
            }
            (Action::Deliver, asked, _) => next.holder.since = asked,
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("the granter outlasts the holder", |model: &Self, it| {
                !(is_relied_on(it) && model.is_given_up(it))
            }),
            Property::sometimes("a lease holds", |_, it: &State| is_relied_on(it) && it.steps > 5),
            Property::sometimes("a lease lapses", Self::is_given_up),
        ]
    }
}
