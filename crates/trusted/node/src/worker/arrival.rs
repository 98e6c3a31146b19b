//! Takes in an app from another cluster, under a new key.
//!
//! The app's lineage shows that its owner trusted the sender. This cluster does not, so it checks all that could harm another app.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{PublicKey, SecretKey};
use cloister_keeper::{App, Row};
use cloister_state::Session;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::{Binding, Statement, Subject};
use cloister_wire::audit::{Event, Lineage, Replay};
use cloister_wire::manifest::{Artifact, Consistency, Version};
use cloister_wire::passage::{Passage, Piece};
use cloister_wire::stored::AppRecord;
use cloister_wire::{Format, Label, Signed, limits};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Worker;
use super::tenant::Tenant;
use super::upload::try_out;

/// Offers from strangers that are read at once.
const OFFERS: usize = 8;
/// Departures that an app shows.
const CAME_BY: usize = 16;

pub struct Arrivals {
    /// Those that wait for their next piece.
    waiting: Mutex<HashMap<Binding, Arrival>>,
    offers: Semaphore,
}

impl Default for Arrivals {
    fn default() -> Self {
        Self { waiting: Mutex::default(), offers: Semaphore::new(OFFERS) }
    }
}

/// An app that is being copied here.
pub(super) struct Arrival {
    pub app: Arc<App>,
    tenant: Arc<Tenant>,
    versions: HashSet<Version>,
    /// The bytes that it may still bring: of rows that nodes hold in memory, of its audit log, and of parcels.
    room: [u64; 3],
}

pub(super) fn unproven(cause: impl std::fmt::Display) -> Problem {
    Cause::Forbidden.because(format!("the app's lineage does not hold: {cause}"))
}

fn bad(cause: impl std::fmt::Display) -> Problem {
    Cause::BadRequest.because(format!("a piece of the app is not acceptable: {cause}"))
}

pub(super) fn replay(app: &Label, owner: PublicKey, lineage: &Lineage) -> Result<Replay, Problem> {
    let mut replay = Replay::new(app.clone(), owner);
    lineage.0.iter().try_for_each(|event| replay.take(event)).map(|()| replay).map_err(unproven)
}

impl Worker {
    /// Takes the next piece on a connection. `read` reads it, up to so many bytes.
    pub async fn arrive<F>(self: &Arc<Self>, binding: Binding, read: impl FnOnce(usize) -> F) -> Result<(), Problem>
    where
        F: Future<Output = Result<Piece, Problem>>,
    {
        let (work, arrival) = (self.begin()?, self.arrivals.waiting.lock().remove(&binding));
        let busy = |_| Cause::Unavailable.because("the node has too many apps arriving");
        let _place = arrival.is_none().then(|| self.arrivals.offers.try_acquire()).transpose().map_err(busy)?;
        let piece =
            read((if arrival.is_some() { limits::ARTIFACT } else { limits::VALUE } + limits::MIB) as usize).await?;
        let worker = self.clone();
        // In a task of its own, so that a sender who leaves cannot stop it halfway.
        let taken = tokio::spawn(async move { (worker.take_piece(binding, arrival, piece).await, work).0 });
        taken.await.map_err(|_| Cause::Other.because("the node failed while taking the app"))?
    }

    async fn take_piece(
        self: &Arc<Self>,
        binding: Binding,
        arrival: Option<Arrival>,
        piece: Piece,
    ) -> Result<(), Problem> {
        let arrival = match (piece, arrival) {
            (Piece::Departure { app, departure }, _) => {
                return self.hear_of_departure(&app, departure).await.map(|()| self.wake(&app));
            }
            (Piece::Offer { app, owner, lineage, offer }, _) => {
                let replay = replay(&app, owner, &lineage)?;
                match replay.hear(&offer).map_err(unproven)? {
                    Subject::Offer { app, binding: bound } if bound == binding => {
                        replay.check_move(app, self.keeper.cluster().id())
                    }
                    _ => Err("the offer is for another connection".into()),
                }
                .map_err(unproven)?;
                let _turn = self.turn(&app).await?;
                self.open_arrival((&app, owner), (lineage, replay), binding).await?
            }
            (piece, Some(mut arrival)) => {
                let (_turn, is_last) = (self.turn(&arrival.app.name).await?, matches!(piece, Piece::End));
                self.add(&mut arrival, piece).await?;
                if is_last {
                    return Ok(());
                }
                arrival
            }
            (_, None) => return Err(Cause::Conflict.because("no app is arriving on this connection")),
        };
        self.arrivals.waiting.lock().insert(binding, arrival);
        Ok(())
    }

