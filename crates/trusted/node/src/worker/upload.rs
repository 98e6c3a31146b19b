//! Takes in the artifacts of a deploy.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_runtime::Function;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::manifest::{Artifact, Manifest};
use cloister_wire::{Label, limits};
use futures::future::join;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::tenant::{Occasion, Tenant};

/// An upload has to bring this much within each [`limits::IDLE_TIME`].
const UPLOAD_STEP: usize = 256 << 10;
/// Bytes of a deploy that stay in memory, so that they are compiled while they are stored.
const AT_HAND: u64 = 64 * limits::MIB;

pub(super) type Loaded = Vec<(Label, Arc<Function>)>;

/// Stores each artifact that is sent, even if the host has it, so that deploying again repairs a damaged one.
pub(super) async fn receive(
    tenant: &Tenant,
    manifest: &Manifest,
    upload: &mut (impl AsyncRead + Unpin),
) -> Result<Loaded, Problem> {
    let (mut at_hand, mut room) = (HashMap::new(), AT_HAND);
    for artifact in manifest.artifacts() {
        let (digest, depot) = (artifact.digest, tenant.depot(manifest, artifact.digest));
        if manifest.shared.contains_key(&digest) && read(upload, 1).await? == [0] {
            if depot.has(digest).await? {
                continue;
            }
            return Err(Cause::Conflict.because(format!("the node lacks the plugin {digest}, which was not sent")));
        }
        let bytes = Bytes::from(read(upload, artifact.size).await?);
        if Artifact::of(&bytes) != artifact {
            return Err(Cause::Invalid.because(format!("what was sent as {digest} has another hash")));
        } else if artifact.size <= room {
            room -= artifact.size;
            at_hand.insert(digest, bytes);
        } else {
            depot.put(digest, &bytes).await?;
        }
    }
    let store = async {
        for (digest, bytes) in &at_hand {
            tenant.depot(manifest, *digest).put(*digest, bytes).await?;
        }
        Ok(())
    };
    let (loaded, stored) = join(try_out(tenant, manifest, &at_hand), store).await;
    loaded.and_then(|loaded| stored.map(|()| loaded))
}

/// Shows that each function of `manifest` can run.
pub(super) async fn try_out(
    tenant: &Tenant,
    manifest: &Manifest,
    at_hand: &HashMap<Digest, Bytes>,
) -> Result<Loaded, Problem> {
    let mut loaded = Vec::new();
    for (name, spec) in &manifest.functions {
        loaded.push((name.clone(), tenant.load(manifest, (name, spec), Occasion::Deploy(at_hand)).await?));
    }
    Ok(loaded)
}

pub(super) async fn read(upload: &mut (impl AsyncRead + Unpin), length: u64) -> Result<Vec<u8>, Problem> {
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
