//! The calls that simulated clients make, and the record of what they were told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_state::{Array, Bucket, Lock, Session, Store, StoreError, Transaction};
use cloister_wire::manifest::Consistency;
use cloister_wire::state::Position;

use super::Flaw;
use super::world::World;

/// The strong bucket has so many groups of so many keys. The last group is used only under a lock.
pub const GROUPS: u8 = 4;
/// The keys of one group.
pub const KEYS: u8 = 3;

/// Reads and writes of one group that claim to happen at one moment. Each write has a number of its own, and 0 is absence.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "the fields say what they are")]
pub struct Step {
    pub group: u8,
    pub reads: Vec<(u8, u64)>,
    pub writes: Vec<(u8, u64)>,
    pub called: u64,
    /// `None` if its client never learnt the outcome.
    pub returned: Option<u64>,
}

#[derive(Default)]
pub struct Record {
    /// Orders events, and numbers writes.
    counter: u64,
    pub steps: BTreeMap<u64, Step>,
    /// The key of each write to the eventual bucket.
    pub written: BTreeMap<u64, u8>,
    /// For a client and an eventual key: each value that it read or wrote, in order.
    pub views: BTreeMap<(u64, u8), Vec<u64>>,
    /// Eventual keys that only one client uses, and whether they must exist in the end.
    pub own: BTreeMap<u64, bool>,
    /// How often the eventual counter was raised under its lock.
    pub raised: u64,
    pub marks: Vec<Position>,
    pub answered: usize,
    pub failed: usize,
}

pub struct Client {
    world: World,
    store: Store,
    id: u64,
    own: Vec<u64>,
}

pub fn bucket(session: &Arc<Session>, kind: Consistency) -> Bucket {
    Bucket::new(session.clone(), format!("{kind:?}").to_lowercase().parse().unwrap(), kind)
}

pub fn number(value: Option<Bytes>) -> u64 {
    value.map_or(0, |value| str::from_utf8(&value).unwrap().parse().unwrap())
}

fn value(number: u64) -> Option<Bytes> {
    (number > 0).then(|| number.to_string().into())
}

impl Client {
    pub fn new(world: World, store: Store) -> Self {
        let mut client = Self { world, store, id: 0, own: Vec::new() };
        client.id = client.tick();
        client
    }

    fn record<T>(&self, note: impl FnOnce(&mut Record) -> T) -> T {
        note(&mut self.world.state().record)
    }

    fn tick(&self) -> u64 {
        self.record(|record| (record.counter += 1, record.counter).1)
    }

    pub async fn run(mut self, calls: u64) {
        for _ in 0..calls {
            self.world.delay().await;
            let session = Session::new(self.store.clone());
            let outcome = match self.world.draw(|rng| rng.u8(..16)) {
                0..7 => self.strong(&session).await,
                7..12 => self.eventual(&session).await,
                12..15 => self.own_key(&session).await,
                _ => self.count(&session).await,
            };
            self.record(|record| *(if outcome.is_ok() { &mut record.answered } else { &mut record.failed }) += 1);
        }
    }

    async fn answer(&self, session: &Arc<Session>) -> Result<(), StoreError> {
        if self.world.state().flaw != Some(Flaw::NoGate) {
            session.settle().await?;
        }
        let marks = self.store.positions();
        self.record(|record| record.marks.extend(marks));
        Ok(())
    }

    async fn strong(&self, session: &Arc<Session>) -> Result<(), StoreError> {
        let (bucket, called) = (bucket(session, Consistency::Strong), self.tick());
        let (group, kind, a, b) =
            self.world.draw(|rng| (rng.u8(..GROUPS), rng.u8(..6), rng.u8(..KEYS), rng.u8(..KEYS)));
        let mut step = Step { group, called, ..Step::default() };
        let attempt = |step: &mut Step, writes| {
            step.writes = writes;
            self.record(|record| record.steps.insert(called, step.clone()));
        };
        let all = |entries: Vec<(Bytes, Bytes)>| -> Vec<_> {
            let found = |key| entries.iter().find(|(other, _)| other[1] == key).map(|(_, value)| value.clone());
            (0..KEYS).map(|key| (key, number(found(key)))).collect()
        };
        let mut is_made = true;
        match kind {
            _ if group == GROUPS - 1 => {
                let Some(_lock) = Lock::acquire(&bucket, "lock", Duration::from_secs(100)).await? else {
                    return Ok(());
                };
                step.reads = vec![(0, number(bucket.get(&[group, 0]).await?))];
                attempt(&mut step, vec![(0, called)]);
                bucket.write([(&[group, 0][..], value(called))]).await?;
            }
            0 | 1 => step.reads = vec![(a, number(bucket.get(&[group, a]).await?))],
            2 => step.reads = all(bucket.scan(&[group], &[], 10, true).await?.entries),
            3 => {
                let new = if b == 0 { 0 } else { called };
                attempt(&mut step, vec![(a, new)]);
                bucket.write([(&[group, a][..], value(new))]).await?;
            }
            _ => {
                let mut transaction = Transaction::new(bucket);
                step.reads = match kind {
                    4 => all(transaction.scan(&[group], &[], 10).await?.entries),
                    _ => vec![(a, number(transaction.get(&[group, a]).await?))],
                };
                self.world.delay().await;
                attempt(&mut step, vec![(a, called), (b, called)]);
                [a, b].into_iter().try_for_each(|key| transaction.set(&[group, key], value(called)))?;
                is_made = transaction.commit().await?;
            }
        }
        self.answer(session).await?;
        step.returned = Some(self.tick());
        self.record(|record| if is_made { record.steps.insert(called, step) } else { record.steps.remove(&called) });
        Ok(())
    }

    async fn eventual(&self, session: &Arc<Session>) -> Result<(), StoreError> {
        let (bucket, (key, kind)) =
            (bucket(session, Consistency::Eventual), self.world.draw(|rng| (rng.u8(..KEYS), rng.u8(..6))));
        let seen = match kind {
            0..3 => number(bucket.get(&[key]).await?),
            _ => {
                let new = if kind == 3 { 0 } else { self.tick() };
                self.record(|record| record.written.insert(new, key));
                bucket.write([(&[key][..], value(new))]).await.map(|()| new)?
            }
        };
        self.answer(session).await?;
        self.record(|record| record.views.entry((self.id, key)).or_default().push(seen));
        Ok(())
    }

    async fn own_key(&mut self, session: &Arc<Session>) -> Result<(), StoreError> {
        let old = if self.world.draw(|rng| rng.u8(..3) == 0) { self.own.pop() } else { None };
        let key = old.unwrap_or_else(|| self.tick());
        self.record(|record| record.own.remove(&key));
        let row = (&key.to_be_bytes()[..], value(key).filter(|_| old.is_none()));
        bucket(session, Consistency::Eventual).write([row]).await?;
        self.answer(session).await?;
        self.own.extend(old.is_none().then_some(key));
        self.record(|record| record.own.insert(key, old.is_none()));
        Ok(())
    }

    /// Only release consistency keeps this from losing counts.
    async fn count(&self, session: &Arc<Session>) -> Result<(), StoreError> {
        let bucket = bucket(session, Consistency::Eventual);
        let Some(lock) = Lock::acquire(&bucket, "count", Duration::from_secs(100)).await? else { return Ok(()) };
        let array = Array::new(bucket, "counts")?;
        array.update(0, &[1.0], |old, new| old + new).await?;
        lock.release().await?;
        self.answer(session).await?;
        self.record(|record| record.raised += 1);
        Ok(())
    }
}
