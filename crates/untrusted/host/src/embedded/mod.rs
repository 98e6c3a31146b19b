//! The store of one machine: blobs as files, and logs and queues in SQLite.

mod blobs;
mod database;
mod logs;
mod pool;
mod queues;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use blobs::Blobs;
use cloister_crypto::{Name, Sealed};
use cloister_wire::host::{Fault, Halt, Reply, Request};
use cloister_wire::state::Span;
use cloister_wire::{api, limits};
use logs::Logs;
use parking_lot::Mutex;
use pool::Pool;
use queues::Queues;
use schedule::Schedule;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::folder::DataFolder;
use crate::store::{Inbox, Store};

/// Blobs that are read at once, and as many that are changed.
const BLOB_THREADS: usize = 8;

/// A store inside a data folder. Clones share it.
#[derive(Clone)]
pub struct Embedded(Arc<Parts>);

struct Parts {
    blobs: Blobs,
    logs: Mutex<Logs>,
    queues: Mutex<Queues>,
    schedule: Mutex<Schedule>,
    rescheduled: Notify,
    /// One for each [`Work`], so that none waits for another's syncs.
    pools: [Pool; 4],
}

#[derive(Clone, Copy)]
enum Work {
    Logs,
    Queues,
    Reading,
    Writing,
}

impl Work {
    fn of(request: &Request) -> Self {
        match request {
            Request::Append { .. } | Request::Read { .. } | Request::Trim { .. } => Self::Logs,
            Request::Get { .. } | Request::Slice { .. } | Request::List { .. } => Self::Reading,
            Request::Put { .. } | Request::Delete { .. } => Self::Writing,
            _ => Self::Queues,
        }
    }
}

impl Embedded {
    /// Opens or creates the store.
    pub fn open(folder: &DataFolder) -> Result<Self, Halt> {
        let (path, mut schedule, now) = (folder.path(), Schedule::default(), Instant::now());
        let (logs, (queues, messages)) =
            (Logs::open(&path.join("logs.sqlite"))?, Queues::open(&path.join("queues.sqlite"))?);
        messages.into_iter().for_each(|(queue, ticket)| schedule.add(queue, ticket, now));
        let blobs =
            Blobs::open(path).map_err(|cause| Halt::Failed(format!("cannot open {}: {cause}", path.display())))?;
        let pool = |name, most| Pool::new(name, most).map_err(|cause| Halt::Failed(cause.to_string()));
        let pools =
            [pool("logs", 1)?, pool("queues", 1)?, pool("reading", BLOB_THREADS)?, pool("writing", BLOB_THREADS)?];
        let (logs, queues, schedule) = (logs.into(), queues.into(), schedule.into());
        Ok(Self(Arc::new(Parts { blobs, logs, queues, schedule, rescheduled: Notify::new(), pools })))
    }

    async fn claim(&self) -> Result<Reply, Fault> {
        let deadline = Instant::now() + api::LONG_POLL;
        while Instant::now() < deadline {
            let (rescheduled, next) = (self.0.rescheduled.notified(), self.0.schedule.lock().take(Instant::now()));
            match next {
                Ok(ticket) => {
                    let read = move |parts: &Parts| parts.queues.lock().delivery(ticket).map_err(database::fault);
                    return self.blocking(Work::Queues, read).await.map(Reply::Delivery);
                }
                Err(due) => drop(timeout_at(due.unwrap_or(deadline).min(deadline), rescheduled).await),
            }
        }
        Ok(Reply::Delivery(None))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        kind: Work,
        work: impl FnOnce(&Parts) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let parts = self.0.clone();
        self.0.pools[kind as usize].run(move || work(&parts)).await
    }
}

impl Store for Embedded {
    fn backend(&self, request: &Request) -> &'static str {
        if crate::store::is_for_blobs(request) { "files" } else { "sqlite" }
    }

    async fn handle(&self, request: Request) -> Result<Reply, Fault> {
        match request {
            Request::Claim => self.claim().await,
            request => self.blocking(Work::of(&request), move |parts| parts.handle(request)).await,
        }
    }
}

impl Inbox for Embedded {
    async fn submit(&self, queue: Name, submission: Sealed) -> Result<bool, Fault> {
        self.blocking(Work::Queues, move |parts| parts.push(queue, true, &submission)).await
    }

