//! Release-consistent locks: whoever gets one sees all that earlier holders wrote before they let go.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::random;
use cloister_wire::api::Cause;
use cloister_wire::limits;
use cloister_wire::manifest::Consistency;
use cloister_wire::state::Section;
use tokio::sync::OwnedMutexGuard;

use super::bucket::within;
use crate::store::Ask;
use crate::{Bucket, Session, StoreError};

/// A lock that a call holds. Dropping this lets go of it.
pub struct Lock {
    /// `None` once it has been let go.
    session: Option<Arc<Session>>,
    grant: u64,
    /// Whether another worker granted it.
    is_remote: bool,
    /// In a deferred session: the turn at the true lock, which that session keeps to its end.
    turn: Option<OwnedMutexGuard<Option<Lock>>>,
}

impl Lock {
    /// Takes the bucket's lock of that name, unless that takes longer than `wait`. Waiters take turns.
    pub async fn acquire(bucket: &Bucket, name: &str, wait: Duration) -> Result<Option<Self>, StoreError> {
        within("the lock's name", name.len(), limits::KEY)?;
        let (session, name) = (&bucket.session, Section::Values.key(&bucket.name, name.as_bytes()));
        let wait = wait.min(limits::TIMEOUT);
        let Some(deferred) = session.deferred.as_ref().filter(|_| bucket.kind == Consistency::Strong) else {
            return Self::take(session, name, wait).await;
        };
        let kept = session.kept_lock(deferred, name.clone())?;
        let Ok(mut turn) = tokio::time::timeout(wait, kept.lock_owned()).await else { return Ok(None) };
        if turn.is_none() {
            // In a session of its own, or the two would keep each other alive.
            *turn = session.heed(Self::take(&Session::new(session.store.clone()), name, wait).await)?;
            session.seen.lock().grants.extend(turn.as_ref().map(|lock| lock.grant));
        }
        Ok(turn.is_some().then(|| Self { session: None, grant: 0, is_remote: false, turn: Some(turn) }))
    }

    async fn take(session: &Arc<Session>, name: Bytes, wait: Duration) -> Result<Option<Self>, StoreError> {
        let (store, grant) = (&session.store, u64::from_le_bytes(random()));
        session.heed(store.open().await)?;
        // Made first, so that a grant whose answer is lost is given back.
        let lock = Self { session: Some(session.clone()), grant, is_remote: !store.leads(), turn: None };
        let granted = if lock.is_remote {
            store.at_leader(Ask::Acquire { name, grant, wait }).await.map(|told| told.done)
        } else {
            store.grant(name, grant, wait, session).await
        };
        let granted = session.heed(granted)?;
        session.seen.lock().grants.extend(granted.then_some(grant));
        Ok(granted.then_some(lock))
    }

    /// Lets go. It is an error if the lock was lost meanwhile, so that another call may have held it too.
    pub async fn release(mut self) -> Result<(), StoreError> {
        let held = match self.end() {
            Ok(held) => held,
            Err(remote) => remote.await?,
        };
        held.then_some(()).ok_or_else(|| StoreError::refused(Cause::Unavailable, "the lock had been lost"))
    }

    /// Tells whether it was still held, or else gives the work that will.
    #[expect(clippy::result_large_err, reason = "the work is no error, and is awaited at once")]
    fn end(&mut self) -> Result<bool, impl Future<Output = Result<bool, StoreError>> + use<>> {
        let Some(session) = self.session.take() else { return Ok(self.turn.take().is_some()) };
        let (store, grant) = (session.store.clone(), self.grant);
        session.seen.lock().grants.retain(|held| *held != grant);
        if !self.is_remote {
            // The next holder reads the writes that are pending here, and so owes their rounds too.
            store.with(|replica| session.fence(replica));
            return Ok(store.revoke(grant));
        }
        Err(async move {
            let settled = session.settle().await;
            let told = store.at_leader(Ask::Release(grant, store.positions())).await?;
            settled.map(|()| told.done)
        })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let tasks = self.session.as_ref().map(|session| session.store.tasks.clone());
        tasks.zip(self.end().err()).map(|(tasks, remote)| tasks.spawn(remote));
    }
}
