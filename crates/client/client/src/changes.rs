//! What an owner does: sign changes to an app, and read what only they may see.

use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_wire::api::{AppDetails, AppInfo, Cause, ClusterStatus, LogPage};
use cloister_wire::change::{Action, Change};
use cloister_wire::manifest::check_secret_name;
use cloister_wire::{AppId, Format, Label, Signed, limits, unix_millis};
use futures::StreamExt;
use http::Method;

use crate::connection::parse;
use crate::project::Package;
use crate::{Connection, Error, Result, body};

/// A change is signed over the app's next counter, so of two at once, one has to be signed again.
const ATTEMPTS: usize = 16;
const CHUNK: usize = 256 * limits::KIB as usize;

/// Is told the bytes sent so far, and how many there are to send.
type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

impl Connection {
    /// The user's apps.
    pub async fn apps(&self) -> Result<Vec<AppInfo>> {
        self.get("apps").await
    }

    /// The cluster's nodes.
    pub async fn members(&self) -> Result<ClusterStatus> {
        self.get("status").await
    }

    /// What the user may learn of an app.
    pub async fn describe(&self, app: &Label) -> Result<AppInfo> {
        self.get(&format!("apps/{app}")).await
    }

    /// Lets a frozen app go on in the cluster's era, from whatever its host has kept.
    pub async fn new_era(&self, app: &Label) -> Result<AppInfo> {
        let era = self.describe(app).await?.awaits.ok_or_else(|| Error::failed(format!("`{app}` is not frozen")))?;
        self.edit(app, |details| existing(app, details).map(|_| Action::NewEra(era))).await
    }

    /// The lines of an app's log from a position on. With `wait`, an empty page comes only after a while.
    pub async fn logs(&self, app: &Label, from: u64, wait: bool) -> Result<LogPage> {
        self.get(&format!("apps/{app}/logs?from={from}{}", if wait { "&wait" } else { "" })).await
    }

    /// Deploys a package, and returns when it can be called. Plugins that the node has are not sent.
    pub async fn deploy(
        &self,
        package: &Package,
        progress: impl Fn(u64, u64) + Send + Sync + 'static,
    ) -> Result<AppInfo> {
        let action = |_: Option<&AppDetails>| Ok(Action::Deploy(package.manifest().clone()));
        let deployed = self.change(&package.manifest().name, action, Some(package), Arc::new(progress)).await;
        deployed.map_err(|error| package.name_the_file(error))
    }

    /// Returns an app to the version before its current one.
    pub async fn rollback(&self, app: &Label) -> Result<AppInfo> {
        self.edit(app, |details| {
            let earlier = existing(app, details)?.earlier.last();
            let version = earlier.ok_or_else(|| Error::failed(format!("`{app}` has no earlier version")))?;
            Ok(Action::Rollback(*version))
        })
        .await
    }

    /// Sets or replaces a secret. The app need not be deployed yet.
    pub async fn set_secret(&self, app: &Label, name: &str, value: &str) -> Result<AppInfo> {
        check_secret_name(name).map_err(Error::usage)?;
        self.edit(app, |_| Ok(Action::SetSecret { name: name.into(), value: value.into() })).await
    }

    /// Removes an app's code, secrets, state and logs. Its name stays the user's.
    pub async fn delete(&self, app: &Label) -> Result<AppInfo> {
        self.edit(app, |details| existing(app, details).map(|_| Action::Delete)).await
    }

    async fn edit(&self, app: &Label, action: impl Fn(Option<&AppDetails>) -> Result<Action>) -> Result<AppInfo> {
        self.change(app, action, None, Arc::new(|_, _| {})).await
    }

    async fn change(
        &self,
        app: &Label,
        action: impl Fn(Option<&AppDetails>) -> Result<Action>,
        package: Option<&Package>,
        progress: Progress,
    ) -> Result<AppInfo> {
        for _ in 0..ATTEMPTS {
            let details = self.own(app).await?;
            let contents = match package {
                Some(package) => package.contents(&self.lacking(package).await?),
                None => Vec::new(),
            };
            let change = Change {
                cluster: self.cluster.id,
                app: app.clone(),
                counter: details.as_ref().map_or(0, |details| details.counter) + 1,
                time_ms: unix_millis(),
                action: action(details.as_ref())?,
            };
            let upload = upload(Signed::new(&change, &self.key).encode(), contents, progress.clone());
            match self.post_change(app, upload).await {
                Err(Error { cause: Some(Cause::Conflict), .. }) => {}
                Err(error) => return Err(error),
                Ok(info) => {
                    self.home.pin(self.cluster.id, app, AppId::new(&self.user(), app))?;
                    return info
                        .inbox
                        .map_or(Ok(()), |it| self.home.keep_inbox(self.cluster.id, app, it))
                        .map(|()| info);
                }
            }
        }
        Err(Error::failed(format!("other changes to `{app}` came first, {ATTEMPTS} times in a row")))
    }

    /// The package's plugins that the node does not have, for this user or in public as the package says.
    pub async fn lacking(&self, package: &Package) -> Result<Vec<Digest>> {
        if package.manifest().shared.is_empty() {
            return Ok(Vec::new());
        }
        parse(&self.ask(Method::POST, "lacking", body::full(package.manifest().encode()), 2 * limits::MANIFEST).await?)
    }

    /// The user's app of that name, or `None` if the name is free.
    async fn own(&self, app: &Label) -> Result<Option<AppDetails>> {
        match self.describe(app).await {
            Err(Error { cause: Some(Cause::NotFound), .. }) => Ok(None),
            Ok(AppInfo { details: None, owner, .. }) => {
                Err(Error::failed(format!("`{app}` belongs to another owner, {owner}")))
            }
            other => other.map(|info| info.details),
        }
    }
}

fn existing<'a>(app: &Label, details: Option<&'a AppDetails>) -> Result<&'a AppDetails> {
    details.filter(|details| !details.deleted).ok_or_else(|| Error::failed(format!("there is no app `{app}`")))
}

/// The change's length in four bytes, the change, and then the artifacts that it names.
fn upload(change: Vec<u8>, contents: Vec<Bytes>, progress: Progress) -> body::Body {
    let head = Bytes::from([&(change.len() as u32).to_be_bytes(), &change[..]].concat());
    let (mut sent, total) = (0, contents.iter().map(|part| part.len() as u64).sum());
    let chunks = contents.into_iter().flat_map(|whole| {
        (0..whole.len()).step_by(CHUNK).map(move |start| whole.slice(start..whole.len().min(start + CHUNK)))
    });
    let counted = futures::stream::iter(chunks).inspect(move |chunk| {
        sent += chunk.len() as u64;
        progress(sent, total);
    });
    body::streamed(futures::stream::iter([head]).chain(counted).map(Ok))
}
