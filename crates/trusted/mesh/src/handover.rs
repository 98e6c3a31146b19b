//! Finding the witnesses, and replacing them: the old set closes, and the new one starts from all that it knew.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_crypto::{Digest, PublicKey};
use cloister_state::Witness;
use cloister_wire::peer::{Standing, ToWitness};
use cloister_wire::roster::{Genesis, Role};
use cloister_wire::witness::{Closing, Ledgers, Set, Succession};
use cloister_wire::{Origin, Signed};
use futures::future::join_all;
use tokio::time::timeout;

use crate::{Link, Mesh};

const SURVEY_TIME: Duration = Duration::from_secs(1);
/// For all that a witness knows.
const TRANSFER_TIME: Duration = Duration::from_secs(60);

/// A set of witnesses, with the chain that proves it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Line {
    /// The chain.
    pub succession: Succession,
    /// The set.
    pub set: Set,
    /// Its id.
    pub id: Digest,
}

/// A witness that has answered.
pub struct Sighting {
    /// Where it is.
    pub address: Origin,
    /// The link to it.
    pub link: Link,
    /// How long it took.
    pub latency: Duration,
    /// The last set that it has been part of.
    pub line: Option<Line>,
    successors: Option<Vec<PublicKey>>,
}

impl Sighting {
    /// Its key.
    pub fn key(&self) -> PublicKey {
        self.link.card().key
    }
}

impl Mesh {
    /// The witnesses that answer, of this cluster or of none yet, in the order of their keys.
    pub async fn survey(self: &Arc<Self>, genesis: Option<&Genesis>) -> Vec<Sighting> {
        let ask = |address: Origin| async move {
            let link = self.link(&address).await.ok().filter(|link| link.card().role == Role::Witness)?;
            let start = Instant::now();
            let Standing { succession, successors } = link.ask(&ToWitness::Standing, SURVEY_TIME).await.ok()?;
            let line = if let Some(succession) = succession { Some(Line::new(genesis?, succession)?) } else { None };
            Some(Sighting { address, link, latency: start.elapsed(), line, successors })
        };
        let addresses = self.vault().directory().await.unwrap_or_default().witnesses;
        let answers = join_all(addresses.into_iter().map(|address| timeout(SURVEY_TIME, ask(address)))).await;
        let mut sightings: Vec<_> = answers.into_iter().flatten().flatten().collect();
        sightings.sort_by_key(Sighting::key);
        sightings.dedup_by_key(|it| it.key());
        sightings
    }
}

impl Line {
    /// The set that `succession` leads to, if it holds.
    pub fn new(genesis: &Genesis, succession: Succession) -> Option<Self> {
        succession.verify(genesis).map(|set| Self { id: set.id(), set, succession })
    }

    /// This, or a later one that a witness has shown.
    pub fn latest<'a>(&'a self, sightings: &'a [Sighting]) -> &'a Self {
        let shown = sightings.iter().filter_map(|it| it.line.as_ref());
        shown.fold(self, |best, line| if line.set.follows(&best.set) { line } else { best })
    }

    /// Its members among `sightings`.
    pub fn members<'a>(&self, sightings: &'a [Sighting]) -> impl Iterator<Item = &'a Sighting> {
        sightings.iter().filter(|it| self.set.keys.contains(&it.key()))
    }

    /// Whether most of its members have begun, and have not closed.
    pub fn can_vote(&self, sightings: &[Sighting]) -> bool {
        self.members(sightings).filter(|it| self.holds(it) && it.successors.is_none()).count() >= self.set.majority()
    }

    fn holds(&self, witness: &Sighting) -> bool {
        witness.line.as_ref().is_some_and(|line| line.id == self.id)
    }

    /// Its keys, with a spare in place of each member that is missing, as far as there are spares.
    pub fn repaired(&self, sightings: &[Sighting]) -> Vec<PublicKey> {
        let is_free = |it: &&Sighting| it.line.as_ref().is_none_or(|own| self.set.follows(&own.set));
        let mut spares = sightings.iter().filter(is_free).map(Sighting::key).filter(|key| !self.set.keys.contains(key));
        let is_seen = |key: &PublicKey| sightings.iter().any(|it| it.key() == *key);
        self.set.keys.iter().map(|key| if is_seen(key) { *key } else { spares.next().unwrap_or(*key) }).collect()
    }

    /// Finishes what a keeper has left half done, or else hands over to `proposal`. Gives the next set, if there is one.
    pub async fn mend(&self, genesis: &Genesis, seen: &[Sighting], proposal: Option<Vec<PublicKey>>) -> Option<Self> {
        let (opened, waiting): (Vec<_>, Vec<_>) = self.members(seen).partition(|it| self.holds(it));
        if !waiting.is_empty() {
            // An era's first set starts from nothing. A later one must not.
            let ledgers = match opened.first() {
                Some(member) => member.link.ask(&ToWitness::Copy { set: self.id }, TRANSFER_TIME).await.ok()?,
                None => (self.set.number == 0).then(Ledgers::new)?,
            };
            self.open(genesis, waiting, ledgers).await;
            return None;
        }
        let to = opened.iter().find_map(|it| it.successors.clone()).or(proposal)?;
        let close = ToWitness::Close { set: self.id, to };
        let closed = opened.iter().map(|it| it.link.ask::<(Signed<Closing>, Ledgers)>(&close, TRANSFER_TIME));
        let (mut succession, mut closings, mut ledgers) = (self.succession.clone(), Vec::new(), Ledgers::new());
        for (closing, known) in join_all(closed).await.into_iter().flatten() {
            closings.push(closing);
            Witness::inherit(&mut ledgers, &known);
        }
        succession.handovers.push(closings);
        let next = Self::new(genesis, succession)?;
        next.open(genesis, next.members(seen).collect(), ledgers).await.then_some(next)
    }

    /// Tells whether any has joined.
    async fn open(&self, genesis: &Genesis, members: Vec<&Sighting>, ledgers: Ledgers) -> bool {
        let open = ToWitness::Open { genesis: genesis.clone().into(), succession: self.succession.clone(), ledgers };
        join_all(members.iter().map(|it| it.link.ask::<()>(&open, TRANSFER_TIME))).await.iter().any(Result::is_ok)
    }
}
