//! One app as the keeper's records describe it, and the records that each change writes.
//!
//! An app has the records `NAME/app`, `NAME/version/HASH` and `NAME/secret/SECRET`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Name, OpeningKey, PublicKey, SecretKey};
use cloister_wire::api::{AppDetails, AppInfo};
use cloister_wire::change::{Action, Change};
use cloister_wire::manifest::{Manifest, Version};
use cloister_wire::queue::Inbox;
use cloister_wire::state::{Position, Writes};
use cloister_wire::stored::AppRecord;
use cloister_wire::witness::Era;
use cloister_wire::{AppId, Format, Label, Malformed, limits};

/// An app between two changes.
pub struct App {
    /// Its name.
    pub name: Label,
    /// Its id.
    pub id: AppId,
    /// Its owner, key and counters.
    pub record: AppRecord,
    /// The manifests of the versions that it keeps, the current one last.
    pub manifests: Vec<Manifest>,
    /// The manifests of its lingering versions.
    pub lingering: Vec<Manifest>,
    /// Its secrets.
    pub secrets: BTreeMap<String, Arc<str>>,
    /// A place in the keeper's records that is not before its last change.
    pub positions: Vec<Position>,
}

impl App {
    /// What an app is before its first change.
    pub(crate) fn unborn(name: Label, owner: PublicKey) -> Self {
        let record = AppRecord {
            owner,
            counter: 0,
            time_ms: 0,
            key: None,
            born: 0,
            versions: Vec::new(),
            lingering: Vec::new(),
            era: Era::default(),
        };
        let (manifests, lingering, secrets, positions) = Default::default();
        Self { id: AppId::new(&owner, &name), name, record, manifests, lingering, secrets, positions }
    }

    /// The app that a record's key belongs to.
    pub(crate) fn name_in(key: &[u8]) -> Option<Label> {
        str::from_utf8(key).ok()?.split_once('/')?.0.parse().ok()
    }

    pub(crate) fn load(
        name: Label,
        records: &BTreeMap<Bytes, Bytes>,
        positions: Vec<Position>,
    ) -> Result<Self, Malformed> {
        let get = |key: Bytes| records.get(&key).map_or(&[][..], |value| value);
        let record = AppRecord::decode(get(app_key(&name)))?;
        let decode = |versions: &[Version]| -> Result<_, _> {
            versions.iter().map(|version| Manifest::decode(get(version_key(&name, version)))).collect()
        };
        let (manifests, lingering) = (decode(&record.versions)?, decode(&record.lingering)?);
        let prefix = secret_key(&name, "");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let secrets = records.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        let secrets = secrets.map(|(key, value)| (text(&key[prefix.len()..]), text(value).into())).collect();
        Ok(Self { id: AppId::new(&record.owner, &name), name, record, manifests, lingering, secrets, positions })
    }

    /// The current version and its manifest, if one is deployed.
    pub fn current(&self) -> Option<(Version, &Manifest)> {
        self.record.versions.last().copied().zip(self.manifests.last())
    }

    /// All versions whose code has to be kept.
    pub fn kept(&self) -> impl Iterator<Item = (Version, &Manifest)> {
        let versions = self.record.versions.iter().chain(&self.record.lingering).copied();
        versions.zip(self.manifests.iter().chain(&self.lingering))
    }

    /// Whether `action` makes it drop a version, or could let one go that lingers.
    pub fn may_drop_a_version(&self, action: &Action) -> bool {
        match action {
            Action::Deploy(_) if self.record.versions.len() >= limits::VERSIONS_KEPT => true,
            Action::Deploy(_) | Action::SetSecret { .. } | Action::NewEra(_) => !self.lingering.is_empty(),
            Action::Rollback(_) => true,
            Action::Delete => false,
        }
    }

    /// The cluster's era, if the app is frozen until its owner signs that.
    pub fn awaits(&self, era: Era) -> Option<Era> {
        (self.record.key.is_some() && self.record.era != era).then_some(era)
    }

    /// What `viewer` may learn of the app, in a cluster of that era.
    pub fn describe(&self, viewer: Option<PublicKey>, era: Era) -> AppInfo {
        let details = (viewer == Some(self.record.owner)).then(|| {
            let current = self.manifests.last();
            let mut earlier = self.record.versions.clone();
            AppDetails {
                counter: self.record.counter,
                deleted: self.record.key.is_none(),
                version: earlier.pop(),
                earlier,
                access: current.map(|manifest| manifest.access).unwrap_or_default(),
                functions: current.iter().flat_map(|manifest| manifest.functions.keys().cloned()).collect(),
                workflows: current.iter().flat_map(|manifest| manifest.workflows.keys().cloned()).collect(),
                secrets: self.secrets.keys().cloned().collect(),
            }
        });
        let inbox =
            self.record.key.as_ref().map(|key| Inbox { queue: queue_name(key), key: inbox_key(key).recipient() });
        let (awaits, era) = (self.awaits(era), self.record.era.number);
        AppInfo { name: self.name.clone(), id: self.id, owner: self.record.owner, inbox, era, awaits, details }
    }

    /// The writes that carry out `change`, with `key` as the app's key. Versions `in_use` linger if it drops them.
    pub(crate) fn writes(&self, change: &Change, (key, era): (&SecretKey, Era), in_use: &[Version]) -> Writes {
        let (name, old) = (&self.name, &self.record);
        let mut new =
            AppRecord { counter: change.counter, time_ms: change.time_ms, key: Some(key.clone()), era, ..old.clone() };
        if old.key.is_none() {
            new.born = change.counter;
        }
        let mut writes = Vec::new();
        match &change.action {
            Action::Deploy(manifest) => {
                let version = manifest.version();
                // Deploying what already runs must not push out the version to roll back to.
                if new.versions.last() != Some(&version) {
                    new.versions.push(version);
                    new.versions.drain(..new.versions.len().saturating_sub(limits::VERSIONS_KEPT));
                    writes.push((version_key(name, &version), Some(manifest.encode().into())));
                }
            }
            Action::Rollback(_) => drop(new.versions.pop()),
            Action::SetSecret { name: secret, value } => {
                writes.push((secret_key(name, secret), Some(value.clone().into())))
            }
            Action::NewEra(_) => {}
            Action::Delete => {
                (new.key, new.versions) = (None, Vec::new());
                writes.extend(self.secrets.keys().map(|secret| (secret_key(name, secret), None)));
            }
        }
        let dropped: BTreeSet<_> = self.kept().map(|(it, _)| it).filter(|it| !new.versions.contains(it)).collect();
        let gone: Vec<_>;
        (new.lingering, gone) = dropped.into_iter().partition(|version| in_use.contains(version));
        writes.extend(gone.iter().map(|version| (version_key(name, version), None)));
        writes.push((app_key(name), Some(new.encode().into())));
        writes
    }
}

/// What the host calls the queue of the app with this key.
pub(crate) fn queue_name(key: &SecretKey) -> Name {
    key.name("cloister queue", &[])
}

/// What opens the requests that callers seal to the app with this key.
pub fn inbox_key(key: &SecretKey) -> OpeningKey {
    OpeningKey::new(key.derive("cloister inbox", &[]))
}

pub(crate) fn app_key(app: &Label) -> Bytes {
    format!("{app}/app").into()
}

fn version_key(app: &Label, version: &Version) -> Bytes {
    format!("{app}/version/{version}").into()
}

fn secret_key(app: &Label, secret: &str) -> Bytes {
    format!("{app}/secret/{secret}").into()
}
