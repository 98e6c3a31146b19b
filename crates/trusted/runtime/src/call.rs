//! One call, from a new instance to the report of what it used.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use cloister_state::Session;
use cloister_wire::receipt::Usage;
use http::{Request, Response};
use http_body_util::BodyExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use wasmtime::{PoolConcurrencyLimitError, Store};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi_http::WasiBody;

use crate::answer::Answer;
use crate::console::Console;
use crate::function::Function;
use crate::input::{Input, Metered};
use crate::lanes::FAST_LANE_CPU;
use crate::meter::{Failure, Meter};
use crate::sandbox::Sandbox;
use crate::share::Lease;
use crate::{command, handler};

/// One request to a function.
pub struct Call<B, F> {
    /// The request as the function is to see it.
    pub request: Request<B>,
    /// Whether a command's answer is its output, error output and exit code, as one stream.
    pub stdio: bool,
    /// Its use of the app's state. Without one, it opens no bucket.
    pub session: Option<Arc<Session>>,
    /// Called once the sandbox is gone, however the call ended.
    pub on_end: F,
}

/// How a call ended, and what it used.
pub struct Report {
    /// Why it did not complete.
    pub failure: Option<Failure>,
    /// What it used.
    pub usage: Usage,
}

/// Where an instance puts its answer, as soon as it has the headers.
pub(crate) type Head = oneshot::Sender<Response<WasiBody>>;

/// What [`handler`] and [`command`] need to run one call.
pub(crate) struct Job {
    pub function: Arc<Function>,
    pub meter: Arc<Meter>,
    pub console: Console,
    pub request: Request<WasiBody>,
    pub head: Head,
}

impl Function {
    /// Runs the function in a new instance, and returns once it has begun to answer.
    ///
    /// Dropping the future before then ends the call.
    pub async fn call<B, F>(self: &Arc<Self>, call: Call<B, F>) -> Result<Response<Answer>, Failure>
    where
        B: Input,
        F: FnOnce(Report) + Send + 'static,
    {
        let slots = self.share.lease(|budget| &budget.slots, self.code.slots.into());
        let meter = Arc::new(Meter::new(self.share.clone(), call.session, self.spec.memory));
        let console = Console::new(self.clone(), meter.session.clone());
        let request =
            call.request.map(|body| Metered { body, meter: meter.clone(), limit: self.spec.max_input }.boxed_unsync());
        let (head, mut answer) = oneshot::channel();
        let job = Job { function: self.clone(), meter: meter.clone(), console: console.clone(), request, head };
        let work: Work =
            if self.code.is_command() { Box::pin(command::run(job, call.stdio)) } else { Box::pin(handler::run(job)) };
        if slots.is_none() {
            meter.fail(Failure::Overloaded);
        }
        let instance = Instance {
            _slots: slots,
            work: Some(work),
            meter: meter.clone(),
            console,
            cpu: Duration::ZERO,
            on_end: Some(Box::new(call.on_end)),
        };
        let mut running = Some(Box::pin(instance.run(self.spec.timeout_ms)));

        let response = poll_fn(|cx| {
            if running.as_mut().is_some_and(|running| running.as_mut().poll(cx).is_ready()) {
                running = None;
            }
            match ready!(Pin::new(&mut answer).poll(cx)) {
                Ok(response) => Poll::Ready(Some(response)),
                // The cause is known only once the instance has ended.
                Err(_) => Poll::Ready(None),
            }
        })
        .await;
        let Some(response) = response else {
            if let Some(running) = running {
                running.await;
            }
            let failure = meter.fail(Failure::NoAnswer);
            return Err(meter.settle().await.err().unwrap_or(failure));
        };
        // The output gate. The instance runs on meanwhile, and if it ends, the gate covers all that it did.
        if let Some(mut gate) = meter.gate() {
            let opened = poll_fn(|cx| {
                if running.as_mut().is_some_and(|running| running.as_mut().poll(cx).is_ready()) {
                    running = None;
                }
                gate.as_mut().poll(cx)
            });
            opened.await.map_err(|_| Failure::State)?;
            if running.is_none() || meter.failure().is_some() {
                meter.settle().await?;
            }
        }
        let answer = match Answer::start(response, meter.clone(), self.spec.max_output, running.is_none()) {
            Ok(answer) => answer,
            Err(failure) => return Err(meter.settle().await.err().unwrap_or(failure)),
        };
        // From here on the instance must not depend on how fast the caller reads.
        running.map(tokio::spawn);
        Ok(answer)
    }
}

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A running instance, and its accounts.
struct Instance {
    /// `None` once it has ended.
    work: Option<Work>,
    meter: Arc<Meter>,
    console: Console,
    cpu: Duration,
    _slots: Option<Lease>,
    on_end: Option<Box<dyn FnOnce(Report) + Send>>,
}

impl Instance {
    async fn run(mut self, timeout_ms: u64) {
        let (start, share) = (Instant::now(), self.meter.share.clone());
        let deadline = start + Duration::from_millis(timeout_ms);
        if self.meter.failure().is_some() {
            return;
        }
        if share.turns.may_start_fast(start) {
            let fast = poll_fn(|cx| match self.slice(cx) {
                Poll::Pending if self.cpu < FAST_LANE_CPU => Poll::Pending,
                _ => Poll::Ready(()),
            });
            if timeout_at(deadline, fast).await.is_err() {
                self.meter.fail(Failure::OutOfTime(timeout_ms));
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
                    self.meter.fail(Failure::OutOfTime(timeout_ms));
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
        self.meter.share.runtime.lanes.wind_clock();
        let start = thread_cpu_time();
        let state = work.as_mut().poll(cx);
        self.cpu += thread_cpu_time().saturating_sub(start);
        if state.is_ready() {
            self.work = None;
        }
        // A call whose request or answer has failed has nothing left to do.
        if self.meter.failure().is_some() { Poll::Ready(()) } else { state }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            // Dropping an instance ends its answer as if it were whole, so the failure comes first.
            let failure = self.meter.fail(Failure::Interrupted);
            drop(work);
            self.console.close(Some(failure.to_string()));
        }
        self.meter.release();
        if let Some(on_end) = self.on_end.take() {
            on_end(Report { failure: self.meter.failure(), usage: self.meter.usage(self.cpu.as_micros() as u64) });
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
