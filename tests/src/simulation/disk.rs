//! An honest store, in memory.

use std::collections::BTreeMap;

use cloister_crypto::{Name, Sealed};
use cloister_wire::host::{Fault, Reply, Request};

#[derive(Default)]
pub struct Disk {
    logs: BTreeMap<Name, BTreeMap<u64, Sealed>>,
    objects: BTreeMap<Name, BTreeMap<u32, Sealed>>,
    /// Names are random, so a listing in their order would not follow from the seed.
    order: Vec<Name>,
}

impl Disk {
    pub fn handle(&mut self, request: Request) -> Result<Reply, Fault> {
        let end = |log: &BTreeMap<u64, Sealed>| log.last_key_value().map_or(0, |(last, _)| last + 1);
        let blob = |name, part| self.objects.get(&name).and_then(|parts| parts.get(&part));
        match request {
            Request::Get { object, part } => return Ok(Reply::Blob(blob(object.name, part).cloned())),
            Request::Slice { object, span } => {
                let slice = |blob: &Sealed| blob.slice(span.offset as usize, span.length as usize);
                return Ok(Reply::Blob(blob(object.name, span.part).and_then(slice)));
            }
            Request::List { after, .. } => {
                self.order.retain(|name| self.objects.contains_key(name));
                return Ok(Reply::Names(if after.is_none() { self.order.clone() } else { Vec::new() }));
            }
            Request::Read { log, from } => {
                let log = self.logs.entry(log).or_default();
                let blocks = (from..).map_while(|position| log.get(&position).cloned()).take(8).collect();
                return Ok(Reply::Blocks { blocks, end: end(log) });
            }
            Request::Append { log, position, block } => match self.logs.entry(log).or_default() {
                log if end(log) == position => drop(log.insert(position, block)),
                _ => return Err(Fault::Conflict),
            },
            Request::Trim { log, before } => self.logs.entry(log).or_default().retain(|at, _| *at >= before),
            Request::Put { object, part, blob } => {
                self.order.extend((!self.order.contains(&object.name)).then_some(object.name));
                self.objects.entry(object.name).or_default().insert(part, blob);
            }
            Request::Delete { object } => drop(self.objects.remove(&object.name)),
            _ => unreachable!("the engine uses no queue"),
        }
        Ok(Reply::Done)
    }

    /// How many blocks and runs it holds.
    pub fn usage(&self) -> (usize, usize) {
        (self.logs.values().map(BTreeMap::len).sum(), self.objects.len())
    }
}
