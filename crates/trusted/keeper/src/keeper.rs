//! Who may change what, and making a change durable.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Name, PublicKey, SecretKey};
use cloister_state::{Session, Store, StoreError, Vault};
use cloister_tee::Tee;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::change::{Action, Change};
use cloister_wire::host::{Halt, Launch, Owners};
use cloister_wire::manifest::{Consistency, Version, check_secret_name};
use cloister_wire::state::{Found, Position, Read};
use cloister_wire::{AppId, Format, Label, Verified, limits};
use parking_lot::RwLock;

use crate::app::{App, app_key, queue_name};
use crate::cluster::Cluster;

/// Holds a cluster's apps.
pub struct Keeper {
    cluster: Cluster,
    owners: Owners,
    records: Store,
    /// Held for a change. It has the term of the records at which all apps were last decoded.
    decoded: tokio::sync::Mutex<u64>,
    /// The records, decoded. Calls read this, and never wait for a write.
    apps: RwLock<HashMap<Label, Arc<App>>>,
    /// The app of each queue.
    queues: RwLock<HashMap<Name, Label>>,
}

/// A change that the app's owner signed, for this cluster and this moment in the app's history.
/// Only [`Keeper::authorise`] makes one.
#[non_exhaustive]
pub struct Authorised {
    /// The change.
    pub change: Change,
    /// The app's id.
    pub app: AppId,
    /// The app's key: a new one, if the app has none.
    pub key: SecretKey,
    /// Its owner.
    pub signer: PublicKey,
}

impl Keeper {
    /// Opens the cluster that the host stores, or creates one, and checks all its records.
    pub async fn open(tee: Arc<dyn Tee>, vault: Vault, launch: &Launch) -> Result<Self, Halt> {
        let (cluster, records) = Cluster::open(tee, vault, launch).await?;
        let (owners, decoded) = (launch.owners.clone(), records.term().into());
        let keeper = Self { cluster, owners, records, decoded, apps: RwLock::default(), queues: RwLock::default() };
        keeper.decode("").await?;
        Ok(keeper)
    }

    /// The cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The app with this name, deleted or not.
    pub fn app(&self, name: &str) -> Option<Arc<App>> {
        self.apps.read().get(name).cloned()
    }

    /// The app whose queue the host knows by this name.
    pub fn app_of_queue(&self, queue: Name) -> Option<Arc<App>> {
        let name = self.queues.read().get(&queue)?.clone();
        self.app(name.as_str())
    }

    /// All apps, in no order.
    pub fn apps(&self) -> Vec<Arc<App>> {
        self.apps.read().values().cloned().collect()
    }

    /// The apps of `owner` that are not deleted, by name.
    pub fn apps_of(&self, owner: PublicKey) -> Vec<Arc<App>> {
        let live = |app: &&Arc<App>| app.record.owner == owner && app.record.key.is_some();
        let mut apps: Vec<_> = self.apps.read().values().filter(live).cloned().collect();
        apps.sort_by(|a, b| a.name.cmp(&b.name));
        apps
    }

    /// Checks that `owner` may have apps here at all.
    pub fn admit(&self, owner: PublicKey) -> Result<(), Problem> {
        match (self.cluster.roster().owner, &self.owners) {
            (Some(only), _) if only != owner => Err(Cause::Forbidden
                .because(format!("this cluster was made for one owner, {only}, and your key is {owner}"))),
            (None, Owners::Only(admitted)) if !admitted.contains(&owner) => Err(Cause::Forbidden.because(format!(
                "the operator has not admitted your key; they can, with `cloister up --admit {owner}`"
            ))),
            _ => Ok(()),
        }
    }

    /// Checks a signed change against the app as it is now.
    pub fn authorise(&self, signed: Verified<Change>) -> Result<Authorised, Problem> {
        let Verified { signer, value: change, .. } = signed;
        let app = self.check(&change, signer)?;
        let key = app.record.key.clone().unwrap_or_else(SecretKey::generate);
        Ok(Authorised { change, app: app.id, key, signer })
    }

    /// Makes a change durable, and then visible. After an error it may still take effect.
    ///
    /// The versions `in_use` are kept, though the change may drop them.
    pub async fn commit(&self, authorised: &Authorised, in_use: &[Version]) -> Result<Arc<App>, Problem> {
        let Authorised { change, key, signer, .. } = authorised;
        let mut decoded = self.decoded.lock().await;
        self.catch_up(&mut decoded).await?;
        let (app, session) = (self.check(change, *signer)?, Session::new(self.records.clone()));
        let old = (app.record.counter > 0).then(|| (app_key(&app.name), app.record.encode().into()));
        let unchanged = (Read::Key(app_key(&app.name)), Found { entries: Vec::from_iter(old), next: None });
        let is_made = session.commit(Consistency::Strong, vec![unchanged], app.writes(change, key, in_use)).await?;
        session.settle().await?;
        // If decoding fails, the next change decodes everything.
        let term = std::mem::replace(&mut *decoded, u64::MAX);
        self.decode(&format!("{}/", app.name)).await?;
        *decoded = term;
        let overtaken = || Cause::Conflict.because(format!("app `{}` has had another change", app.name));
        self.app(change.app.as_str()).filter(|_| is_made).ok_or_else(overtaken)
    }

