//! A running instance: its turns on the processors, its end, and its accounts.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cloister_state::{Lock, Session};
use cloister_wire::Label;
use cloister_wire::limits::KIB;
use cloister_wire::receipt::Usage;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use wasmtime::{PoolConcurrencyLimitError, Store};
use wasmtime_wasi::I32Exit;

use crate::console::Console;
use crate::function::{Function, Kind};
use crate::lanes::FAST_LANE_CPU;
use crate::meter::{Failure, Meter};
use crate::sandbox::Sandbox;
use crate::share::Lease;
use crate::siblings::Siblings;
use crate::spares::{Client, Spares, Turn, Warm};

/// An instance that weighs no more than this costs its app nothing. The number of calls bounds those.
const FREE_WEIGHT: u64 = 64 * KIB;

/// How a call ended, and what it used.
pub struct Report {
    /// Why it did not complete.
    pub failure: Option<Failure>,
    /// What it used.
    pub usage: Usage,
    /// Its use of the app's state. The instance serves no other call for as long as this report exists.
    pub session: Option<Arc<Session>>,
    /// If the function allows reuse, how many calls the instance had served before.
    pub earlier_calls: Option<u64>,
    _turn: Turn,
}

/// An instance's part of the node. It has to outlive the instance's store.
pub(crate) struct Berth {
    pub meter: Arc<Meter>,
    pub console: Console,
    pub earlier_calls: Option<u64>,
    pub turn: Turn,
    _held: [Option<Lease>; 2],
}

impl Berth {
    /// If the node has no room, its meter has failed.
    pub fn new(
        function: &Arc<Function>,
        session: Option<Arc<Session>>,
        siblings: Option<Arc<dyn Siblings>>,
    ) -> Arc<Self> {
        let (slots, weight) =
            if let Kind::Component(code) = &function.kind { (code.slots, code.weight) } else { (0, 0) };
        let slots = function.share.lease(|budget| &budget.slots, slots.into());
        let weight = (weight > FREE_WEIGHT).then(|| function.share.hold(weight));
        let meter = Arc::new(Meter::new(function.share.clone(), session, siblings, function.spec.memory));
        if slots.is_none() || matches!(weight, Some(None)) {
            meter.fail(Failure::Overloaded);
        }
        let (console, reuse) = (Console::new(function.clone(), meter.session.clone()), function.spec.reuse);
        Arc::new(Self {
            meter,
            console,
            earlier_calls: reuse.then_some(0),
            turn: reuse.then(Arc::default),
            _held: [slots, weight.flatten()],
        })
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.meter.release();
    }
}

/// It ends with the instance, if that can serve another call.
pub(crate) type Work = Pin<Box<dyn Future<Output = Option<Warm>> + Send>>;
type OnEnd = Box<dyn FnOnce(Report) + Send>;

pub(crate) struct Running {
    /// `None` once it has ended.
    work: Option<Work>,
    warm: Option<Warm>,
    berth: Arc<Berth>,
    spares: Option<(Weak<Spares>, Client)>,
    slot: Option<Lock>,
    cpu: Duration,
    start: Instant,
    /// The function under whose name the journal counts it. Start-up code is no call, and has none.
    pub counts_for: Option<Label>,
    /// Last, so that it is dropped last.
    ending: Ending,
}

/// Reports once the sandbox is gone, or is a spare.
struct Ending(Option<OnEnd>, Option<Report>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.take().zip(self.1.take()).into_iter().for_each(|(on_end, report)| on_end(report));
    }
}

impl Running {
    pub fn new(
        berth: Arc<Berth>,
        work: Work,
        spares: Option<(Weak<Spares>, Client)>,
        slot: Option<Lock>,
        on_end: OnEnd,
    ) -> Self {
        Self {
            work: Some(work),
            warm: None,
            berth,
            spares,
            slot,
            cpu: Duration::ZERO,
            start: Instant::now(),
            counts_for: None,
            ending: Ending(Some(on_end), None),
        }
    }

