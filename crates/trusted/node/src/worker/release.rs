//! An app as one change left it: a version, its secrets, and its functions, which are loaded when they are used.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use cloister_keeper::App;
use cloister_runtime::Function;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::{Label, manifest};
use http::HeaderValue;

use super::Worker;
use super::residents::Residence;
use super::tenant::{Occasion, Tenant};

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
    residence: Arc<Residence>,
    loading: Arc<tokio::sync::Mutex<()>>,
}

impl Release {
    pub(super) fn new(app: Arc<App>, tenant: Arc<Tenant>) -> Self {
        let functions = app.current().into_iter().flat_map(|(_, manifest)| &manifest.functions);
        let entry = |name: &Label, spec: &manifest::Function| {
            let calls = tenant.calls.get_or(name.clone(), AtomicUsize::default);
            Entry { name: name.clone(), spec: spec.clone(), calls, residence: Arc::default(), loading: Arc::default() }
        };
        let functions = functions.map(|(name, spec)| (name.clone(), entry(name, spec))).collect();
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

    /// Those of its functions that are in memory.
    pub(super) fn residents(&self) -> Vec<(Label, Arc<Function>)> {
        self.functions.values().filter_map(|entry| Some((entry.name.clone(), entry.residence.get()?))).collect()
    }
}

impl Worker {
    /// The function, from memory or else from the host.
    pub async fn load(&self, release: &Arc<Release>, entry: &Entry) -> Result<Arc<Function>, Problem> {
        match entry.residence.get() {
            Some(function) => Ok(function),
            None => Box::pin(self.bring_back(release.clone(), entry)).await,
        }
    }

    async fn bring_back(&self, release: Arc<Release>, entry: &Entry) -> Result<Arc<Function>, Problem> {
        let turn = entry.loading.clone().lock_owned().await;
        if let Some(function) = entry.residence.get() {
            return Ok(function);
        }
        let (name, residents) = (entry.name.clone(), self.residents.clone());
        // In a task of its own, or callers who give up early would keep a long compilation from ever ending.
        let load = tokio::spawn(async move {
            let (Release { app, tenant, .. }, entry) = (&*release, release.function(name.as_str())?);
            let (_, manifest) = app.current().ok_or_else(|| Cause::NotFound.because("the app has no version"))?;
            let function = tenant.load(manifest, (&name, &entry.spec), Occasion::Calls(app)).await?;
            residents.move_in(&entry.residence, function.clone());
            drop(turn);
            Ok(function)
        });
        load.await.map_err(|_| Cause::Other.because("the node failed while loading the function"))?
    }
}
