//! Who may change what, and making a change durable.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cloister_crypto::{PublicKey, SecretKey};
use cloister_state::{Records, Vault};
use cloister_tee::Tee;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::change::{Action, Change};
use cloister_wire::host::{Halt, Launch, Owners};
use cloister_wire::manifest::check_secret_name;
use cloister_wire::{AppId, Label, Malformed, Verified, limits};
use parking_lot::RwLock;

use crate::app::App;
use crate::cluster::Cluster;

/// Holds a cluster's apps.
pub struct Keeper {
    cluster: Cluster,
    owners: Owners,
    records: tokio::sync::Mutex<Records>,
    /// The records, decoded. Calls read this, and never wait for a write.
    apps: RwLock<HashMap<Label, Arc<App>>>,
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
        let keeper = Self { cluster, owners: launch.owners.clone(), records: records.into(), apps: RwLock::default() };
        let decoded = keeper.publish(&mut *keeper.records.lock().await);
        decoded.map_err(|cause| Halt::Misconfigured(cause.to_string()))?;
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
    pub async fn commit(&self, authorised: &Authorised) -> Result<Arc<App>, Problem> {
        let Authorised { change, key, signer, .. } = authorised;
        let mut records = self.records.lock().await;
        self.catch_up(&mut records).await?;
        let writes = self.check(change, *signer)?.writes(change, key);
        records.write(writes).await?;
        self.publish(&mut records).map_err(|cause| Cause::Unavailable.because(cause))?;
        self.app(change.app.as_str()).ok_or_else(|| no_such_app(&change.app))
    }

    /// Learns whether a change whose write failed took effect after all.
    pub async fn settle(&self) -> Result<(), Problem> {
        self.catch_up(&mut *self.records.lock().await).await
    }

    async fn catch_up(&self, records: &mut Records) -> Result<(), Problem> {
        records.catch_up().await?;
        self.publish(records).map_err(|cause| Cause::Unavailable.because(cause))
    }

    fn publish(&self, records: &mut Records) -> Result<(), Malformed> {
        let changed: BTreeSet<_> = records.take_changed().iter().filter_map(|key| App::name_in(key)).collect();
        for name in changed {
            let app = App::load(name.clone(), records)?;
            self.apps.write().insert(name, Arc::new(app));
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
