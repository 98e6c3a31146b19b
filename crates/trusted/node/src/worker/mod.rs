//! The worker: it holds each app's code, limits, log and receipts, and keeps them in step with the keeper.

mod activity;
mod admission;
mod arrival;
mod capsule;
mod changes;
mod company;
mod courier;
mod deliveries;
mod departure;
mod logbook;
mod plugins;
mod programs;
mod receipts;
mod release;
mod residents;
mod schedules;
mod shared;
mod stage;
mod tenant;
mod tending;
mod upload;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use admission::Admission;
use arrival::Arrivals;
use cloister_crypto::{Name, PublicKey, SecretKey};
use cloister_keeper::{App, Keeper, Tenure};
use cloister_runtime::{Budget, CompileLimits, Memory, Runtime};
use cloister_state::Vault;
use cloister_wire::host::{Counters, Halt, Launch};
use cloister_wire::passage::Passage;
use cloister_wire::roster::Platform;
use cloister_wire::{Label, limits, unix_millis};
use futures::future::{join, join_all};
use parking_lot::RwLock;
use plugins::Plugins;
use receipts::{Book, Notary};
pub use receipts::{Draft, issuer};
pub use release::Release;
use residents::Residents;
use shared::Shared;
use tenant::Tenant;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use usage::Tallies;

const NEW_EVIDENCE: Duration = Duration::from_secs(3600);
const HOUSEKEEPING: Duration = Duration::from_secs(30);
/// On a node that finds apps when it starts. Or a row of short-lived nodes would never free anything.
const FIRST_HOUSEKEEPING: Duration = Duration::from_secs(5);
/// How long a stopping node gives callers to fetch the receipts of its last calls.
const RECEIPT_GRACE: Duration = Duration::from_secs(1);

pub struct Worker {
    keeper: Arc<Keeper>,
    /// Its lease, in a cluster of many machines.
    pub tenure: Option<Arc<Tenure>>,
    vault: Vault,
    runtime: Arc<Runtime>,
    notary: Arc<Notary>,
    admission: Admission,
    /// The newest release of each app that has been used since the node started.
    releases: RwLock<HashMap<Label, Arc<Release>>>,
    /// By a hash of the app's key, so that an app that is deleted and deployed again starts afresh.
    tenants: Shared<Name, Tenant>,
    budgets: Shared<PublicKey, Budget>,
    plugins: Shared<PublicKey, Plugins>,
    public_plugins: Arc<Plugins>,
    residents: Arc<Residents>,
    changes: Arc<Semaphore>,
    changes_by_owner: Shared<PublicKey, Semaphore>,
    /// One change of an app at a time, or one's sweep could take what another has just stored.
    changing: Shared<Label, tokio::sync::Mutex<()>>,
    arrivals: Arrivals,
    /// The receipts of apps that have moved away.
    departed: RwLock<HashMap<Label, Arc<Book>>>,
    tallies: Tallies,
    started_ms: u64,
    /// The devices and rings that the operator grants.
    ports: Vec<cloister_wire::packet::Port>,
    refused_messages: AtomicU64,
}

impl Worker {
    pub async fn start(
        keeper: Arc<Keeper>,
        tenure: Option<Arc<Tenure>>,
        vault: Vault,
        launch: &Launch,
    ) -> Result<Arc<Self>, Halt> {
        let compile_limits =
            CompileLimits { time: Duration::from_millis(launch.compile_ms), memory: launch.compile_memory };
        let notary = Notary::new(keeper.cluster(), vault.writer_id(), tenure.is_some()).await;
        let machine = rustix::system::sysinfo();
        let bytes = launch.memory.unwrap_or(machine.totalram * u64::from(machine.mem_unit) / 4 * 3);
        let memory = if launch.platform == Platform::Sgx { Memory::Copied } else { Memory::Mapped };
        let code = launch.code_memory.unwrap_or(bytes / 4);
        // An app has half, and its idle functions must not take all of that from its calls.
        if code > bytes / 3 {
            let most = limits::size(bytes / 3);
            return Err(Halt::Misconfigured(format!(
                "--code-memory may be at most {most}, a third of the memory for apps"
            )));
        }
        // A ring is a path that the node opens, which in a TEE is not the host's to choose.
        if launch.platform != Platform::Sim && launch.ports.iter().any(|port| port.ring.is_some()) {
            return Err(Halt::Misconfigured("a node in a TEE cannot have a ring".into()));
        }
        let no_programs = programs::refusal(launch.platform, keeper.cluster().roster())?;
        let runtime = Runtime::new(bytes, code, memory, compile_limits, no_programs).map_err(Halt::Failed)?;
        let worker = Arc::new(Self {
            plugins: Shared::default(),
            public_plugins: Arc::new(Plugins::new(&keeper, &runtime, None)),
            residents: Residents::new(runtime.clone()),
            runtime,
            notary: notary.map_err(|cause| Halt::Failed(format!("cannot get evidence for receipts: {cause}")))?,
            keeper,
            tenure,
            vault,
            admission: Admission::new(),
            releases: RwLock::default(),
            tenants: Shared::default(),
            budgets: Shared::default(),
            changes: Arc::new(Semaphore::new(limits::CHANGES)),
            changes_by_owner: Shared::default(),
            changing: Shared::default(),
            arrivals: Arrivals::default(),
            departed: RwLock::default(),
            tallies: Tallies::default(),
            started_ms: unix_millis(),
            refused_messages: 0.into(),
            ports: launch.ports.clone(),
        });
        tokio::spawn(worker.clone().take_deliveries());
        tokio::spawn(worker.clone().keep_schedules());
        tokio::spawn(worker.clone().keep_house());
        tokio::spawn(worker.clone().keep_tending());
        tokio::spawn(worker.clone().keep_evidence_fresh());
        if no_programs.is_none() || !launch.ports.is_empty() {
            tokio::spawn(worker.clone().keep_services());
        }
        Ok(worker)
    }

