//! The queue's rows in the app's state. `docs/formats.md` lists them.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey};
use cloister_state::{Lock, Session};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::manifest::Consistency::Strong;
use cloister_wire::queue::RunId;
use cloister_wire::run::{Parcel, Record, Totals};
use cloister_wire::state::{Found, QUEUE_ROWS, Read};
use cloister_wire::{Format, Malformed, limits};
use tokio::sync::MutexGuard;

use super::Queue;

/// A key. Where a part is `None`, it is what all such keys start with.
#[derive(Clone, Copy)]
pub(super) enum Key {
    Totals,
    Record(Option<RunId>),
    /// Lists a caller's calls.
    Caller(PublicKey, Option<RunId>),
    /// Holds the id of the queued call with this idempotency key.
    Repeat(Digest),
    Kept(RunId),
    Parcel(RunId, Option<Parcel>),
    /// A step whose envelope may not have been pushed, or a call that may not have been concluded.
    Owed(Option<(RunId, u32)>),
    /// When to look whether a call can be forgotten.
    Expiry(Option<(u64, RunId)>),
}

impl Key {
    pub fn bytes(self) -> Bytes {
        let id = |id: Option<RunId>| id.map_or(Vec::new(), |id| id.0.into());
        let parcel = |parcel: Parcel| [&parcel.name.0[..], &parcel.size.to_be_bytes()].concat();
        let (kind, first, second) = match self {
            Self::Totals => (b't', Vec::new(), None),
            Self::Record(run) => (b'r', id(run), None),
            Self::Caller(caller, run) => (b'c', caller.0.into(), Some(id(run))),
            Self::Repeat(key) => (b'k', key.0.into(), None),
            Self::Kept(run) => (b'a', run.0.into(), None),
            Self::Parcel(run, it) => (b'p', run.0.into(), it.map(parcel)),
            Self::Owed(it) => (b'o', id(it.map(|it| it.0)), it.map(|it| it.1.to_be_bytes().into())),
            Self::Expiry(it) => {
                (b'x', it.map_or(Vec::new(), |it| it.0.to_be_bytes().into()), it.map(|it| it.1.0.into()))
            }
        };
        [&[QUEUE_ROWS, kind][..], &first, &second.unwrap_or_default()].concat().into()
    }
}

/// The two fields that a key ends in.
pub(super) fn fields<const A: usize, const B: usize>(key: &[u8]) -> Result<([u8; A], [u8; B]), Problem> {
    let fields = key.split_last_chunk().and_then(|(rest, second)| Some((*rest.last_chunk()?, *second)));
    fields.ok_or_else(|| unreadable(Malformed::Shape("key of the queue")))
}

pub(super) fn unreadable(cause: Malformed) -> Problem {
    Cause::Unavailable.because(cause)
}

/// Nothing that was read here may be acted on before it is settled.
pub(super) struct Rows(Arc<Session>);

/// Changes that take effect together.
pub(super) struct Edit<'a> {
    rows: Rows,
    turn: (Option<Lock>, MutexGuard<'a, ()>),
}

impl Queue {
    pub(super) fn rows(&self) -> Rows {
        Rows(Session::new(self.store.clone()))
    }

    pub(super) async fn edit(&self) -> Result<Edit<'_>, Problem> {
        self.edit_in(Session::deferred(self.store.clone(), |_| true)).await
    }

    /// Together with what a function has written in `session`.
    pub(super) async fn edit_in(&self, session: Arc<Session>) -> Result<Edit<'_>, Problem> {
        let (own, mut shared) = (self.turn.lock().await, None);
        if !self.store.is_alone() {
            let busy = || Cause::Unavailable.because("the other workers keep the queue busy");
            shared = Some(Lock::slot(&self.store, "/queue", 1, limits::QUEUE_TIME).await?.ok_or_else(busy)?);
        }
        Ok(Edit { turn: (shared, own), rows: Rows(session) })
    }
}

impl Rows {
    pub async fn bytes(&self, key: Key) -> Result<Option<Bytes>, Problem> {
        Ok(self.0.read(Strong, &Read::Key(key.bytes())).await?.entries.pop().map(|(_, value)| value))
    }

    pub async fn get<T: Format>(&self, key: Key) -> Result<Option<T>, Problem> {
        self.bytes(key).await?.map(|bytes| T::decode(&bytes)).transpose().map_err(unreadable)
    }

    pub async fn record(&self, id: RunId) -> Result<Option<Record>, Problem> {
        self.get(Key::Record(Some(id))).await
    }

    pub async fn totals(&self) -> Result<Totals, Problem> {
        Ok(self.get(Key::Totals).await?.unwrap_or_default())
    }

    /// Up to `limit` keys that start with `prefix`, from `from` on.
    pub async fn keys(&self, prefix: Key, mut from: Bytes, limit: u32) -> Result<Vec<Bytes>, Problem> {
        loop {
            match self.0.read(Strong, &Read::Range { prefix: prefix.bytes(), from, limit, values: false }).await? {
                Found { entries, next: Some(next) } if entries.is_empty() => from = next,
                found => return Ok(found.entries.into_iter().map(|(key, _)| key).collect()),
            }
        }
    }

    pub async fn settle(&self) -> Result<(), Problem> {
        Ok(self.0.settle().await?)
    }

    pub fn session(&self) -> &Session {
        &self.0
    }
}

impl Deref for Edit<'_> {
    type Target = Rows;

    fn deref(&self) -> &Rows {
        &self.rows
    }
}

impl Edit<'_> {
    pub async fn write(&self, key: Key, value: Option<Bytes>) -> Result<(), Problem> {
        Ok(self.rows.0.commit(Strong, Vec::new(), vec![(key.bytes(), value)]).await.map(drop)?)
    }

    pub async fn set(&self, key: Key, value: &impl Format) -> Result<(), Problem> {
        self.write(key, Some(value.encode().into())).await
    }

    /// Adds a row whose key says all.
    pub async fn mark(&self, key: Key) -> Result<(), Problem> {
        self.write(key, Some(Bytes::new())).await
    }

    pub async fn delete(&self, key: Key) -> Result<(), Problem> {
        self.write(key, None).await
    }

    pub async fn count(&self, change: impl FnOnce(&mut Totals)) -> Result<(), Problem> {
        let mut totals = self.totals().await?;
        change(&mut totals);
        self.set(Key::Totals, &totals).await
    }

    /// Makes the changes durable, and tells whether it did. It does not if anything that was read has changed.
    pub async fn try_commit(self) -> Result<bool, Problem> {
        let is_made = self.rows.0.apply().await?;
        drop(self.turn);
        self.rows.settle().await.map(|()| is_made)
    }

    pub async fn commit(self) -> Result<(), Problem> {
        let overtaken = || Cause::Unavailable.because("another worker has changed the queue meanwhile");
        self.try_commit().await?.then_some(()).ok_or_else(overtaken)
    }
}