    /// Reserves the app's name, and gives it a key. The caller has its turn.
    pub(super) async fn open_arrival(
        &self,
        (name, owner): (&Label, PublicKey),
        (lineage, Replay { rules, .. }): (Lineage, Replay),
        binding: Binding,
    ) -> Result<Arrival, Problem> {
        // Anyone can name an admitted key as their successor, so that counts only if it has signed something.
        let has_signed = |event: &Event| matches!(event, Event::Changed(it) if it.verify().is_ok_and(|it| it.2.contains(&rules.owner)));
        let present = if lineage.0.iter().any(has_signed) { rules.owner } else { owner };
        self.keeper.admit_either(present, owner)?;
        let before = self.keeper.app(name.as_str());
        let (mut record, mut writes) =
            before.as_ref().map_or((AppRecord::new(owner), Vec::new()), |it| it.emptied(it.record.clone()));
        if let Some(before) = &before {
            // Whatever comes back has to go on from what was known here, or a key that was replaced could take the name.
            let known = self.keeper.lineage(name).await?;
            let goes_on =
                lineage.0.get(..known.0.len()).is_some_and(|start| Lineage(start.into()).encode() == known.encode());
            if record.owner != owner
                || !goes_on
                || !matches!(before.record.passage, Some(Passage::Arriving { .. } | Passage::Left { .. }))
            {
                return Err(Cause::Forbidden.because(format!("this cluster has, or has had, another app `{name}`")));
            }
            self.arrivals.waiting.lock().retain(|_, other| other.app.name != *name);
            if let Some(key) = &before.record.key {
                self.tenant(before, key).remove().await;
            }
        }
        if before.as_ref().is_none_or(|before| before.record.key.is_none()) {
            self.keeper.check_room(&present, owner)?;
        }
        let key = SecretKey::generate();
        (record.key, record.rules, record.era) = (Some(key.clone()), Some(rules), self.keeper.era());
        let left = match before.as_ref().and_then(|it| it.record.passage.clone()) {
            Some(Passage::Arriving { left, .. }) => left,
            other => other.as_ref().and_then(Passage::departure).cloned(),
        };
        record.passage = Some(Passage::Arriving { binding, is_whole: false, left });
        writes.push((Row::Lineage.of(name), Some(lineage.encode().into())));
        let app = self.keeper.revise((name, before.as_deref()), (record, writes), None).await?;
        let (tenant, room) = (self.tenant(&app, &key), [128 * limits::MIB, limits::AUDIT, 2 * limits::QUEUE_BYTES]);
        tenant.state.set_quota(self.keeper.quota(&app));
        Ok(Arrival { app, tenant, versions: HashSet::new(), room })
    }

