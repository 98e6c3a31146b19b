//! An app's audit log, and the replay by which anyone can check that it kept its rules.

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey, WriterId};
use serde::{Deserialize, Serialize};

use crate::attestation::{Statement, Subject, Vouched};
use crate::change::{Action, Approval, Petition};
use crate::roster::{ClusterId, Measurement, Platform};
use crate::rules::{Right, Rules};
use crate::{AppId, Format, Label, Signed};

/// Something that happened to an app. None holds a secret, a key of its state or a value.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// It was changed, with these signatures.
    Changed(Petition),
    /// It was recovered. Its recovery key has approved that change too.
    Recovered(Petition, Signed<Approval>),
    /// Its cluster made it a recovery key, or handed it to another cluster.
    Stated(Signed<Statement>),
    /// A worker was given the app's key.
    Released { node: WriterId, platform: Platform, measurement: Measurement },
    /// A key used its right on the log, or on the state: on that bucket, or else on all.
    Used { key: PublicKey, right: Right, bucket: Option<Label> },
    /// All its state and code have been sealed under this generation of its key, and the earlier ones are retired.
    Rotated(usize),
}

impl Event {
    /// Whether another cluster needs it, to learn who has the say over the app.
    pub fn is_lineage(&self) -> bool {
        use Action::*;
        let bears = |action| {
            matches!(action, SetBoard(_) | SetOwner(_) | Delegate { .. } | Share { .. } | AllowMove(_) | Delete)
        };
        match self {
            Self::Changed(petition) => petition.change.verify().is_ok_and(|change| bears(change.value.action)),
            event => matches!(event, Self::Stated(_) | Self::Recovered(..)),
        }
    }
}

/// One link of the log.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The SHA-256 of the entry before it, or else the app's id.
    pub previous: Digest,
    /// The host's clock, in milliseconds since 1970.
    pub time_ms: u64,
    /// What happened.
    pub event: Event,
}

impl Format for Entry {
    const NAME: &'static str = "audit entry";
}

/// Where a log ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    /// The app's name.
    pub app: Label,
    /// Its owner's first key.
    pub owner: PublicKey,
    /// How many entries there are.
    pub length: u64,
    /// The SHA-256 of the last.
    pub last: Digest,
    /// Where the cluster's list of the workers that have joined goes on, once the log has begun to follow it.
    pub joined: Option<u64>,
}

impl Format for Head {
    const NAME: &'static str = "audit head";
}

impl Head {
    /// That of a log with no entry.
    pub fn new(app: Label, owner: PublicKey) -> Self {
        Self { last: Digest(AppId::new(&owner, &app).0), app, owner, length: 0, joined: None }
    }
}

/// Some entries, and the head as a node states it. A file holds them all.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Log {
    /// The entries, encoded.
    pub entries: Vec<Bytes>,
    /// The head.
    pub head: Vouched<Head>,
}

impl Format for Log {
    const NAME: &'static str = "audit log";
}

/// The events of an app for which [`Event::is_lineage`] holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lineage(pub Vec<Event>);

impl Format for Lineage {
    const NAME: &'static str = "lineage";
}

/// Follows an app's events from its owner's first key, and believes nothing but their signatures.
pub struct Replay {
    app: Label,
    id: AppId,
    /// Its rules so far.
    pub rules: Rules,
    /// The cluster that it lives on.
    pub home: Option<ClusterId>,
    /// The signer of its recovery key.
    pub recovery: Option<PublicKey>,
}

impl Replay {
    /// Before its first event.
    pub fn new(app: Label, owner: PublicKey) -> Self {
        Self { id: AppId::new(&owner, &app), app, rules: Rules::new(owner), home: None, recovery: None }
    }

    /// Gives what a statement says, if it is that of the app's cluster.
    pub fn hear(&self, statement: &Signed<Statement>) -> Result<Subject, String> {
        let (cluster, subject) = statement.verify_own().ok_or("a statement is not signed by its cluster")?;
        if Some(cluster) == self.home { Ok(subject) } else { Err(format!("the app never lived on cluster {cluster}")) }
    }

    /// Checks that the app may move to that cluster.
    pub fn check_move(&self, app: AppId, to: ClusterId) -> Result<(), String> {
        let is_allowed = self.rules.moves.as_ref().is_some_and(|moves| moves.to.is_none_or(|only| only == to));
        if is_allowed && app == self.id { Ok(()) } else { Err(format!("nobody approved a move to cluster {to}")) }
    }

    /// Checks the next event, and applies it.
    pub fn take(&mut self, event: &Event) -> Result<(), String> {
        match event {
            Event::Changed(petition) | Event::Recovered(petition, _) => {
                let (change, author, signers) = petition.verify().map_err(|cause| cause.to_string())?;
                // Else the right `recovery` alone could name any home, and have that send any app.
                let is_recovery = matches!(event, Event::Recovered(_, proof) if proof.verify().is_ok_and(|it| {
                    Some(it.signer) == self.recovery && it.value.0 == petition.change.digest()
                }));
                if is_recovery != matches!(change.action, Action::Recover { .. }) {
                    return Err("a recovery was not made with the app's shares".into());
                } else if change.app != self.app || !is_recovery && self.home.is_some_and(|home| home != change.cluster)
                {
                    return Err("a change was signed for another app or cluster".into());
                }
                self.rules.check(&change, author, &signers).map_err(|problem| problem.detail)?;
                self.rules.apply(&change);
                self.recovery.take_if(|_| matches!(change.action, Action::Share { .. } | Action::Delete));
                self.home = Some(change.cluster);
            }
            Event::Stated(statement) => match self.hear(statement)? {
                Subject::Shares { app, key } if app == self.id => self.recovery = Some(key),
                Subject::Departure { app, to, .. } => {
                    self.check_move(app, to)?;
                    self.rules.note_move();
                    self.home = Some(to);
                }
                _ => return Err("a statement is about something else".into()),
            },
            _ => {}
        }
        Ok(())
    }
}

#[test]
fn only_the_recovery_key_gives_an_app_a_new_home() {
    use cloister_crypto::{SecretKey, SigningKey};
    let [owner, shares] = [(); 2].map(|()| SigningKey::from_seed(&SecretKey::generate()));
    let (app, action): (Label, _) = ("app".parse().unwrap(), Action::Recover { owner: owner.public(), shares: vec![] });
    let mut replay = Replay { recovery: Some(shares.public()), ..Replay::new(app.clone(), owner.public()) };
    let change =
        crate::change::Change { cluster: ClusterId([7; 32]), app, counter: 1, time_ms: 0, action, motion: None };
    let petition = Petition { change: Signed::new(&change, &owner), approvals: Vec::new() };
    let by = |key, digest| Event::Recovered(petition.clone(), Signed::new(&Approval(digest), key));
    let digest = petition.change.digest();
    for forged in [Event::Changed(petition.clone()), by(&owner, digest), by(&shares, Digest([0; 32]))] {
        assert!(replay.take(&forged).is_err() && replay.home.is_none());
    }
    replay.take(&by(&shares, digest)).unwrap();
    assert_eq!(replay.home, Some(change.cluster));
}
