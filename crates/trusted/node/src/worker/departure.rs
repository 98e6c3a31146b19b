//! Moves an app to another cluster. It is copied while it serves, and its calls wait only for the last writes.
//!
//! One write to the records here gives it up. Before that it stays here whatever fails, and after that it is whole there.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::Name;
use cloister_keeper::{App, Row};
use cloister_state::{Session, Shelf, Store};
use cloister_wire::api::{Cause, Moved, Problem};
use cloister_wire::attestation::Subject;
use cloister_wire::audit::Event;
use cloister_wire::passage::{Passage, Piece};
use cloister_wire::peer::ToWorker;
use cloister_wire::state::{Read, Writes};
use cloister_wire::stored::AppRecord;
use cloister_wire::{Label, Origin, limits};
use tokio::time::{sleep, timeout};

use super::Worker;
use super::courier::Courier;
use super::tenant::Tenant;
use super::tending::artifacts;

/// Calls are stopped once a pass has had so few keys to send again, or after so many passes.
const FEW_KEYS: usize = 1000;
const PASSES: usize = 8;
/// Bytes past which a piece ends. With one more row, it is still within the limit on writes.
const PIECE: usize = 512 << 10;

/// Where the pieces of an app go.
pub(super) trait Sink: Send {
    fn take(&mut self, piece: Piece) -> impl Future<Output = Result<(), Problem>> + Send;

    /// Takes rows of state, in pieces of a size that one commit can hold.
    fn take_rows(&mut self, rows: Writes) -> impl Future<Output = Result<(), Problem>> + Send {
        async move {
            let (mut piece, mut bytes, count) = (Writes::new(), 0, rows.len());
            for (at, (key, value)) in rows.into_iter().enumerate() {
                bytes += key.len() + value.as_ref().map_or(0, Bytes::len) + 16;
                piece.push((key, value));
                if bytes >= PIECE || at + 1 == count {
                    self.take(Piece::State(std::mem::take(&mut piece))).await?;
                    bytes = 0;
                }
            }
            Ok(())
        }
    }
}

impl Sink for Courier {
    fn take(&mut self, piece: Piece) -> impl Future<Output = Result<(), Problem>> + Send {
        self.send(piece)
    }
}

/// Sends all rows of a store.
pub(super) async fn copy_state(state: &Store, to: &mut impl Sink) -> Result<(), Problem> {
    let (session, mut next) = (Session::new(state.clone()), Some(Bytes::new()));
    while let Some(from) = next {
        let found =
            session.read_local(&Read::Range { prefix: Bytes::new(), from, limit: limits::SCAN, values: true }).await?;
        session.settle().await?;
        to.take_rows(found.entries.into_iter().map(|(key, value)| (key, Some(value))).collect()).await?;
        next = found.next;
    }
    Ok(())
}

/// Sends the parcels that have not been `sent`.
pub(super) async fn copy_parcels(shelf: &Shelf, sent: &mut HashSet<Name>, to: &mut impl Sink) -> Result<(), Problem> {
    for name in shelf.list().await? {
        if !sent.contains(&name)
            && let Some(bytes) = shelf.get(name, "the data of a queued call").await?
        {
            to.take(Piece::Parcel(name, bytes)).await?;
            sent.insert(name);
        }
    }
    Ok(())
}

/// Sends the rows that have been written since it was last called, and gives their number.
async fn copy_changes(state: &Store, to: &mut Courier) -> Result<usize, Problem> {
    let (session, keys) = (Session::new(state.clone()), Vec::from_iter(state.take_watched()?));
    let (mut rows, mut bytes) = (Writes::new(), 0);
    for (at, key) in keys.iter().enumerate() {
        let value = session.read_local(&Read::Key(key.clone())).await?.entries.pop().map(|(_, value)| value);
        bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        rows.push((key.clone(), value));
        if bytes >= PIECE || at + 1 == keys.len() {
            session.settle().await?;
            to.take_rows(std::mem::take(&mut rows)).await?;
            bytes = 0;
        }
    }
    Ok(keys.len())
}

