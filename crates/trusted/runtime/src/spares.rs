//! Instances that wait for another call on their connection. No other connection or client can reach them.

use std::sync::{Arc, Weak};

use cloister_crypto::Digest;
use cloister_wire::limits;
use parking_lot::Mutex;
use wasmtime::Store;
use wasmtime::component::Instance;

use crate::function::Function;
use crate::instance::Berth;
use crate::lanes::TICKS_PER_SLICE;
use crate::sandbox::Sandbox;
use crate::share::Lease;

/// Held by all that still belongs to a call of a reusable instance, such as its answer and its receipt.
pub(crate) type Turn = Option<Arc<()>>;

/// Tells apart the clients of a proxy that share one connection.
pub type Client = Option<Digest>;

/// An instance between two calls.
pub(crate) struct Warm {
    pub store: Store<Sandbox>,
    pub instance: Instance,
}

struct Spare {
    warm: Warm,
    berth: Arc<Berth>,
    client: Client,
    _place: Lease,
    is_stale: bool,
}

/// Those of one connection.
#[derive(Default)]
pub struct Spares(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    spares: Vec<Spare>,
    is_watched: bool,
}

fn is_sound(berth: &Berth) -> bool {
    berth.meter.failure().is_none() && berth.meter.session.as_ref().is_none_or(|session| session.is_clean())
}

impl Spares {
    /// Keeps an instance, unless it has failed, holds a lock or is nearly full, or calls may need its room.
    pub(crate) fn put(self: &Arc<Self>, client: Client, mut warm: Warm, berth: Arc<Berth>) {
        let share = &berth.meter.share;
        let pools = [share.pools(|budget| &budget.memory), share.pools(|budget| &budget.slots)];
        let has_room = pools.as_flattened().iter().all(|pool| pool.used() <= pool.limit() / 4 * 3);
        let place = share.lease(|budget| &budget.spares, 1).filter(|_| has_room);
        let Some(place) = place.filter(|_| is_sound(&berth) && warm.store.data_mut().is_fit_for_reuse()) else {
            return drop(warm);
        };
        let mut waiting = self.0.lock();
        waiting.spares.push(Spare { warm, berth, client, _place: place, is_stale: false });
        if !std::mem::replace(&mut waiting.is_watched, true) {
            tokio::spawn(expire(Arc::downgrade(self)));
        }
    }

    /// The instance of `function` that `client` has used last, of those whose last call is wholly over.
    pub(crate) fn take(&self, client: Client, function: &Arc<Function>) -> Option<(Warm, Arc<Berth>)> {
        let fits = |Spare { warm, berth, .. }: &Spare| {
            Arc::ptr_eq(&warm.store.data().function, function)
                && Arc::strong_count(berth) == 1
                && berth.turn.as_ref().is_some_and(|turn| Arc::strong_count(turn) == 1)
                && berth.meter.gate().is_none()
                && is_sound(berth)
        };
        let mut waiting = self.0.lock();
        let place = waiting.spares.iter().rposition(|spare| spare.client == client && fits(spare))?;
        let spare = &mut waiting.spares[place];
        let berth = Arc::get_mut(&mut spare.berth)?;
        berth.earlier_calls = berth.earlier_calls.map(|calls| calls + 1);
        berth.meter.renew();
        berth.console.renew();
        spare.warm.store.set_epoch_deadline(TICKS_PER_SLICE);
        let Spare { warm, berth, .. } = waiting.spares.remove(place);
        Some((warm, berth))
    }
}

async fn expire(spares: Weak<Spares>) {
    loop {
        tokio::time::sleep(limits::SPARE_TIME).await;
        let Some(spares) = spares.upgrade() else { return };
        let mut waiting = spares.0.lock();
        waiting.spares.retain_mut(|spare| !std::mem::replace(&mut spare.is_stale, true));
        waiting.is_watched = !waiting.spares.is_empty();
        if !waiting.is_watched {
            return;
        }
    }
}
