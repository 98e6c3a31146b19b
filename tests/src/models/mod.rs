//! Models for `stateright`, over the real state machines. The host, the network and the clocks do all that they can.

mod lease;
mod witnesses;

use std::hash::Hash;

pub use lease::{LeaseFlaw, Leases};
use stateright::{Checker, Model};
pub use witnesses::{WitnessFlaw, Witnesses};

/// Visits every state, and gives the properties that fail: what must always hold, and what must be able to happen.
pub fn failures<M: Model + Send + Sync + 'static>(model: M) -> Vec<&'static str>
where
    M::State: Clone + Hash + PartialEq + Send + Sync,
    M::Action: Clone + PartialEq,
{
    let expected: Vec<_> = model.properties().iter().map(|it| (it.name, it.expectation.clone())).collect();
    let checker = model.checker().finish_when(stateright::HasDiscoveries::AnyFailures).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    let is_found = |name| checker.discovery(name).is_some();
    let broken = expected.iter().filter(|(name, kind)| *kind == stateright::Expectation::Always && is_found(name));
    let unreached =
        expected.iter().filter(|(name, kind)| *kind == stateright::Expectation::Sometimes && !is_found(name));
    let broken: Vec<_> = broken.map(|(name, _)| *name).collect();
    if broken.is_empty() { unreached.map(|(name, _)| *name).collect() } else { broken }
}
