//! An app as one change left it: a version, its secrets, and its functions, loaded on first use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use cloister_keeper::App;
use cloister_runtime::{Code, CodeError, Function, Grants, Snapshot};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::{Label, manifest};
use http::HeaderValue;
use tokio::sync::OnceCell;

use super::tenant::Tenant;

pub struct Release {
    pub app: Arc<App>,
    pub tenant: Arc<Tenant>,
    /// The mark of this point in its records, as a header.
    pub mark: OnceLock<Option<HeaderValue>>,
    functions: HashMap<Label, Entry>,
}

/// One function of a version.
pub struct Entry {
    pub name: Label,
    pub spec: manifest::Function,
    pub(super) calls: Arc<AtomicUsize>,
    code: Arc<OnceCell<Arc<Code>>>,
    folders: Vec<Arc<OnceCell<Arc<Snapshot>>>>,
    loaded: OnceCell<Arc<Function>>,
}

impl Release {
    pub(super) fn new(app: Arc<App>, tenant: Arc<Tenant>) -> Self {
        let functions = app.current().into_iter().flat_map(|(_, manifest)| &manifest.functions);
        let functions = functions.map(|(name, spec)| (name.clone(), Entry::new(&tenant, name, spec))).collect();
        Self { app, tenant, mark: OnceLock::new(), functions }
    }

    pub fn function(&self, name: &str) -> Result<&Entry, Problem> {
        self.functions.get(name).ok_or_else(|| {
            let mut known: Vec<_> = self.functions.keys().map(Label::as_str).collect();
            known.sort_unstable();
            Cause::NotFound.because(format!(
                "app `{}` has no function `{name:.64}`; it has: {}",
                self.app.name,
                known.join(", ")
            ))
        })
    }

    pub async fn load<'a>(&self, entry: &'a Entry) -> Result<&'a Arc<Function>, Problem> {
        if let Some(function) = entry.loaded.get() {
            return Ok(function);
        }
        let eventual = self.app.current().map(|(_, manifest)| manifest.eventual.clone()).unwrap_or_default();
        let load = || entry.load(&self.tenant, &self.app.secrets, &eventual, self.app.record.time_ms);
        Box::pin(entry.loaded.get_or_try_init(load)).await
    }
}

impl Entry {
    pub(super) fn new(tenant: &Tenant, name: &Label, spec: &manifest::Function) -> Self {
        Self {
            name: name.clone(),
            spec: spec.clone(),
            calls: tenant.calls.get_or(name.clone(), AtomicUsize::default),
            code: tenant.code.get_or(spec.code.digest, OnceCell::new),
            folders: spec
                .files
                .values()
                .map(|mount| tenant.folders.get_or(mount.folder.digest, OnceCell::new))
                .collect(),
            loaded: OnceCell::new(),
        }
    }

    /// Fetches whatever of the function's code and files is not in memory.
    pub(super) async fn load(
        &self,
        tenant: &Tenant,
        secrets: &BTreeMap<String, Arc<str>>,
        eventual: &BTreeSet<Label>,
        time_floor_ms: u64,
    ) -> Result<Arc<Function>, Problem> {
        let load = async {
            let code = self.code.get_or_try_init(|| self.fetch_code(tenant)).await?.clone();
            let mut folders = Vec::new();
            for (cell, (path, mount)) in self.folders.iter().zip(&self.spec.files) {
                let fetch = async || {
                    let what = format!("the files at {path:?} of function `{}`", self.name);
                    let bytes = tenant.artifacts.require(tenant.artifact_name(mount.folder.digest), &what).await?;
                    Snapshot::decode(&bytes, &tenant.share).map(Arc::new)
                };
                folders.push(cell.get_or_try_init(fetch).await?.clone());
            }
            let grants = Grants {
                share: tenant.share.clone(),
                secrets,
                folders,
                eventual,
                log: tenant.log.clone(),
                time_floor_ms,
            };
            Function::new(self.name.clone(), self.spec.clone(), code, grants)
        };
        load.await.map(Arc::new).map_err(|cause| cause.about(&self.name))
    }

    /// The cache misses after an upgrade or on another CPU. An altered entry is no miss: it is refused.
    async fn fetch_code(&self, tenant: &Tenant) -> Result<Arc<Code>, CodeError> {
        let (digest, name) = (self.spec.code.digest, &self.name);
        if let Some(code) = tenant.library.cached(digest, &format!("the compiled code of function `{name}`")).await? {
            return Ok(Arc::new(code));
        }
        let component =
            tenant.artifacts.require(tenant.artifact_name(digest), &format!("the code of function `{name}`")).await?;
        let (code, _cached_or_not) = tenant.library.compile(&component).await?;
        Ok(Arc::new(code))
    }
}