impl Worker {
    /// The apps that may move.
    pub fn movable(&self) -> Vec<Label> {
        let apps = self.keeper.apps().into_iter().filter(|app| app.rules.moves.is_some() && app.record.key.is_some());
        apps.map(|app| app.name.clone()).collect()
    }

    /// Waits while an app is on its way, and then checks that it is here.
    pub async fn await_passage(&self, name: &str) -> Result<(), Problem> {
        let check = || self.keeper.app(name).map_or(Ok(()), |app| app.check_at_home());
        if check().is_ok() {
            return Ok(());
        }
        let settled = async {
            while let changed = self.keeper.changed.notified()
                && self.keeper.app(name).is_some_and(|app| app.record.passage.as_ref().is_some_and(Passage::is_brief))
            {
                changed.await;
            }
        };
        let _ = Box::pin(timeout(limits::PASSAGE_TIMES[1], settled)).await;
        check()
    }

    /// Moves an app to the cluster at `url`, if its rules allow that one.
    pub async fn send_away(self: &Arc<Self>, name: Label, url: Origin) -> Result<Moved, Problem> {
        // In a task of its own, so that a caller who leaves cannot stop it halfway.
        let (work, worker) = (self.begin()?, self.clone());
        let moving = tokio::spawn(async move {
            let (_work, _turn) = (work, worker.turn(&name).await?);
            let app =
                || worker.keeper.app(name.as_str()).ok_or_else(|| Cause::NotFound.because("there is no such app"));
            let before = worker.tend(app()?).await?;
            let (release, moved) = (worker.release(&before), worker.depart(&before, url).await);
            if let Some(release) = release.filter(|_| moved.is_err() && worker.is_steward()) {
                release.tenant.state.unwatch();
                // What is read here decides: the write that gives the app up may have landed.
                let _ = async {
                    worker.keeper.settle().await?;
                    worker.tend(app()?).await
                }
                .await;
            }
            moved
        });
        moving.await.map_err(|_| Cause::Other.because("the node failed while moving the app"))?
    }

    async fn depart(&self, app: &Arc<App>, url: Origin) -> Result<Moved, Problem> {
        let (name, cluster) = (&app.name, self.keeper.cluster());
        app.check_at_home().and_then(|()| self.keeper.check_thawed(app))?;
        let release = self.release(app).ok_or_else(|| Cause::NotFound.because(format!("there is no app `{name}`")))?;
        let (tenant, mut courier) = (&release.tenant, self.reach_destination(app, url).await?);
        let (binding, to, url) = (courier.binding, courier.node.cluster, courier.url.clone());
        let offer = cluster.state_that(Subject::Offer { app: app.id, binding }).await?;
        let (owner, lineage) = (app.record.owner, self.keeper.lineage(name).await?);
        courier.send(Piece::Offer { app: name.clone(), owner, lineage, offer }).await?;

        let ([own, archive], entries) = (Row::prefixes(name), self.keeper.audit_head(app).await?.length);
        for prefix in [own, archive.clone()] {
            self.copy_rows(name, (&prefix, Bytes::new()), &mut courier).await?;
        }
        let past_eras = app.record.past_eras.saturating_add(app.record.era.number);
        courier.send(Piece::Record(AppRecord { past_eras, ..app.record.clone().keyless() }.into())).await?;
        for (digest, manifest) in artifacts(app) {
            courier.send(Piece::Artifact(tenant.artifact(manifest, digest).await?)).await?;
        }
        courier.send(Piece::Compile).await?;
        let (state, mut parcels) = (&tenant.state, HashSet::new());
        state.watch().await?;
        copy_state(state, &mut courier).await?;
        copy_parcels(tenant.queue.shelf(), &mut parcels, &mut courier).await?;
        for _ in 0..PASSES {
            if copy_changes(state, &mut courier).await? <= FEW_KEYS {
                break;
            }
        }

        let app = self.keeper.amend(app, |record| record.passage = Some(Passage::Leaving), None).await?;
        courier.patience = limits::HOST_TIME;
        let _ = timeout(limits::PASSAGE_TIMES[0], self.await_idle(&app, tenant)).await;
        state.halt().await?;
        copy_changes(state, &mut courier).await?;
        copy_parcels(tenant.queue.shelf(), &mut parcels, &mut courier).await?;
        self.copy_rows(name, (&archive, Row::Entry(Some(entries)).of(name)), &mut courier).await?;
        courier.send(Piece::End).await?;

        let departure = cluster.state_that(Subject::Departure { app: app.id, to, url: url.clone(), binding }).await?;
        let (record, writes) = app.emptied(app.record.clone());
        let record =
            AppRecord { passage: Some(Passage::Left { departure: departure.clone(), is_heard: false }), ..record };
        let left = self.keeper.revise((name, Some(&app)), (record, writes), Some(Event::Stated(departure))).await?;
        let heard = self.tell(&left, &mut courier).await;
        self.release(&left);
        // Until it has heard, the shares may be all that could bring the app back.
        heard?;
        tenant.remove().await;
        self.drop_capsule(&app, &left).await;
        let _ = self.sweeping(tenant.own.keep_only(Vec::new(), None)).await;
        tenant.plugins.iter().for_each(|plugins| plugins.note_rubbish());
        Ok(Moved { cluster: to, url })
    }

