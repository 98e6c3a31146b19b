//! A monotonic clock that goes on from a snapshot. Wasmtime's own starts at zero in each instance.

use wasmtime_wasi::clocks::{HostMonotonicClock, MonotonicClock};

pub(crate) struct Clock {
    start: u64,
    since: MonotonicClock,
}

impl Default for Clock {
    fn default() -> Self {
        Self { start: cloister_wire::unix_millis().saturating_mul(1_000_000), since: MonotonicClock::new() }
    }
}

impl HostMonotonicClock for Clock {
    fn resolution(&self) -> u64 {
        self.since.resolution()
    }

    fn now(&self) -> u64 {
        self.start.saturating_add(self.since.now())
    }
}