    async fn depth(&self) -> Option<u64> {
        Some(self.0.schedule.lock().depth())
    }
}

impl Parts {
    fn handle(&self, request: Request) -> Result<Reply, Fault> {
        let Self { blobs, logs, queues, .. } = self;
        let done = |()| Reply::Done;
        match request {
            Request::Put { object, part, blob } => blobs.put(object, part, &blob).map(done).map_err(blobs::fault),
            Request::Get { object, part } => {
                blobs.get(object, Span { part, offset: 0, length: u32::MAX }).map(Reply::Blob).map_err(blobs::fault)
            }
            Request::Slice { object, span } => blobs.get(object, span).map(Reply::Blob).map_err(blobs::fault),
            Request::Delete { object } => blobs.delete(object).map(done).map_err(blobs::fault),
            Request::List { space, after } => blobs.list(space, after).map(Reply::Names).map_err(blobs::fault),
            Request::Append { log, position, block } => match logs.lock().append(log, position, &block) {
                Ok(appended) => appended.then_some(Reply::Done).ok_or(Fault::Conflict),
                Err(cause) => Err(database::fault(cause)),
            },
            Request::Read { log, from } => logs.lock().read(log, from).map_err(database::fault),
            Request::Trim { log, before } => logs.lock().trim(log, before).map(done).map_err(database::fault),
            Request::Push { queue, envelope } => self.push(queue, false, &envelope).map(|_| Reply::Done),
            Request::Claim => Ok(Reply::Delivery(None)),
            Request::Directory | Request::Found(_) => Err(Fault::Unavailable),
            Request::Inherited(request) => crate::heir::nothing(&request),
            Request::Part { ticket, part } => {
                queues.lock().part(ticket, part).map(Reply::Blob).map_err(database::fault)
            }
            Request::Acknowledge { ticket } => {
                // In this order, or a row that could not be removed would never come up again.
                queues.lock().remove(ticket).map_err(database::fault)?;
                self.reschedule(|schedule| schedule.remove(ticket));
                Ok(Reply::Done)
            }
            Request::Defer { ticket, delay_ms } => {
                let due = Instant::now() + Duration::from_millis(delay_ms).min(limits::TIMEOUT);
                self.reschedule(|schedule| schedule.remove(ticket).map(|queue| schedule.add(queue, ticket, due)));
                Ok(Reply::Done)
            }
        }
    }

    fn push(&self, queue: Name, is_submission: bool, message: &Sealed) -> Result<bool, Fault> {
        let ticket = self.queues.lock().push(queue, is_submission, message.as_bytes()).map_err(database::fault)?;
        self.reschedule(|schedule| ticket.map(|ticket| schedule.add(queue, ticket, Instant::now())));
        Ok(ticket.is_some())
    }

    fn reschedule<T>(&self, change: impl FnOnce(&mut Schedule) -> T) {
        change(&mut self.schedule.lock());
        self.rescheduled.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use cloister_wire::host::Object;
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[test]
    fn a_burst_that_waits_for_the_logs_takes_one_thread_and_holds_up_no_blob_or_queue() {
        let data = tempfile::TempDir::new().unwrap();
        let store = Embedded::open(&DataFolder::open(data.path()).unwrap()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (name, bytes, _inside) = (Name([0; 32]), Sealed::from_store(vec![7; 100]), runtime.enter());
        let append =
            |number| store.handle(Request::Append { log: Name([number; 32]), position: 0, block: bytes.clone() });

        let slow_sync = store.0.logs.lock();
        let mut burst = Box::pin(join_all((0..24).map(append)));
        assert_eq!(burst.as_mut().now_or_never(), None);
        let object = Object { space: name, name };
        for (request, reply) in [
            (Request::Put { object, part: 0, blob: bytes.clone() }, Reply::Done),
            (Request::Get { object, part: 0 }, Reply::Blob(Some(bytes.clone()))),
            (Request::Push { queue: name, envelope: bytes.clone() }, Reply::Done),
        ] {
            assert_eq!(runtime.block_on(tokio::time::timeout(limits::HOST_TIME, store.handle(request))), Ok(Ok(reply)));
        }
        drop(slow_sync);
        assert!(runtime.block_on(burst).iter().all(|reply| *reply == Ok(Reply::Done)));

        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
        assert_eq!(names.filter(|name| name == "logs\n").count(), 1);
    }
}
