//! Queues the calls of schedules, by the host's clock.
//!
//! A call's id follows from its trigger and its time, so no time is served twice, whatever that clock does. Of the
//! times that pass while no node runs, the last is made up for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_crypto::Digest;
use cloister_flow::Asker;
use cloister_keeper::App;
use cloister_wire::api::Problem;
use cloister_wire::queue::{Head, RunId};
use cloister_wire::trigger::{On, Schedule, Trigger};
use cloister_wire::{Label, unix_millis};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Worker;

/// The longest sleep, in seconds, in case the clock is set.
const LOOK_EVERY: u64 = 60;
/// Seconds after which a call that could not be recorded is tried again.
const AFTER_FAILURE: u64 = 10;
const AT_ONCE: usize = 64;
const SCHEDULED: HeaderName = HeaderName::from_static("scheduled-time");

struct Timer {
    app: Arc<App>,
    name: Label,
    trigger: Trigger,
    schedule: Schedule,
    data: Bytes,
    /// When to look at it next.
    due: u64,
}

impl Worker {
    pub(super) async fn keep_schedules(self: Arc<Self>) {
        let mut timers = Vec::new();
        loop {
            let mut changed = std::pin::pin!(self.keeper.changed.notified());
            timers = self.timers(timers);
            loop {
                let now = unix_millis() / 1000;
                let due: Vec<_> = timers.iter_mut().filter(|it| it.due <= now).map(|it| self.ring(it, now)).collect();
                stream::iter(due).buffer_unordered(AT_ONCE).collect::<()>().await;
                let next = timers.iter().map(|timer| timer.due).fold(now + LOOK_EVERY, u64::min);
                let pause = Duration::from_millis((1000 * next).saturating_sub(unix_millis()));
                if tokio::time::timeout(pause, &mut changed).await.is_ok() {
                    break;
                }
            }
        }
    }

    /// Those of apps that have not changed stay as they are.
    fn timers(&self, old: Vec<Timer>) -> Vec<Timer> {
        let mut old: HashMap<_, _> = old.into_iter().map(|it| ((it.app.id, it.name.clone()), it)).collect();
        let mut timers = Vec::new();
        for app in self.keeper.apps() {
            for (name, trigger) in app.current().iter().flat_map(|(_, manifest)| &manifest.triggers) {
                let On::Schedule { cron, data } = &trigger.on else { continue };
                let kept = old.remove(&(app.id, name.clone())).filter(|it| Arc::ptr_eq(&it.app, &app));
                timers.extend(kept.or_else(|| {
                    let (app, name, trigger) = (app.clone(), name.clone(), trigger.clone());
                    Some(Timer { app, name, trigger, schedule: cron.parse().ok()?, data: data.clone().into(), due: 0 })
                }));
            }
        }
        timers
    }

    async fn ring(self: &Arc<Self>, timer: &mut Timer, now: u64) {
        // Else a steward that is cut off would go on with a trigger that has been removed.
        let is_current = || self.keeper.app(timer.app.name.as_str()).is_some_and(|app| Arc::ptr_eq(&app, &timer.app));
        let is_settled = self.tenure.is_none() || self.is_steward() && self.keeper.settle().await.is_ok();
        if !is_settled || !self.is_steward() || !is_current() {
            timer.due = now + AFTER_FAILURE;
            return;
        }
        timer.due = timer.schedule.next(now).unwrap_or(u64::MAX);
        // A time before the app's last change is not this schedule's to make up for.
        let time = timer.schedule.last(now).filter(|time| 1000 * time >= timer.app.record.time_ms);
        let Some((time, release)) = time.zip(self.release(&timer.app)) else { return };
        let (Ok(_work), Ok(stage)) = (self.admission.begin(), self.stage(&release)) else { return };
        let Timer { name, trigger: Trigger { target, path, .. }, data, .. } = &*timer;
        let id = RunId::new(time, Digest::labelled("cloister schedule", &[name.as_str().as_bytes()]));
        let headers = (&HeaderMap::from_iter([(SCHEDULED, HeaderValue::from(time))])).into();
        let head =
            Head { target: target.clone(), method: "POST".into(), path: path.clone(), headers, body: Digest::of(data) };
        match release.tenant.queue.accept(&stage, id, Asker::Trigger(name.clone()), None, head, data.clone()).await {
            // Its window is closed: it has been served and forgotten, or is too old to make up for.
            Ok(_) | Err(Problem { status: 403, .. }) => {}
            Err(problem) => {
                stage.log(target.as_str(), &format!("trigger `{name}` has to wait: {problem}"));
                timer.due = timer.due.min(now + AFTER_FAILURE);
            }
        }
    }
}
