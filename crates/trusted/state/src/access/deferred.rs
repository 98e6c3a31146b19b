//! A session whose writes to strong buckets take effect all at its end, and only if all that it read still holds.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::api::Cause;
use cloister_wire::limits;
use cloister_wire::manifest::Consistency;
use cloister_wire::state::{Found, Read, Writes};
use parking_lot::Mutex;

use super::overlay::Overlay;
use crate::{Lock, Session, Store, StoreError};

/// Is told the bytes of memory that are held, and tells whether so many may be.
type Budget = Box<dyn FnMut(u64) -> bool + Send>;

pub(super) struct Deferred {
    overlay: Overlay,
    budget: Budget,
    /// The locks of strong buckets that it has taken. Others get them only once its writes can be seen.
    locks: HashMap<Bytes, Kept>,
}

/// The calls that share a session take turns at this.
pub(super) type Kept = Arc<tokio::sync::Mutex<Option<Lock>>>;

impl Session {
    /// A session that keeps its writes to strong buckets until [`Session::apply`].
    pub fn deferred(store: Store, budget: impl FnMut(u64) -> bool + Send + 'static) -> Arc<Self> {
        let deferred = Deferred { overlay: Overlay::default(), budget: Box::new(budget), locks: HashMap::new() };
        Arc::new(Self {
            store,
            seen: Mutex::default(),
            deferred: Some(Box::new(deferred.into())),
            guarding: Mutex::default(),
        })
    }

    /// Makes the writes that were kept, and tells whether it did. It does not if anything that was read has changed.
    pub async fn apply(self: &Arc<Self>) -> Result<bool, StoreError> {
        let overlay = self.deferred.as_ref().map(|it| std::mem::take(&mut it.lock().overlay));
        let (checks, writes) = overlay.unwrap_or_default().into_commit();
        self.commit_now(Consistency::Strong, checks, writes).await
    }

    /// Drops the writes that were kept, and tells whether all that was read still holds.
    pub async fn abandon(self: &Arc<Self>) -> Result<bool, StoreError> {
        let overlay = self.deferred.as_ref().map(|it| std::mem::take(&mut it.lock().overlay));
        self.commit_now(Consistency::Strong, overlay.unwrap_or_default().into_commit().0, Vec::new()).await
    }

    pub(super) fn kept_lock(&self, it: &Mutex<Deferred>, name: Bytes) -> Result<Kept, StoreError> {
        let mut it = it.lock();
        let kept = it.locks.entry(name).or_default().clone();
        self.pay(&mut it).map(|()| kept)
    }

    pub(super) async fn read_deferred(
        self: &Arc<Self>,
        it: &Mutex<Deferred>,
        read: &Read,
    ) -> Result<Found, StoreError> {
        self.seen.lock().review()?;
        if let Some(found) = it.lock().overlay.answer(read) {
            return Ok(found);
        }
        let beneath = self.read_now(Consistency::Strong, read).await?;
        let mut it = it.lock();
        it.overlay.learn(read, beneath).and_then(|found| self.pay(&mut it).map(|()| found))
    }

    pub(super) async fn commit_deferred(
        self: &Arc<Self>,
        it: &Mutex<Deferred>,
        checks: Vec<(Read, Found)>,
        writes: Writes,
    ) -> Result<bool, StoreError> {
        for (read, _) in &checks {
            self.read_deferred(it, read).await?;
        }
        // Functions that call each other share a session, so checking and writing are one act.
        let mut it = it.lock();
        if checks.iter().any(|(read, found)| it.overlay.answer(read).as_ref() != Some(found)) {
            return Ok(false);
        }
        it.overlay.write(writes).and_then(|()| self.pay(&mut it)).map(|()| true)
    }

    /// The overlay has changed by now, so going over the budget ends the call.
    fn pay(&self, Deferred { overlay, budget, locks }: &mut Deferred) -> Result<(), StoreError> {
        if budget(overlay.memory() as u64 + 2 * limits::KEY * locks.len() as u64) {
            return Ok(());
        }
        let full =
            StoreError::refused(Cause::Unavailable, "the app has no memory left for what this call reads and writes");
        Err(self.seen.lock().failure.get_or_insert(full).clone())
    }
}