    /// The caller has the app's turn.
    pub(super) async fn add(
        &self,
        Arrival { app, tenant, versions, room }: &mut Arrival,
        piece: Piece,
    ) -> Result<(), Problem> {
        if self.keeper.app(app.name.as_str()).is_none_or(|now| now.stamp() != app.stamp()) {
            return Err(Cause::Conflict.because("the app has been changed while it arrived"));
        }
        let mut spend = |kind: usize, bytes: usize| {
            room[kind]
                .checked_sub(bytes as u64 + 256)
                .map(|left| room[kind] = left)
                .ok_or_else(|| bad("the app is too large"))
        };
        match piece {
            Piece::Rows(rows) => {
                let mut writes = Vec::new();
                for (key, value) in rows {
                    spend(usize::from(key.starts_with(b"~")), key.len() + value.len())?;
                    writes.push((key.clone(), Some(app.check_row(&key, value, versions).map_err(bad)?)));
                }
                *app = self.keeper.revise((&app.name, Some(app)), (app.record.clone(), writes), None).await?;
            }
            Piece::Record(record) => {
                let record = app.adopted(*record, versions).map_err(bad)?;
                *app = self.keeper.revise((&app.name, Some(app)), (record, Vec::new()), None).await?;
                // A sweep that began before the record named the plugins has to end first.
                for plugins in &tenant.plugins {
                    drop(plugins.hold().await);
                }
            }
            Piece::Artifact(bytes) => {
                let (artifact, mut places) = (Artifact::of(&bytes), HashSet::new());
                for (_, manifest) in Vec::from_iter(app.kept()) {
                    if manifest.artifacts().contains(&artifact) && places.insert(manifest.shared.get(&artifact.digest))
                    {
                        tenant.depot(manifest, artifact.digest).put(artifact.digest, &bytes).await?;
                    }
                }
            }
            Piece::Compile => {
                if let Some((_, manifest)) = app.current() {
                    try_out(tenant, manifest, &HashMap::new()).await?;
                }
            }
            Piece::State(writes) => {
                let fits = |(key, value): &(Bytes, Option<Bytes>)| {
                    (1..=limits::KEY + 256).contains(&(key.len() as u64))
                        && value.iter().all(|it| it.len() as u64 <= limits::VALUE)
                };
                let session = Session::new(tenant.state.clone());
                writes.iter().all(fits).then_some(()).ok_or_else(|| bad("a row of its state is too large"))?;
                session.commit(Consistency::Strong, Vec::new(), writes).await?;
                session.settle().await?;
            }
            Piece::Parcel(name, bytes) => {
                spend(2, bytes.len())?;
                tenant.queue.shelf().put(name, &bytes).await?;
            }
            Piece::End => {
                app.check_whole().map_err(bad)?;
                self.keeper.check_fit(app).await?;
                tenant.queue.resettle().await?;
                let note = |record: &mut AppRecord| {
                    if let Some(Passage::Arriving { is_whole, .. }) = &mut record.passage {
                        *is_whole = true;
                    }
                };
                *app = self.keeper.amend(app, note, None).await?;
            }
            Piece::Offer { .. } | Piece::Departure { .. } => return Err(bad("it is out of order")),
        }
        Ok(())
    }

    async fn hear_of_departure(&self, name: &Label, departure: Signed<Statement>) -> Result<(), Problem> {
        let unknown = || Cause::Forbidden.because("no app is waiting for that departure");
        let (_turn, app) = (self.turn(name).await?, self.keeper.app(name.as_str()).ok_or_else(unknown)?);
        if app.record.came_by.iter().any(|known| known.digest() == departure.digest()) {
            return self.tend(app).await.map(drop);
        }
        let (mut replay, event) =
            (replay(name, app.record.owner, &self.keeper.lineage(name).await?)?, Event::Stated(departure.clone()));
        match (replay.hear(&departure), &app.record.passage) {
            (
                Ok(Subject::Departure { to, binding, .. }),
                Some(Passage::Arriving { binding: own, is_whole: true, .. }),
            ) if (to, binding) == (self.keeper.cluster().id(), *own) => {}
            _ => return Err(unknown()),
        }
        replay.take(&event).map_err(unproven)?;
        let note = |record: &mut AppRecord| {
            record.rules.iter_mut().for_each(|rules| rules.note_move());
            record.came_by.push(departure);
            record.came_by.drain(..record.came_by.len().saturating_sub(CAME_BY));
        };
        // The sender drops its capsule on this answer, so there has to be one here.
        self.tend(self.settle_in(&app, note, event).await?).await.map(drop)
    }

    /// Sends the envelopes of the calls that an app has brought along. Housekeeping does so too, later.
    pub(super) fn wake(self: &Arc<Self>, app: &Label) {
        let Some((stage, release)) = self.release_of(app.as_str()).and_then(|it| Some((self.stage(&it).ok()?, it)))
        else {
            return;
        };
        tokio::spawn(async move {
            release.tenant.state.open().await.map(drop).ok()?;
            release.tenant.queue.tidy(&stage).await.ok()
        });
    }

    /// Lets an app serve that has come whole.
    pub(super) async fn settle_in(
        &self,
        app: &App,
        edit: impl FnOnce(&mut AppRecord),
        event: Event,
    ) -> Result<Arc<App>, Problem> {
        app.check_whole().map_err(bad)?;
        self.keeper.amend(app, |record| (edit(record), record.passage = None).1, Some(event)).await
    }
}
