//! What an app has on this worker, whichever version it runs.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cloister_crypto::{Digest, Name, SecretKey};
use cloister_keeper::Cluster;
use cloister_runtime::{Code, Library, Share, Snapshot};
use cloister_state::{Shelf, Store, StoreError};
use cloister_wire::manifest::Manifest;
use cloister_wire::{AppId, Label};
use tokio::sync::OnceCell;

use super::admission::Queue;
use super::logbook::Logbook;
use super::receipts::{Book, Notary};
use super::shared::Shared;

pub struct Tenant {
    pub log: Arc<Logbook>,
    pub receipts: Arc<Book>,
    pub state: Store,
    pub(super) share: Arc<Share>,
    pub(super) queue: Queue,
    pub(super) library: Library,
    pub(super) artifacts: Shelf,
    /// Loaded once, however many functions, versions and first calls want them.
    pub(super) code: Shared<Digest, OnceCell<Arc<Code>>>,
    pub(super) folders: Shared<Digest, OnceCell<Arc<Snapshot>>>,
    /// The calls of each function, of whichever version.
    pub(super) calls: Shared<Label, AtomicUsize>,
}

impl Tenant {
    pub(super) fn new(cluster: &Cluster, share: Arc<Share>, notary: &Arc<Notary>, app: AppId, key: &SecretKey) -> Self {
        Self {
            log: Logbook::new(cluster.function_log(key)),
            receipts: Book::new(notary.clone()),
            state: cluster.state(key),
            queue: Queue::new(),
            library: Library::new(share.clone(), cluster.machine_code(app)),
            share,
            artifacts: cluster.artifacts(app, key),
            code: Shared::default(),
            folders: Shared::default(),
            calls: Shared::default(),
        }
    }

    pub(super) fn artifact_name(&self, digest: Digest) -> Name {
        self.artifacts.name(&[&digest.0])
    }

    /// Asks the host to drop all code and files that none of `manifests` names.
    pub(super) async fn sweep(&self, manifests: &[Manifest]) -> Result<(), StoreError> {
        let live: HashSet<_> = manifests.iter().flat_map(Manifest::artifacts).map(|artifact| artifact.digest).collect();
        self.artifacts.keep_only(&live.iter().map(|digest| self.artifact_name(*digest)).collect()).await?;
        self.library.keep_only(live.into_iter()).await
    }
}
