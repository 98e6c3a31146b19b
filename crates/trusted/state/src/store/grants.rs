//! The locks, slots and leases that a leader grants. They are in its memory, and end with its term.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use cloister_wire::host::Fault;
use cloister_wire::limits;
use futures::FutureExt;
use futures::future::{Either, select};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, oneshot};

use super::Store;
use crate::lease::TICK;
use crate::replica::Grant;
use crate::{Session, StoreError};

/// Each holder takes an equal share of these, so a limit can change while others hold theirs.
const SHARES: u32 = limits::COPIES * limits::COPIES;

/// What a call asks for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub name: Bytes,
    /// How many may hold it at once.
    pub copies: u32,
    pub grant: u64,
    pub wait: Duration,
    /// The holder's term, if it has to renew.
    pub term: Option<Duration>,
}

impl Store {
    /// Grants a claim, unless that takes longer than it would wait. `None` means that another worker leads by now.
    pub(crate) async fn grant(&self, claim: Claim, to: &Session) -> Result<Option<bool>, StoreError> {
        let lock = {
            let mut locks = self.locks.lock();
            // Sweeping only when the map would grow keeps the cost constant on average.
            if locks.len() == locks.capacity() {
                locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            }
            locks.entry(claim.name).or_insert_with(|| Arc::new(Semaphore::new(SHARES as usize))).clone()
        };
        let share = pin!(lock.acquire_many_owned(SHARES / claim.copies.clamp(1, limits::COPIES)));
        let (waiting, withdrawn) = oneshot::channel();
        self.claims.lock().insert(claim.grant, waiting);
        let waited = tokio::time::timeout(
            claim.wait,
            select(share, withdrawn).map(|it| match it {
                Either::Left((permit, _)) => permit.ok(),
                Either::Right(_) => None,
            }),
        );
        let (waited, is_wanted) = (waited.await, self.claims.lock().remove(&claim.grant).is_some());
        let Some(permit) = waited.ok().flatten().filter(|_| is_wanted) else { return Ok(Some(false)) };
        if !self.leads() {
            return Ok(None);
        }
        let term = self.term();
        if !self.is_alone() && self.granting.load(Relaxed) != term + 1 {
            self.lead().await?;
            self.granting.store(term + 1, Relaxed);
        }
        let renewed = claim.term.map(|_| self.vault.clock().now()).unwrap_or_default();
        self.with(|replica| {
            if replica.term != term {
                return Err(StoreError::Fault(Fault::Conflict));
            }
            replica.grants.insert(claim.grant, Grant { _permit: permit, renewed });
            to.fence(replica);
            Ok(())
        })?;
        claim.term.map(|term| self.tasks.spawn(self.clone().expire(claim.grant, term)));
        Ok(Some(true))
    }

    async fn expire(self, grant: u64, term: Duration) {
        while let Some(renewed) = self.with(|replica| replica.grants.get(&grant).map(|it| it.renewed)) {
            if self.vault.clock().now().is_past(term, renewed) {
                self.revoke(grant);
            }
            tokio::time::sleep(TICK.min(term)).await;
        }
    }

    /// Tells whether all of `grants` still hold. That stands once `to` has settled.
    pub(crate) fn hold(&self, grants: &[u64], to: &Session) -> bool {
        self.with(|replica| {
            to.fence(replica);
            grants.iter().all(|grant| replica.grants.contains_key(grant))
        })
    }

    pub(crate) fn extend(&self, grant: u64) {
        let now = self.vault.clock().now();
        self.with(|replica| replica.grants.get_mut(&grant).into_iter().for_each(|it| it.renewed = now));
    }

    /// Ends a grant, or the wait for it. Tells whether it still held.
    pub(crate) fn revoke(&self, grant: u64) -> bool {
        self.claims.lock().remove(&grant);
        self.with(|replica| replica.grants.remove(&grant)).is_some()
    }
}
