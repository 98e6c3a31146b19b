//! Leases, after T-Lease: a timer that distrusts its clock, and terms that differ for holder and granter.
//!
//! A host that slows the CPU together with the clock still fools it. So a lease saves asking, and detects failures;
//! whatever must hold is checked against a fence.

mod timer;

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use timer::{GAP, GRANTER_TERMS, Stamp, Timer};
use tokio::time::{Instant, sleep};

/// How often whoever waits on the timer reads it.
pub const TICK: Duration = Duration::from_millis(100);
/// Multiplications in the piece of work by which the clock's rate is measured.
const WORK: u32 = 1500;
/// No CPU does that work sooner: each step waits three cycles for the one before, at up to 7 GHz.
const FASTEST: Duration = Duration::from_nanos(WORK as u64 * 3 / 7);
/// Nor does one take longer, at 1 GHz or more. Unoptimised code does.
const SLOWEST: Duration = Duration::from_nanos(WORK as u64 * if cfg!(debug_assertions) { 60 } else { 5 });
/// The rate is measured again after so many readings, or so much time.
const MEASURE_AFTER: (u32, Duration) = (128, Duration::from_millis(5));

/// A node's timer, on its platform's monotonic clock.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<Parts>>);

struct Parts {
    start: Instant,
    /// How long the work took when the node started.
    calibrated: Duration,
    rate: u32,
    /// When that was measured, and the readings since.
    measured: (Instant, u32),
    last: Instant,
    timer: Timer,
}

/// The least of some tries, since anything else that runs only adds to it.
fn time_work(tries: usize) -> Duration {
    let once = |_| {
        let start = Instant::now();
        black_box((0..WORK).fold(black_box(3_u64), |value, _| value.wrapping_mul(value) ^ 5));
        start.elapsed()
    };
    (0..tries).map(once).min().unwrap_or_default()
}

impl Default for Clock {
    fn default() -> Self {
        let (calibrated, start, timer) = (time_work(256).clamp(FASTEST, SLOWEST), Instant::now(), Timer::default());
        Self(Arc::new(Parts { start, calibrated, rate: 0, measured: (start, u32::MAX), last: start, timer }.into()))
    }
}

impl Clock {
    /// Reads the timer.
    pub fn now(&self) -> Stamp {
        let (parts, now) = (&mut *self.0.lock(), Instant::now());
        let (when, readings) = parts.measured;
        parts.measured.1 = readings.saturating_add(1);
        if readings >= MEASURE_AFTER.0 || now - when > MEASURE_AFTER.1 || now <= parts.last {
            let rate = |tries| (100.0 * time_work(tries).div_duration_f64(parts.calibrated)) as u32;
            parts.rate = Some(rate(1)).filter(|rate| *rate < 130).unwrap_or_else(|| rate(8));
            parts.measured = (now, 0);
        }
        // A clock that went back to before the start has no reading, and counts as frozen.
        let rate = if now < parts.start { 0 } else { parts.rate };
        parts.last = now;
        parts.timer.tick(now - parts.start, rate)
    }

    /// Waits until the holder of a lease with this term, which was granted before now, has let go.
    pub async fn outlast(&self, term: Duration) {
        let start = self.now();
        while !self.now().is_past(term, start) {
            sleep(TICK.min(term)).await;
        }
    }
}
