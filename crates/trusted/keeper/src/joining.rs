//! How a keeper or a worker of a cluster of many machines comes by its keys, its witnesses and its records.

use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::{Sealed, WriterId};
use cloister_mesh::{Line, Mesh, Panel, Sighting};
use cloister_state::{Peers, Silence, Store};
use cloister_tee::Tee;
use cloister_verify::{Roots, claimed};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::host::{Halt, Launch, Part};
use cloister_wire::peer::{ToKeeper, Warrant};
use cloister_wire::roster::{Genesis, Role, Roster};
use cloister_wire::state::Notice;
use cloister_wire::stored::Identity;
use cloister_wire::witness::{Restart, Succession};
use cloister_wire::{Format, Signed, limits, unix_millis};
use futures::future::BoxFuture;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::founding::{self, IDENTITY};
use crate::keepers::Keepers;
use crate::voice::{self, Voice};
use crate::{Keeper, platform};

const AGAIN: Duration = Duration::from_millis(200);
/// Surveys in a row that have to miss most witnesses, before a new era begins.
const SURVEYS: u32 = 15;

/// A node that has been admitted.
pub struct Joined {
    /// The cluster and its records.
    pub keeper: Arc<Keeper>,
    /// Its links.
    pub mesh: Arc<Mesh>,
    /// The witnesses, if the cluster has any.
    pub panel: Option<Arc<Panel>>,
    pub(crate) part: Part,
    pub(crate) term: Duration,
    /// A worker has none.
    pub(crate) identity: Option<Identity>,
}

/// Only the keeper that holds the lease writes the records, and the others ask for its blocks when they are told to.
pub(crate) struct Aloof(pub Duration);

impl Peers for Aloof {
    fn ask(&self, _: WriterId, _: Sealed) -> BoxFuture<'static, Result<Sealed, Silence>> {
        Box::pin(std::future::ready(Err(Silence::Unsent)))
    }

    fn announce(&self, _: Notice) {}

    fn term(&self) -> Duration {
        self.0
    }

    fn may_lead(&self) -> bool {
        false
    }
}

struct Joiner<'a> {
    tee: Arc<dyn Tee>,
    mesh: Arc<Mesh>,
    launch: &'a Launch,
    part: &'a Part,
    /// What it last said that it waits for.
    waits_for: parking_lot::Mutex<String>,
}

fn untrusted(cause: impl ToString) -> Halt {
    Halt::Untrusted(cause.to_string())
}

impl Joined {
    /// Waits for as long as it takes. A keeper that finds no cluster founds one.
    pub async fn new(tee: Arc<dyn Tee>, mesh: Arc<Mesh>, launch: &Launch, part: &Part) -> Result<Self, Halt> {
        let joiner = Joiner { tee, mesh: mesh.clone(), launch, part, waits_for: Default::default() };
        let term = Duration::from_millis(part.lease_ms).clamp(limits::SHORTEST_LEASE, limits::LONGEST_LEASE);
        let (genesis, founded) = joiner.genesis().await?;
        mesh.adopt(&genesis.roster, Some(genesis.id())).map_err(untrusted)?;
        let (cluster, identity, succession) = joiner.keys(&genesis, founded).await?;
        let panel = if genesis.roster.witnesses.is_empty() {
            None
        } else {
            let line = joiner.witnesses(&genesis, succession, identity.as_ref()).await?;
            Some(Panel::new(mesh.clone(), genesis, line).await)
        };
        panel.iter().for_each(|panel| mesh.vault().be_witnessed(panel.clone()));
        let keeper = Keeper::new(joiner.records(&cluster, term).await?, cluster, launch).await?.into();
        Ok(Self { keeper, mesh, panel, part: part.clone(), term, identity })
    }
}

