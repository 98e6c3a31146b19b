//! Carries out an owner's change. A deploy is checked and stored whole before it is committed, so
//! a failure at any point leaves the running version as it was.
//!
//! A change arrives as `length (4, big-endian) ‖ signed change`, followed for a deploy by each
//! artifact of its manifest.

use std::sync::Arc;

use cloister_crypto::PublicKey;
use cloister_keeper::App;
use cloister_runtime::Snapshot;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::change::{Action, Change};
use cloister_wire::manifest::{Artifact, Manifest};
use cloister_wire::{AppId, Format, Signed, limits};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use super::Worker;
use super::release::Entry;
use super::tenant::Tenant;

/// An upload has to bring this much within each [`limits::IDLE_TIME`].
const UPLOAD_STEP: usize = 256 << 10;

impl Worker {
    /// Reads a change from `upload`, and returns the app once the change is durable and serves.
    pub async fn change(
        self: &Arc<Self>,
        caller: PublicKey,
        upload: impl AsyncRead + Send + Unpin + 'static,
    ) -> Result<Arc<App>, Problem> {
        let work = self.admission.begin()?;
        self.keeper.admit(caller)?;
        let own =
            self.changes_by_owner.get_or(caller, || Semaphore::new(limits::CHANGES_PER_OWNER)).try_acquire_owned();
        let own = own.map_err(|_| {
            Cause::OverLimit.because(format!("you have {} changes under way", limits::CHANGES_PER_OWNER))
        })?;
        let any = self
            .changes
            .clone()
            .try_acquire_owned()
            .map_err(|_| Cause::Unavailable.because("the node has too many changes under way"))?;
        // In a task of its own, so that a caller who leaves cannot stop it halfway.
        let worker = self.clone();
        let change = tokio::spawn(async move {
            let _held = (work, own, any);
            worker.apply(upload).await
        });
        change.await.map_err(|_| Cause::Other.because("the node failed while making the change"))?
    }

    async fn apply(&self, mut upload: impl AsyncRead + Unpin) -> Result<Arc<App>, Problem> {
        let length = read(&mut upload, 4).await?.into_iter().fold(0, |length, byte| length << 8 | u64::from(byte));
        if length > limits::CHANGE {
            return Err(
                Cause::TooLarge.because(format!("the change is over the limit of {}", limits::size(limits::CHANGE)))
            );
        }
        let signed = Signed::<Change>::decode(&read(&mut upload, length).await?)
            .map_err(|cause| Cause::BadRequest.because(cause))?;
        let signed = signed.verify().map_err(|cause| Cause::Forbidden.because(cause))?;

        // One change of an app at a time, or one's sweep could take what another has just stored.
        let turn = self.changing.get_or(AppId::new(&signed.signer, &signed.value.app), Default::default);
        let _turn = turn.lock().await;
        self.keeper.settle().await?;
        let authorised = self.keeper.authorise(signed)?;
        let tenant = self.tenant(authorised.signer, authorised.app, &authorised.key);
        let before = self.keeper.app(authorised.change.app.as_str());
        let kept = before.as_ref().map_or(&[][..], |app| &app.manifests);

        let prepared = match &authorised.change.action {
            Action::Deploy(manifest) => prepare(&tenant, manifest, Some(&mut upload)).await,
            Action::Rollback(_) => match kept {
                [.., previous, _] => prepare(&tenant, previous, None::<&mut &[u8]>).await,
                _ => Ok(Vec::new()),
            },
            Action::SetSecret { .. } | Action::Delete => Ok(Vec::new()),
        };
        // What a sweep leaves, the next one takes, so its failure is not the change's.
        if prepared.is_err() {
            let _ = tenant.sweep(kept).await;
        }
        let _in_memory = prepared?;
        let app = self.keeper.commit(&authorised).await?;
        if self.release(&app).is_none() {
            tenant.log.remove().await;
            let _ = tenant.state.remove().await;
        }
        let _ = tenant.sweep(&app.manifests).await;
        Ok(app)
    }
}

/// Shows that each function of `manifest` can run. The entries keep their code in memory.
async fn prepare(
    tenant: &Tenant,
    manifest: &Manifest,
    upload: Option<&mut (impl AsyncRead + Unpin)>,
) -> Result<Vec<Entry>, Problem> {
    let entries: Vec<_> = manifest.functions.iter().map(|(name, spec)| Entry::new(tenant, name, spec)).collect();
    if let Some(upload) = upload {
        for artifact in manifest.artifacts() {
            let bytes = read(upload, artifact.size).await?;
            if Artifact::of(&bytes) != artifact {
                return Err(Cause::Invalid.because(format!("what was sent as {} has another hash", artifact.digest)));
            }
            install(tenant, &entries, artifact, &bytes).await?;
        }
    }
    for entry in &entries {
        entry.load(tenant, &Default::default(), &manifest.eventual, 0).await?;
    }
    Ok(entries)
}

/// Stores an artifact even if the host has it, so that deploying again repairs a damaged one.
async fn install(tenant: &Tenant, entries: &[Entry], artifact: Artifact, bytes: &[u8]) -> Result<(), Problem> {
    if let Some(entry) = entries.iter().find(|entry| entry.spec.code == artifact) {
        let code = match tenant.library.cached(artifact.digest, "compiled code").await {
            Ok(Some(code)) => code,
            Ok(None) | Err(_) => {
                let (code, cached) = tenant.library.compile(bytes).await.map_err(|cause| cause.about(&entry.name))?;
                cached.map(|()| code)?
            }
        };
        let _ = tenant.code.get_or(artifact.digest, OnceCell::new).set(Arc::new(code));
    }
    if let Some(entry) = entries.iter().find(|entry| entry.spec.files.values().any(|mount| mount.folder == artifact)) {
        let folder = Snapshot::decode(bytes, &tenant.share).map_err(|cause| cause.about(&entry.name))?;
        let _ = tenant.folders.get_or(artifact.digest, OnceCell::new).set(Arc::new(folder));
    }
    Ok(tenant.artifacts.put(tenant.artifact_name(artifact.digest), bytes).await?)
}

async fn read(upload: &mut (impl AsyncRead + Unpin), length: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = vec![0; length as usize];
    for step in bytes.chunks_mut(UPLOAD_STEP) {
        let arrived = timeout(limits::IDLE_TIME, upload.read_exact(step)).await;
        arrived
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| Cause::BadRequest.because("the upload stalled or broke off"))?;
    }
    Ok(bytes)
}
