//! Forgets calls whose time is over, and closes their windows so that they cannot come again.

use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::api::Problem;
use cloister_wire::queue::RunId;
use cloister_wire::run::Kept;
use cloister_wire::{limits, unix_millis};
use futures::{StreamExt, TryStreamExt, stream};

use super::rows::{Key, fields};
use super::{Queue, WHOLE};
use crate::Stage;

/// Calls that are forgotten at once, so that they share their commits.
const AT_ONCE: usize = 64;

impl Queue {
    /// To be called now and then. It does nothing for an app whose state this worker has not used, or another leads.
    pub async fn tidy(&self, stage: &Arc<dyn Stage>) -> Result<(), Problem> {
        if !self.store.is_open() || !self.store.leads() && stage.is_led() {
            return Ok(());
        }
        let (now, mut from) = (unix_millis(), Bytes::new());
        loop {
            let keys = self.rows().keys(Key::Expiry(None), from, limits::SCAN).await?;
            let visit = |key: &Bytes| fields(key).map(|(time, id)| (u64::from_be_bytes(time), RunId(id)));
            let mut due = keys.iter().map(visit).collect::<Result<Vec<_>, _>>()?;
            due.retain(|(time, _)| *time <= now);
            let Some(last) = due.last() else { return self.pay(stage, None).await };
            from = [&Key::Expiry(Some(*last)).bytes()[..], &[0]].concat().into();
            stream::iter(due)
                .map(|visit| self.forget(visit, now))
                .buffer_unordered(AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
    }

    async fn forget(&self, (time, id): (u64, RunId), now: u64) -> Result<(), Problem> {
        let Some(_occupied) = self.occupy(id, WHOLE) else { return Ok(()) };
        let edit = self.edit().await?;
        let (record, kept) = (edit.record(id).await?, edit.get::<Kept>(Key::Kept(id)).await?);
        let until = record.as_ref().map(|record| record.result.map_or(u64::MAX, |(_, until)| until));
        // One that is still wanted has a later row for its expiry, or will get one.
        if until.or(kept.map(|kept| kept.until_ms)).is_some_and(|until| until > now) {
            edit.delete(Key::Expiry(Some((time, id)))).await?;
            return edit.commit().await;
        }
        if let Some(record) = record {
            edit.count(|totals| totals.floor = totals.floor.max(record.window + 1)).await?;
            let caller = record.caller.map(|(caller, _)| Key::Caller(caller, Some(id)));
            for key in [Some(Key::Record(Some(id))), caller, record.key.map(Key::Repeat)].into_iter().flatten() {
                edit.delete(key).await?;
            }
        }
        edit.delete(Key::Kept(id)).await?;
        edit.commit().await?;
        self.discard(id, |_| true).await?;
        let edit = self.edit().await?;
        edit.delete(Key::Expiry(Some((time, id)))).await?;
        edit.commit().await
    }
}
