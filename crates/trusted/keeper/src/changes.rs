//! Who may change what, and making a change durable.

use std::sync::Arc;

use cloister_crypto::{PublicKey, SecretKey};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::change::{Action, Change};
use cloister_wire::host::Owners;
use cloister_wire::manifest::{Version, check_secret_name};
use cloister_wire::peer::ToKeeper;
use cloister_wire::state::{Found, Position, Read};
use cloister_wire::{AppId, Format, Label, Signed, Verified, limits};

use crate::Keeper;
use crate::app::{App, app_key};
use crate::voice::Voice;

/// A change that the app's owner signed, for this cluster and this moment in the app's history.
/// Only [`Keeper::authorise`] makes one.
pub struct Authorised {
    /// The change.
    pub change: Change,
    /// The app's id.
    pub app: AppId,
    /// The app's key: a new one, if the app has none.
    pub key: SecretKey,
    /// Its owner.
    pub signer: PublicKey,
    signed: Signed<Change>,
}

impl Keeper {
    /// Checks that `owner` may have apps here at all.
    pub fn admit(&self, owner: PublicKey) -> Result<(), Problem> {
        match (self.cluster().roster().owner, &self.owners) {
            (Some(only), _) if only != owner => Err(Cause::Forbidden
                .because(format!("this cluster was made for one owner, {only}, and your key is {owner}"))),
            (None, Owners::Only(admitted)) if !admitted.contains(&owner) => Err(Cause::Forbidden.because(format!(
                "the operator has not admitted your key; they can, with `cloister up --admit {owner}`"
            ))),
            _ => Ok(()),
        }
    }

    /// Checks a signed change against the app as it is now. `key` is the app's, if it has none yet.
    pub fn authorise(&self, signed: Signed<Change>, key: SecretKey) -> Result<Authorised, Problem> {
        let Verified { signer, value: change, .. } =
            signed.verify().map_err(|cause| Cause::Forbidden.because(cause))?;
        let app = self.check(&change, signer)?;
        Ok(Authorised { change, app: app.id, key: app.record.key.clone().unwrap_or(key), signer, signed })
    }

    /// Makes a change durable, and then visible on every worker. After an error it may still take effect.
    ///
    /// The versions `in_use` are kept, though the change may drop them.
    pub async fn commit(&self, authorised: &Authorised, in_use: &[Version]) -> Result<Arc<App>, Problem> {
        let Authorised { change, key, signer, signed, .. } = authorised;
        let overtaken = || Cause::Conflict.because(format!("app `{}` has had another change", change.app));
        if let Voice::Lent(keepers) = &self.cluster().voice {
            let commit = ToKeeper::Commit { change: signed.clone(), key: key.clone(), in_use: in_use.into() };
            let time = limits::HOST_TIME + cloister_state::lease::GRANTER_TERMS * limits::LONGEST_LEASE;
            let number = {
                let (sent, _) = &mut *self.commits.lock();
                (*sent += 1, *sent).1
            };
            let committed = keepers.ask_patiently::<Vec<Position>>(&commit, time).await;
            match (&committed, &mut *self.commits.lock()) {
                (Ok(_), (_, doubt)) => drop(doubt.take_if(|then| *then < number)),
                (Err(problem), (sent, doubt)) if problem.status >= 500 => *doubt = Some(*sent),
                _ => {}
            }
            self.reach(&committed?).await?;
        } else {
            let edit = self.edit(|| {
                let app = self.check(change, *signer)?;
                let old = (app.record.counter > 0).then(|| (app_key(&app.name), app.record.encode().into()));
                let unchanged = (Read::Key(app_key(&app.name)), Found { entries: Vec::from_iter(old), next: None });
                Ok((vec![unchanged], app.writes(change, (key, self.era()), in_use)))
            });
            edit.await?.then_some(()).ok_or_else(overtaken)?;
        }
        self.app(change.app.as_str()).ok_or_else(overtaken)
    }

    /// Whether a change may yet take effect: a keeper that died may have left its block for the next to find.
    pub fn is_in_doubt(&self) -> bool {
        self.commits.lock().1.is_some()
    }

    /// Checks that an app is not waiting for its owner to sign this era.
    pub fn check_thawed(&self, app: &App) -> Result<(), Problem> {
        let Some(era) = app.awaits(self.era()) else { return Ok(()) };
        Err(Cause::Frozen.because(format!(
            "app `{0}` is frozen: the cluster has lost its witnesses, so its host may have rolled the app back; \
             its owner can go on in era {1} with `cloister new-era {0}`",
            app.name, era.number
        )))
    }

    /// Returns the app that `change` applies to.
    fn check(&self, change: &Change, signer: PublicKey) -> Result<Arc<App>, Problem> {
        let name = &change.app;
        if change.cluster != self.cluster().id() {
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
        if app.record.counter == 0 && self.app_count() >= limits::APPS {
            return Err(Cause::OverLimit.because(format!("this cluster is at its limit of {} apps", limits::APPS)));
        }
        if app.record.key.is_none() && !matches!(change.action, Action::Deploy(_) | Action::SetSecret { .. }) {
            return Err(no_such_app(name));
        }
        match &change.action {
            Action::NewEra(era) if app.awaits(self.era()) != Some(*era) => {
                return Err(Cause::Invalid.because(format!("app `{name}` is not waiting for that era")));
            }
            Action::Deploy(manifest) if manifest.witnessed && self.cluster().roster().witnesses.is_empty() => {
                return Err(Cause::Invalid.because("the app is `witnessed`, and this cluster has no witnesses"));
            }
            Action::NewEra(_) | Action::Delete => {}
            _ => self.check_thawed(&app)?,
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
        Action::Rollback(_) | Action::Delete | Action::NewEra(_) => Ok(()),
    }
}
