//! What witnesses remember, and the chain of hand-overs that says who they are.

use std::collections::{BTreeMap, BTreeSet};

use cloister_crypto::{Digest, Name, PublicKey};
use serde::{Deserialize, Serialize};

use crate::roster::{ClusterId, Genesis};
use crate::{Format, Signed};

/// A line of witnesses that goes back to the roster, or to a new start after most of them were lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Era {
    /// From 0.
    pub number: u32,
    /// The hash of its [`Restart`]. A host can begin two eras of one number.
    pub restart: Option<Digest>,
}

impl Era {
    /// Whether it is the roster's.
    pub fn is_first(&self) -> bool {
        *self == Self::default()
    }
}

/// The last block of a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Head {
    /// The era in which it was written.
    pub era: u32,
    /// The length of the log with it.
    pub next: u64,
    /// Its hash, unless the log is empty, or earlier witnesses disagreed on it.
    pub hash: Option<Digest>,
}

impl Head {
    /// That of a log which takes no more blocks.
    pub const RETIRED: Self = Self { era: u32::MAX, next: u64::MAX, hash: None };

    /// Greater for a later block.
    pub fn rank(&self) -> (u32, u64) {
        (self.era, self.next)
    }
}

/// Asks a witness to move a log on to this head, and to say where that log then is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Vote {
    /// The store.
    pub store: Name,
    /// The number of its log: 0 for the strong one.
    pub log: u64,
    /// A block whose predecessor a majority has taken.
    pub head: Head,
}

/// Lets a witness forget a store's closed logs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retirement {
    /// The store.
    pub store: Name,
    /// How many logs it has had, beside the strong one.
    pub counted: u64,
    /// Those among them that are not retired.
    pub live: Vec<u64>,
}

/// What a witness knows of one store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ledger {
    /// By the log's number.
    pub heads: BTreeMap<u64, Head>,
    /// Up to this number, a log that has no head is retired.
    pub counted: u64,
}

/// All that a witness knows.
pub type Ledgers = BTreeMap<Name, Ledger>;

/// The witnesses of a cluster, between two hand-overs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Set {
    /// The cluster.
    pub cluster: ClusterId,
    /// Their era.
    pub era: Era,
    /// The hand-overs so far in that era.
    pub number: u32,
    /// Their keys, each of which is only in one witness's memory.
    pub keys: Vec<PublicKey>,
}

impl Format for Set {
    const NAME: &'static str = "witness set";
}

impl Set {
    /// How many of them have to agree.
    pub fn majority(&self) -> usize {
        self.keys.len() / 2 + 1
    }

    /// What requests call it.
    pub fn id(&self) -> Digest {
        Digest::of(&self.encode())
    }

    /// Whether it has taken the place of `other`.
    pub fn follows(&self, other: &Self) -> bool {
        self.era.number > other.era.number || self.era == other.era && self.number > other.number
    }
}

/// A witness's word that it votes no more in one set, and hands over to one other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Closing {
    /// The id of the set that it leaves.
    pub from: Digest,
    /// The keys of the next.
    pub to: Vec<PublicKey>,
}

impl Format for Closing {
    const NAME: &'static str = "closing";
}

/// A keeper's word that these witnesses start from nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Restart {
    /// The number of their era.
    pub era: u32,
    /// Their keys.
    pub keys: Vec<PublicKey>,
}

impl Format for Restart {
    const NAME: &'static str = "restart";
}

/// The way from a cluster's roster to one set of its witnesses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Succession {
    /// Where it starts, if not at the roster.
    pub restart: Option<Signed<Restart>>,
    /// For each hand-over, the word of a majority.
    pub handovers: Vec<Vec<Signed<Closing>>>,
}

impl Succession {
    /// The set that it leads to, if every link holds.
    pub fn verify(&self, genesis: &Genesis) -> Option<Set> {
        let (era, keys) = match &self.restart {
            None => (Era::default(), genesis.roster.witnesses.clone()),
            Some(signed) => {
                let Restart { era, keys } = signed.verify().ok().filter(|it| it.signer == genesis.key)?.value;
                (Era { number: Some(era).filter(|era| *era > 0)?, restart: Some(signed.digest()) }, keys)
            }
        };
        self.handovers.iter().try_fold(Set { cluster: genesis.id(), era, number: 0, keys }, |set, closings| {
            let wanted = Closing { from: set.id(), ..closings.first()?.verify().ok()?.value };
            let agreeing = closings.iter().filter_map(|it| it.verify().ok()).filter(|it| it.value == wanted);
            let signers: BTreeSet<_> = agreeing.map(|it| it.signer).filter(|key| set.keys.contains(key)).collect();
            (signers.len() >= set.majority()).then(|| Set { number: set.number + 1, keys: wanted.to, ..set })
        })
    }
}

#[cfg(test)]
mod tests {
    use cloister_crypto::{SecretKey, SigningKey};

    use super::*;
    use crate::roster::Roster;

    #[test]
    fn only_a_majority_hands_over_and_only_the_cluster_restarts() {
        let [cluster, a, b, c, fresh] = [(); 5].map(|()| SigningKey::from_seed(&SecretKey::generate()));
        let roster = Roster { witnesses: [&a, &b, &c].map(SigningKey::public).into(), ..Roster::sim(None) };
        let (genesis, to) = (Genesis { key: cluster.public(), roster }, vec![fresh.public()]);
        let first = Succession::default().verify(&genesis).unwrap();
        let closing = |key, to: &[PublicKey]| Signed::new(&Closing { from: first.id(), to: to.into() }, key);
        let after = |handovers| Succession { restart: None, handovers }.verify(&genesis);

        let handover = vec![closing(&a, &to), closing(&c, &to)];
        assert_eq!(after(vec![handover.clone()]), Some(Set { number: 1, keys: to.clone(), ..first.clone() }));
        assert_eq!(after(vec![handover.clone(), handover]), None, "replayed");
        for other in [closing(&a, &to), closing(&fresh, &to), closing(&b, &[a.public()])] {
            assert_eq!(after(vec![vec![closing(&a, &to), other]]), None);
        }
        let restart = |key| Some(Signed::new(&Restart { era: 1, keys: to.clone() }, key));
        let restarted = |key| Succession { restart: restart(key), handovers: Vec::new() }.verify(&genesis);
        assert!(restarted(&cluster).unwrap().follows(&first) && restarted(&fresh).is_none());
    }
}
