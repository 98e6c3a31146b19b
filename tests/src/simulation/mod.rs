//! Workers of one app in one thread, on a virtual clock, with a disk and a network that follow from a seed.

mod calls;
mod checks;
mod disk;
mod world;

use std::time::Duration;

use calls::Client;
pub use calls::{GROUPS, KEYS, Step};
pub use checks::{Verdict, is_linearizable};
use cloister_state::Store;
use tokio::task::JoinSet;
use world::World;

/// What goes wrong in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Weather {
    /// Messages are only delayed, and so reordered.
    Calm,
    /// They are also dropped and replayed, the disk fails and fills, and workers crash.
    Rough,
    /// The host and the network also alter, truncate, swap and withhold what they carry.
    Hostile,
}

/// A way to break the engine, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Answers leave without waiting at the output gate.
    NoGate,
    /// Each worker takes itself for the only one, and so confirms no fence.
    NoFence,
}

/// Runs up to 8 workers, with two clients each, and then lets them settle.
pub fn run(seed: u64, weather: Weather, flaw: Option<Flaw>) -> Verdict {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, weather, flaw);
        let mut slots = JoinSet::new();
        for _ in 0..1 + seed % 8 {
            slots.spawn(slot(world.clone(), 200 / (1 + seed % 8)));
        }
        let mut stores = slots.join_all().await;
        world.heal();
        // Whatever is still on its way arrives.
        tokio::time::sleep(Duration::from_secs(200)).await;
        stores.push(world.start().await.store);
        checks::judge(&world, &stores).await
    })
}

/// One worker after another, until its clients have made `calls` each.
async fn slot(world: World, mut calls: u64) -> Store {
    loop {
        let worker = world.start().await;
        let turn = if world.is_rough() { world.draw(|rng| rng.u64(5..60)).min(calls) } else { calls };
        let mut tasks = JoinSet::new();
        (0..2).for_each(|_| drop(tasks.spawn(Client::new(world.clone(), worker.store.clone()).run(turn))));
        let (store, period) = (worker.store.clone(), Duration::from_millis(world.draw(|rng| rng.u64(50..2000))));
        let is_rough = world.is_rough();
        let tidying = tokio::spawn(async move {
            // Closing the log of a live worker fails its next write, which a calm run does not expect.
            loop {
                tokio::time::sleep(period).await;
                let _ = if is_rough { store.tidy().await } else { store.refresh().await };
            }
        });
        tasks.join_next().await.unwrap().unwrap();
        calls -= turn;
        tidying.abort();
        if calls == 0 {
            tasks.join_all().await;
            return worker.store;
        }
        // The other client is in the middle of a call.
        world.crash(&worker);
    }
}