impl Joiner<'_> {
    async fn wait(&self, cause: impl ToString) {
        let cause = cause.to_string();
        if std::mem::replace(&mut *self.waits_for.lock(), cause.clone()) != cause {
            eprintln!("cloister-node: waiting, since {cause}");
        }
        sleep(AGAIN).await;
    }

    async fn genesis(&self) -> Result<(Genesis, Option<Identity>), Halt> {
        let mut founded: Option<(Genesis, Identity)> = None;
        loop {
            match (self.mesh.vault().directory().await.map(|directory| directory.genesis), &founded) {
                (Ok(Some(genesis)), _) => {
                    let identity = founded.filter(|(own, _)| *own == genesis).map(|(_, identity)| identity);
                    return Ok((genesis, identity));
                }
                // It may land though its answer is lost, so no other is made.
                (Ok(None), Some((genesis, _))) => {
                    if let Err(cause) = self.mesh.vault().found(genesis.clone()).await {
                        self.wait(cause).await;
                    }
                }
                (Ok(None), None) if self.part.role == Role::Keeper => match self.found().await {
                    Err(Halt::Failed(cause)) => self.wait(cause).await,
                    done => founded = Some(done?),
                },
                (Ok(None), None) => self.wait("no keeper has founded the cluster").await,
                (Err(cause), _) => self.wait(cause).await,
            }
        }
    }

    /// Of keepers that do this at once, the host publishes one.
    async fn found(&self) -> Result<(Genesis, Identity), Halt> {
        let (Self { mesh, launch, part, .. }, mut members) = (self, self.part.members.clone());
        if members.is_empty() {
            members.push(Roots::default().member_like(&mesh.evidence(), unix_millis() / 1000).map_err(untrusted)?);
        }
        let mut roster = Roster { members, witnesses: Vec::new(), owner: launch.owner };
        mesh.adopt(&roster, None).map_err(untrusted)?;
        let wanted = part.witnesses.min(limits::WITNESSES);
        roster.witnesses = mesh.survey(None).await.iter().map(Sighting::key).take(wanted).collect();
        if roster.witnesses.len() < wanted {
            let found = roster.witnesses.len();
            return Err(Halt::Failed(format!(
                "a new cluster needs {wanted} witnesses of its roster, and {found} are up"
            )));
        }
        let identity = voice::new_identity(true)?;
        let genesis = Genesis { key: voice::signer(&identity).public(), roster };
        founding::begin(&self.cluster(&genesis, &identity)?.records(None)).await?;
        self.seal(&genesis, &identity).await.map(|()| (genesis, identity))
    }

    fn cluster(&self, genesis: &Genesis, identity: &Identity) -> Result<Cluster, Halt> {
        let node = (self.tee.clone(), self.mesh.vault().clone(), self.launch);
        let mut cluster = Cluster::new(node, genesis.clone(), identity.root.clone(), Voice::own(identity))?;
        cluster.is_sealed = self.place(genesis)?.is_some();
        Ok(cluster)
    }

    /// Where this keeper keeps its own sealed copy of the identity, if its platform can seal.
    fn place(&self, genesis: &Genesis) -> Result<Option<(cloister_state::Shelf, cloister_crypto::Name)>, Halt> {
        let own = claimed(&self.mesh.evidence()).map_err(untrusted)?;
        let member = genesis.roster.entry(self.launch.platform, &own.measurement, Role::Keeper);
        let key =
            platform::sealing_key(&self.tee, &genesis.roster, member.ok_or_else(|| untrusted("it is no keeper"))?)?;
        let shelf = key.map(|key| founding::identities(self.mesh.vault(), key));
        Ok(shelf.map(|shelf| (shelf.clone(), shelf.name(&[&genesis.id().0]))))
    }

    async fn seal(&self, genesis: &Genesis, identity: &Identity) -> Result<(), Halt> {
        let Some((shelf, name)) = self.place(genesis)? else { return Ok(()) };
        Ok(shelf.put(name, &identity.encode()).await?)
    }

    async fn keys(
        &self,
        genesis: &Genesis,
        mut known: Option<Identity>,
    ) -> Result<(Cluster, Option<Identity>, Succession), Halt> {
        let keepers = Keepers::new(self.mesh.clone());
        let place = if self.part.role == Role::Keeper { self.place(genesis)? } else { None };
        let Warrant { root, voice, succession } = loop {
            if let Some((shelf, name)) = place.as_ref().filter(|_| known.is_none()) {
                match shelf.get(*name, IDENTITY).await.map_err(Halt::from) {
                    Err(Halt::Failed(cause)) => self.wait(cause).await,
                    stored => known = stored?.as_deref().map(founding::decode).transpose()?,
                }
            }
            if let Some(identity) = known {
                return Ok((self.cluster(genesis, &identity)?, Some(identity), Succession::default()));
            }
            match keepers.ask_any(&ToKeeper::Admit).await {
                Ok(warrant) => break warrant,
                Err(Problem { cause: Cause::Forbidden, detail, .. }) => return Err(untrusted(detail)),
                Err(problem) => self.wait(problem).await,
            }
        };
        if let Some((ca, signer)) = voice {
            let identity = Identity { root, ca, signer: Some(signer) };
            while let Err(cause) = self.seal(genesis, &identity).await {
                self.wait(cause).await;
            }
            return Ok((self.cluster(genesis, &identity)?, Some(identity), succession));
        }
        let node = (self.tee.clone(), self.mesh.vault().clone(), self.launch);
        let (mut cluster, own) = (
            Cluster::new(node, genesis.clone(), root, Voice::Lent(keepers))?,
            claimed(&self.mesh.evidence()).map_err(untrusted)?,
        );
        let is_shared = platform::may_share_code(&genesis.roster, &own, self.launch.platform);
        cluster.own_key = (!is_shared).then(|| platform::own_key(&self.tee, &own.launched));
        Ok((cluster, None, succession))
    }

    /// The newest set of witnesses. A keeper waits until most of it answers, or begins the era that it was told to.
    async fn witnesses(&self, genesis: &Genesis, known: Succession, identity: Option<&Identity>) -> Result<Line, Halt> {
        let broken = || untrusted("the chain of witnesses does not hold");
        let mut line = Line::new(genesis, known).ok_or_else(broken)?;
        let Some(identity) = identity else { return Ok(line) };
        for surveys in 0.. {
            let seen = self.mesh.survey(Some(genesis)).await;
            line = line.latest(&seen).clone();
            if let Some(next) = line.mend(genesis, &seen, None).await {
                line = next;
            }
            let (size, era) = (genesis.roster.witnesses.len(), self.part.era.filter(|era| *era > line.set.era.number));
            if line.can_vote(&seen) {
                break;
            } else if let Some(era) = era.filter(|_| surveys >= SURVEYS && seen.len() >= size) {
                let restart = Restart { era, keys: seen.iter().map(Sighting::key).take(size).collect() };
                let restart = Some(Signed::new(&restart, &voice::signer(identity)));
                line = Line::new(genesis, Succession { restart, handovers: Vec::new() }).ok_or_else(broken)?;
            }
            let cause = "most of the cluster's witnesses do not answer; if they are lost, it needs a new `--era`";
            if surveys < SURVEYS { sleep(AGAIN).await } else { self.wait(cause).await }
        }
        Ok(line)
    }

    async fn records(&self, cluster: &Cluster, term: Duration) -> Result<Store, Halt> {
        let records = cluster.records(Some(Arc::new(Aloof(term))));
        loop {
            match founding::open(cluster, &records).await {
                Err(Halt::Failed(cause)) => self.wait(cause).await,
                opened => return opened.map(|()| records),
            }
        }
    }
}
