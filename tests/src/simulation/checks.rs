//! Judges what the clients were told, and what the workers hold in the end.

use std::collections::{BTreeMap, BTreeSet};

use cloister_state::{Array, Session, Store};
use cloister_wire::manifest::Consistency;
use porcupine_rs::{Model, Operation};

use super::calls::{GROUPS, KEYS, Step, bucket, number};
use super::world::World;

/// What a run showed.
#[derive(Debug, Default)]
pub struct Verdict {
    /// The properties that did not hold.
    pub broken: BTreeSet<&'static str>,
    /// Calls that were answered.
    pub answered: usize,
    /// Calls that failed.
    pub failed: usize,
    /// How often a worker said that the host had tampered.
    pub alarms: u64,
    /// How far the counter under the lock is from the number of times that it was raised.
    pub miscount: f64,
    /// Blocks and runs on the disk in the end.
    pub stored: (usize, usize),
}

#[derive(Clone)]
struct Registers;

impl Model for Registers {
    type State = [u64; KEYS as usize];
    type Op = Step;
    type Metadata = ();

    fn init() -> Self::State {
        Default::default()
    }

    fn step(state: &Self::State, step: &Step) -> (bool, Self::State) {
        let (holds, mut after) = (step.reads.iter().all(|(key, value)| state[*key as usize] == *value), *state);
        step.writes.iter().filter(|_| holds).for_each(|(key, value)| after[*key as usize] = *value);
        (holds || step.returned.is_none(), after)
    }
}

/// Whether the steps of one group, and then a read of its `last` values, can have happened in one order.
pub fn is_linearizable<'a>(steps: impl Iterator<Item = &'a Step>, group: u8, last: Vec<(u8, u64)>) -> bool {
    const END: u64 = u32::MAX as u64;
    let last = Step { reads: last, called: END, returned: Some(END + 1), ..Step::default() };
    let steps: Vec<_> = steps.filter(|step| step.group == group).cloned().chain([last]).collect();
    // A write in doubt that nobody saw may as well not have happened.
    let seen: BTreeSet<_> = steps.iter().flat_map(|step| &step.reads).map(|(_, value)| *value).collect();
    let matters = |step: &Step| step.returned.is_some() || step.writes.iter().any(|(_, value)| seen.contains(value));
    let operation = |op: Step| {
        let (call_time, return_time) = (op.called as i64, op.returned.unwrap_or(END + 2) as i64);
        Operation::<Registers> { client_id: None, call_time, return_time, op, metadata: None }
    };
    let steps: Vec<_> = steps.into_iter().filter(matters).collect();
    let holds = porcupine_rs::check_operations(&steps.iter().cloned().map(operation).collect::<Vec<_>>());
    steps.iter().filter(|_| !holds).for_each(|step| println!("{step:?}"));
    holds
}

/// Whether one order of the values fits what every client saw, so that no read went back.
fn is_monotonic(views: impl Iterator<Item = Vec<u64>>) -> bool {
    let mut edges = BTreeSet::new();
    for mut view in views {
        // A value that comes back after a delete then follows itself.
        view.dedup();
        view.retain(|value| *value != 0);
        edges.extend(view.windows(2).map(|pair| (pair[0], pair[1])));
    }
    loop {
        let (before, later) = (edges.len(), edges.iter().map(|(_, later)| *later).collect::<BTreeSet<_>>());
        edges.retain(|(earlier, _)| later.contains(earlier));
        if edges.len() == before {
            return edges.is_empty();
        }
    }
}

async fn contents(store: &Store, kind: Consistency) -> BTreeMap<Vec<u8>, u64> {
    let session = Session::new(store.clone());
    let found = bucket(&session, kind);
    let entries = found.scan(&[], &[], 1000, true).await.unwrap().entries;
    let mut contents = BTreeMap::new();
    for (key, value) in entries {
        assert_eq!(found.get(&key).await.unwrap(), Some(value.clone()));
        contents.insert(key.into(), number(Some(value)));
    }
    session.settle().await.map(|()| contents).unwrap()
}

/// The last of `stores` has just started.
pub async fn judge(world: &World, stores: &[Store]) -> Verdict {
    let (record, fresh) = (std::mem::take(&mut world.state().record), stores.last().unwrap());
    let mut verdict = Verdict { answered: record.answered, failed: record.failed, ..Verdict::default() };
    let mut check = |property, holds: bool| verdict.broken.extend((!holds).then_some(property));

    let mut copies = Vec::new();
    for store in stores {
        store.open().await.and(store.refresh().await).unwrap();
        copies.push(contents(store, Consistency::Eventual).await);
    }
    let last = |key: &[u8]| copies[0].get(key).copied().unwrap_or(0);
    check("convergence", copies.iter().all(|copy| *copy == copies[0]));
    check("progress", record.own.iter().all(|(key, exists)| last(&key.to_be_bytes()) == *key * u64::from(*exists)));
    let views = || record.views.iter().map(|((_, key), view)| (*key, [&view[..], &[last(&[*key])]].concat()));
    check(
        "validity",
        views().all(|(key, view)| view.iter().all(|it| *it == 0 || record.written.get(it) == Some(&key))),
    );
    check("monotonic reads", is_monotonic(views().map(|(_, view)| view)));
    check("marks", fresh.reaches(&record.marks).await.unwrap());

    // If the leader has crashed, the first read fails and its worker takes over.
    let _ = bucket(&Session::new(fresh.clone()), Consistency::Strong).get(b"").await;
    let strong = contents(fresh, Consistency::Strong).await;
    let last = |group| (0..KEYS).map(|key| (key, strong.get(&[group, key][..]).copied().unwrap_or(0))).collect();
    check("linearizability", (0..GROUPS).all(|group| is_linearizable(record.steps.values(), group, last(group))));

    let counts = Array::new(bucket(&Session::new(fresh.clone()), Consistency::Eventual), "counts").unwrap();
    verdict.miscount = counts.read(0, 1).await.unwrap()[0] - record.raised as f64;
    for store in stores.iter().cycle().take(3 * stores.len()) {
        let _unless_overtaken = store.tidy().await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
    let unchanged = contents(&world.start().await.store, Consistency::Eventual).await == copies[0];
    verdict.broken.extend((!unchanged).then_some("garbage collection"));
    let state = world.state();
    Verdict { alarms: state.vaults.iter().map(|vault| vault.refusals()).sum(), stored: state.disk.usage(), ..verdict }
}