    /// Learns whether a change whose write failed took effect after all.
    pub async fn settle(&self) -> Result<(), Problem> {
        Ok(self.catch_up(&mut *self.decoded.lock().await).await?)
    }

    /// Whether those blocks are part of the records' history.
    pub async fn reaches(&self, positions: &[Position]) -> Result<bool, Problem> {
        Ok(self.records.reaches(positions).await?)
    }

    /// Frees what the records hold in memory, if that is worth a checkpoint.
    pub async fn tidy(&self) -> Result<(), StoreError> {
        self.records.tidy().await
    }

    async fn catch_up(&self, decoded: &mut u64) -> Result<(), StoreError> {
        self.records.refresh().await?;
        let term = self.records.term();
        if term != *decoded {
            self.decode("").await?;
        }
        *decoded = term;
        Ok(())
    }

    /// Decodes the apps whose records start with `prefix`.
    async fn decode(&self, prefix: &str) -> Result<(), StoreError> {
        let (session, prefix) = (Session::new(self.records.clone()), Bytes::from(prefix.to_owned()));
        let (mut records, mut next) = (BTreeMap::new(), Some(Bytes::new()));
        while let Some(from) = next {
            let page = Read::Range { prefix: prefix.clone(), from, limit: limits::SCAN, values: true };
            let found = session.read(Consistency::Strong, &page).await?;
            records.extend(found.entries);
            next = found.next;
        }
        for name in records.keys().filter_map(|key| App::name_in(key)).collect::<BTreeSet<_>>() {
            let app = App::load(name.clone(), &records, self.records.positions());
            let app = app.map_err(|cause| StoreError::Refused(Cause::Unavailable.because(cause)))?;
            if self.app(name.as_str()).is_none_or(|old| old.record.counter != app.record.counter) {
                let queue = app.record.key.as_ref().map(queue_name);
                let old = self.apps.write().insert(name.clone(), Arc::new(app));
                let mut queues = self.queues.write();
                old.and_then(|old| queues.remove(&queue_name(old.record.key.as_ref()?)));
                queues.extend(queue.map(|queue| (queue, name)));
            }
        }
        Ok(())
    }

    /// Returns the app that `change` applies to.
    fn check(&self, change: &Change, signer: PublicKey) -> Result<Arc<App>, Problem> {
        let name = &change.app;
        if change.cluster != self.cluster.id() {
            return Err(Cause::Forbidden.because("the change was signed for another cluster"));
        }
        self.admit(signer)?;
        let app = self.app(name.as_str()).unwrap_or_else(|| Arc::new(App::unborn(name.clone(), signer)));
        if app.record.owner != signer {
            return Err(
                Cause::Forbidden.because(format!("the name `{name}` belongs to another owner, {}", app.record.owner))
            );
        }
        if change.counter != app.record.counter + 1 {
            return Err(
                Cause::Conflict.because(format!("app `{name}` has had another change since this one was signed"))
            );
        }
        if app.record.counter == 0 && self.apps.read().len() >= limits::APPS {
            return Err(Cause::OverLimit.because(format!("this cluster is at its limit of {} apps", limits::APPS)));
        }
        if app.record.key.is_none() && matches!(change.action, Action::Rollback(_) | Action::Delete) {
            return Err(no_such_app(name));
        }
        check_action(&app, &change.action).map_err(|cause| Cause::Invalid.because(cause))?;
        Ok(app)
    }
}

fn no_such_app(name: &Label) -> Problem {
    Cause::NotFound.because(format!("there is no app `{name}`"))
}

fn check_action(app: &App, action: &Action) -> Result<(), String> {
    match action {
        Action::Deploy(manifest) if manifest.name != app.name => Err("the manifest is another app's".into()),
        Action::Deploy(manifest) => manifest.check(),
        Action::Rollback(to) if app.record.versions.iter().rev().nth(1) != Some(to) => {
            Err(format!("{to} is not the version before the current one"))
        }
        Action::SetSecret { value, .. } if value.len() as u64 > limits::SECRET => {
            Err(format!("the secret is over the limit of {}", limits::size(limits::SECRET)))
        }
        Action::SetSecret { name, .. } if !app.secrets.contains_key(name) && app.secrets.len() >= limits::SECRETS => {
            Err(format!("the app is at its limit of {} secrets", limits::SECRETS))
        }
        Action::SetSecret { name, .. } => check_secret_name(name),
        Action::Rollback(_) | Action::Delete => Ok(()),
    }
}
