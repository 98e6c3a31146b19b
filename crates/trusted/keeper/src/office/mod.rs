//! A node in the role of a keeper. Any keeper admits nodes and vouches for workers; the one that leads does the rest.

mod leases;
mod status;
mod witnesses;

use std::sync::Arc;
use std::time::Duration;

use cloister_link::net::Listener;
use cloister_mesh::{Peer, Reply, reply, request};
use cloister_state::lease::TICK;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::peer::{Edit, ToKeeper, Warrant};
use cloister_wire::roster::Role;
use leases::Leases;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::Joined;
use crate::keepers::Keepers;

const HOUSEKEEPING: Duration = Duration::from_secs(30);

/// A keeper at work.
pub struct Office {
    node: Joined,
    /// `None` while it stands by.
    leases: Mutex<Option<Leases>>,
    /// Held while a worker is enlisted or given up.
    enlisting: Arc<tokio::sync::Mutex<()>>,
}

fn standing_by() -> Problem {
    Cause::Unavailable.because("this keeper does not lead")
}

impl Office {
    /// Serves in the background.
    pub fn open(node: Joined, listener: Listener) {
        let office = Arc::new(Self { node, leases: None.into(), enlisting: Default::default() });
        tokio::spawn(office.clone().seek_the_lead());
        tokio::spawn(office.clone().watch_workers());
        tokio::spawn(office.clone().watch_witnesses());
        let keeper = office.node.keeper.clone();
        tokio::spawn(async move {
            loop {
                sleep(HOUSEKEEPING).await;
                let _ = keeper.tidy().await;
            }
        });
        tokio::spawn(office.node.mesh.clone().listen(listener, move |peer: Arc<Peer>, asked: http::Request<_>| {
            // In a task of its own, so that a node that leaves cannot stop it halfway.
            let office = office.clone();
            request(asked, |asked| async {
                tokio::spawn(async move { office.answer(&peer, asked).await })
                    .await
                    .unwrap_or_else(|_| Err(standing_by()))
            })
        }));
    }

    async fn answer(&self, peer: &Peer, asked: ToKeeper) -> Reply {
        let refused = || Cause::Forbidden.because("the keeper does not take that from this node");
        let (cluster, (card, facts)) = (self.node.keeper.cluster(), peer.admitted().ok_or_else(refused)?);
        match (asked, card.role) {
            (ToKeeper::Admit, Role::Keeper | Role::Worker) => {
                let identity = self.node.identity.as_ref().ok_or_else(refused)?;
                let voice = identity.signer.clone().map(|signer| (identity.ca.clone(), signer));
                let succession = self.node.panel.as_ref().map(|it| it.line().succession).unwrap_or_default();
                reply(Warrant {
                    root: identity.root.clone(),
                    voice: voice.filter(|_| card.role == Role::Keeper),
                    succession,
                })
            }
            (ToKeeper::Leads, _) => self.leads().then(|| reply(())).ok_or_else(standing_by)?,
            (ToKeeper::Vouch { subject, host }, Role::Worker) => {
                // A standby may not have heard of the CA's next key. Without the witnesses, it speaks as it knows.
                let keeper = self.node.keeper.clone();
                let _ = tokio::time::timeout(TICK, tokio::spawn(async move { keeper.settle().await })).await;
                reply(cluster.vouch(subject, host).await?)
            }
            (ToKeeper::Certify { host, key, generation }, Role::Worker) => {
                if cluster.ca_generation() < generation {
                    self.node.keeper.settle().await?;
                }
                reply(cluster.issue(host, key).await?)
            }
            (ToKeeper::Renew { address, term_ms, has }, Role::Worker) => {
                reply(self.renew((card.node, facts), address, term_ms, has).await?)
            }
            (ToKeeper::Leave, Role::Worker) => reply(self.release(card.node).await?),
            (ToKeeper::Edit(edit), Role::Worker) => {
                let (keeper, is_note) = (&self.node.keeper, matches!(*edit, Edit::Note { .. }));
                keeper.settle().await?;
                let is_stewards = matches!(*edit, Edit::Change { .. } | Edit::Revise { .. });
                if !self.leads() || is_stewards && keeper.steward() != Some(card.node) {
                    // Another worker may have swept away what this one has stored for it.
                    return Err(Cause::Conflict.because("the change has to be made again, by another node"));
                }
                keeper.perform(*edit).await?;
                reply(if is_note { keeper.records.positions() } else { self.tell_workers().await })
            }
            (ToKeeper::Status, Role::Worker) => reply(self.status().await),
            _ => Err(refused()),
        }
    }

    /// Whether it leads, as far as it knows. What it does as the leader is fenced by the records.
    fn leads(&self) -> bool {
        self.leases.lock().is_some() && self.node.keeper.records.leads()
    }

    /// The witnesses grant the lease that says whose turn it is. With none, a keeper outlasts the one that was leading.
    async fn seek_the_lead(self: Arc<Self>) {
        let Joined { keeper, mesh, panel, term, .. } = &self.node;
        let (clock, others) = (mesh.vault().clock(), Keepers::new(mesh.clone()));
        let mut heard = clock.now();
        loop {
            let _ = keeper.settle().await;
            let is_granted = match panel {
                Some(panel) => panel.lease(Some(*term), *term).await,
                None if keeper.records.leads() => true,
                None => {
                    heard = if others.find_leader(*term).await.is_ok() { clock.now() } else { heard };
                    clock.now().is_past(*term, heard)
                }
            };
            if !keeper.records.leads() {
                self.leases.lock().take().inspect(|_| heard = clock.now());
            }
            if is_granted && !self.leads() && keeper.records.refresh().await.is_ok() {
                let has_led = keeper.records.lead().await.is_ok() && keeper.settle().await.is_ok();
                *self.leases.lock() = has_led.then(|| self.inherit());
            } else if let Some(panel) = panel.as_ref().filter(|_| !self.leads()) {
                // Else two keepers could each keep a part of the witnesses for ever.
                panel.lease(None, *term).await;
                sleep(TICK.mul_f64(f64::from(cloister_crypto::random::<1>()[0]) / 255.0)).await;
            }
            sleep(*term / 5).await;
        }
    }
}