    async fn reach_destination(&self, app: &App, url: Origin) -> Result<Courier, Problem> {
        let (name, cluster) = (&app.name, self.keeper.cluster());
        let unapproved = format!(
            "nobody has approved a move of `{name}`; its owner or its board can, with `cloister upgrade {name}`"
        );
        let moves = app.rules.moves.as_ref().ok_or_else(|| Cause::Forbidden.because(unapproved))?;
        let courier = Courier::open(url, moves, app.record.time_ms).await?;
        let needs_witnesses = app.current().is_some_and(|(_, manifest)| manifest.witnessed)
            || moves.to.is_none() && !cluster.roster().witnesses.is_empty();
        if courier.node.cluster == cluster.id() {
            Err(Cause::Invalid.because(format!("`{name}` is on that cluster already")))
        } else if needs_witnesses && courier.node.roster.witnesses.is_empty() {
            Err(Cause::Untrusted
                .because(format!("`{name}` has witnesses here, and the cluster at {} has none", courier.url)))
        } else {
            Ok(courier)
        }
    }

    async fn copy_rows(&self, app: &Label, (prefix, from): (&Bytes, Bytes), to: &mut Courier) -> Result<(), Problem> {
        let mut next = Some(from);
        while let Some(from) = next {
            let rows;
            (rows, next) = self.rows(app, prefix, from).await?;
            to.send(Piece::Rows(rows)).await?;
        }
        Ok(())
    }

    async fn await_idle(&self, app: &App, tenant: &Tenant) {
        let Some(asked) = app.record.key.as_ref().map(|key| ToWorker::IsIdle(super::tenant::name(key))) else { return };
        while !tenant.line.is_idle() || self.ask_others(&asked).await.contains(&Some(false)) {
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// Lets the new cluster serve an app that has left, if it has not heard of that yet.
    pub(super) async fn tell_of_departure(&self, app: &Arc<App>) -> Result<Arc<App>, Problem> {
        let (Err(Problem { moved: Some(moved), .. }), Some(moves)) = (app.check_at_home(), &app.rules.moves) else {
            return Ok(app.clone());
        };
        let mut courier = Courier::open(moved.url, moves, app.record.time_ms).await?;
        courier.patience = limits::HOST_TIME;
        self.tell(app, &mut courier).await
    }

    async fn tell(&self, app: &Arc<App>, courier: &mut Courier) -> Result<Arc<App>, Problem> {
        let Some(Passage::Left { departure, .. }) = app.record.passage.clone() else { return Ok(app.clone()) };
        courier.send(Piece::Departure { app: app.name.clone(), departure: departure.clone() }).await?;
        self.keeper.amend(app, |record| record.passage = Some(Passage::Left { departure, is_heard: true }), None).await
    }
}