    /// What serves `app`, or a newer state of it. An app that is deleted, frozen or not yet here has nothing.
    pub fn release(&self, app: &Arc<App>) -> Option<Arc<Release>> {
        let is_of = |release: &Release, app| Arc::ptr_eq(&release.app, app) && release.is_current(&self.keeper);
        if let Some(release) = self.releases.read().get(&app.name).filter(|release| is_of(release, app)) {
            return Some(release.clone());
        }
        let mut releases = self.releases.write();
        // Asked again under the lock, so that a slow caller cannot put an old release back.
        let app = self.keeper.app(app.name.as_str())?;
        // The old one goes only once the new one has taken over what they share.
        let old = releases.remove(&app.name);
        match (&app.record.passage, &old) {
            (Some(Passage::Left { .. }), Some(old)) => {
                drop(self.departed.write().insert(app.name.clone(), old.tenant.receipts.clone()))
            }
            (Some(Passage::Arriving { .. }), _) => return None,
            _ => {}
        }
        let key = app.record.key.as_ref().filter(|_| app.awaits(self.keeper.era()).is_none())?;
        let same = old.clone().filter(|old| Arc::ptr_eq(&old.app, &app) && old.is_current(&self.keeper));
        let release = same.unwrap_or_else(|| Arc::new(Release::new(&self.keeper, app.clone(), self.tenant(&app, key))));
        release.tenant.state.lease_reads(release.current().is_some_and(|(_, manifest)| manifest.leased_reads));
        release.tenant.log.mute(app.rules.seal.is_some());
        releases.insert(app.name.clone(), release.clone());
        Some(release)
    }

    /// Where the receipts of an app's calls are, also once it has moved away.
    pub fn receipts_of(&self, name: &str) -> Option<Arc<Book>> {
        self.release_of(name).map(|it| it.tenant.receipts.clone()).or_else(|| self.departed.read().get(name).cloned())
    }

    /// [`Self::release`], by the app's name.
    pub fn release_of(&self, name: &str) -> Option<Arc<Release>> {
        self.release(&self.keeper.app(name)?)
    }

    fn tenant(&self, app: &App, key: &SecretKey) -> Arc<Tenant> {
        let name = tenant::name(key);
        self.tenants.get_or(name, || Tenant::new(self, name, app, &self.keeper.ring(key)))
    }

    fn plugins_of(&self, owner: PublicKey) -> [Arc<Plugins>; 2] {
        let own = self.plugins.get_or(owner, || Plugins::new(&self.keeper, &self.runtime, Some(owner)));
        [own, self.public_plugins.clone()]
    }

    fn all_releases(&self) -> Vec<Arc<Release>> {
        self.releases.read().values().cloned().collect()
    }

    async fn keep_house(self: Arc<Self>) {
        let mut pause = if self.keeper.apps().is_empty() { HOUSEKEEPING } else { FIRST_HOUSEKEEPING };
        loop {
            sleep(std::mem::replace(&mut pause, HOUSEKEEPING)).await;
            self.all_releases().iter().for_each(|release| release.tenant.receipts.expire());
            self.all_releases().iter().for_each(|release| release.tenant.share.journal.forget());
            self.departed.write().retain(|_, book| (book.expire(), !book.is_empty()).1);
            self.residents.make_room();
            // What fails now is due again the next time.
            let _ = self.keeper.tidy().await;
            // Another worker may have changed or deleted an app that nobody has called here since.
            for release in self.all_releases().iter().filter_map(|old| self.release_of(old.app.name.as_str())) {
                if let Ok(stage) = self.stage(&release) {
                    let _ = release.tenant.queue.tidy(&stage).await;
                }
                let _ = release.tenant.state.tidy().await;
                for plugins in &release.tenant.plugins {
                    plugins.sweep(&self).await;
                }
            }
        }
    }

    /// A receipt is judged as of its collateral's date, which should stay close to the call's.
    async fn keep_evidence_fresh(self: Arc<Self>) {
        loop {
            sleep(NEW_EVIDENCE).await;
            self.notary.renew(self.keeper.cluster()).await;
        }
    }

    /// Refuses new calls and changes, waits for those under way, and stores the logs.
    pub async fn drain(&self) {
        let releases = self.all_releases();
        // A connection to a service lasts until that ends. Other calls, which may use the service, end first.
        let stop_services = releases.iter().map(async |release| {
            let _ = timeout(limits::DRAIN_TIME / 2, release.tenant.line.idle()).await;
            release.tenant.services.close().await;
        });
        let _ = timeout(limits::DRAIN_TIME, join(self.admission.drain(), join_all(stop_services))).await;
        let releases = self.all_releases();
        if releases.iter().any(|release| release.tenant.receipts.awaits_fetch(RECEIPT_GRACE)) {
            sleep(RECEIPT_GRACE).await;
        }
        for release in releases {
            let _ = release.tenant.log.flush().await;
        }
    }

    pub fn counters(&self) -> Counters {
        Counters {
            compilations: self.runtime.compilations(),
            loaded_bytes: self.runtime.loaded_bytes(),
            evictions: self.residents.evictions(),
            tampered: self.vault.refusals(),
            refused_messages: self.refused_messages.load(Relaxed),
            lapsed: self.tenure.as_ref().map_or(0, |tenure| tenure.lapses()),
            ..self.admission.counters()
        }
    }
}