    pub async fn run(mut self, timeout_ms: u64) {
        let (start, share) = (self.start, self.berth.meter.share.clone());
        let deadline = start + Duration::from_millis(timeout_ms);
        if self.berth.meter.failure().is_some() {
            return;
        }
        if share.turns.may_start_fast(start) {
            let fast = poll_fn(|cx| match self.slice(cx) {
                Poll::Pending if self.cpu < FAST_LANE_CPU => Poll::Pending,
                _ => Poll::Ready(()),
            });
            if timeout_at(deadline, fast).await.is_err() {
                self.berth.meter.fail(Failure::OutOfTime(timeout_ms));
                return;
            }
            share.turns.note_fast_lane(self.cpu);
            if self.work.is_none() {
                return;
            }
        }
        let mut turns = share.turns.queue();
        let slow = async move {
            let mut timer = pin!(tokio::time::sleep_until(deadline));
            poll_fn(|cx| {
                if timer.as_mut().poll(cx).is_ready() {
                    self.berth.meter.fail(Failure::OutOfTime(timeout_ms));
                    return Poll::Ready(());
                }
                let _turn = ready!(turns.poll_acquire(cx));
                self.slice(cx)
            })
            .await;
        };
        let _ = AbortOnDropHandle::new(share.runtime.lanes.slow.spawn(slow)).await;
    }

    /// Runs the instance until it waits, ends, or has had its slice of time.
    fn slice(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(work) = &mut self.work else { return Poll::Ready(()) };
        self.berth.meter.share.runtime.lanes.wind_clock();
        let start = thread_cpu_time();
        let state = work.as_mut().poll(cx);
        self.cpu += thread_cpu_time().saturating_sub(start);
        let state = state.map(|warm| (self.work, self.warm) = (None, warm));
        // A call whose request or answer has failed has nothing left to do.
        if self.berth.meter.failure().is_some() { Poll::Ready(()) } else { state }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Berth { meter, console, earlier_calls, turn, .. } = &*self.berth;
        if let Some(work) = self.work.take() {
            // Dropping an instance ends its answer as if it were whole, so the failure comes first.
            let failure = meter.fail(Failure::Interrupted);
            drop(work);
            console.close(Some(failure.to_string()));
        }
        self.slot = None;
        let (usage, mut tally) = (meter.usage(self.cpu.as_micros() as u64), meter.share.tally.lock());
        tally.0 += 1;
        tally.1 += usage;
        drop(tally);
        if let Some(name) = &self.counts_for {
            meter.share.journal.count(name, self.start.elapsed(), meter.failure().is_some());
        }
        self.ending.1 = Some(Report {
            failure: meter.failure(),
            usage,
            session: meter.session.clone(),
            earlier_calls: *earlier_calls,
            _turn: turn.clone(),
        });
        if let Some((warm, (spares, client))) = self.warm.take().zip(self.spares.take())
            && let Some(spares) = spares.upgrade()
        {
            spares.put(client, warm, self.berth.clone());
        }
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The code with which an instance exited, if that is how it ended.
pub(crate) fn exit_code(error: &wasmtime::Error) -> Option<u8> {
    error.downcast_ref::<I32Exit>().map(|exit| exit.0 as u8)
}

/// Records how an instance ended, before its store goes.
pub(crate) fn conclude(store: &Store<Sandbox>, result: wasmtime::Result<()>) {
    let Sandbox { meter, console, .. } = store.data();
    let account = match result {
        Ok(()) => meter.failure().map(|failure| failure.to_string()),
        Err(error) => match exit_code(&error) {
            Some(0) => None,
            Some(code) => Some(meter.fail(Failure::Exited(code)).to_string()),
            None if error.is::<PoolConcurrencyLimitError>() => Some(meter.fail(Failure::Overloaded).to_string()),
            None => {
                let failure = meter.fail(error.downcast_ref().copied().unwrap_or(Failure::Trapped));
                Some(format!("{failure}: {error:#}"))
            }
        },
    };
    console.close(account);
}
