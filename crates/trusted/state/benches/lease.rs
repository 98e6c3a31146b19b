//! Prints the nanoseconds of a lease's check: the mean of many in a row, and the median of those after a rest.

use std::hint::black_box;
use std::time::{Duration, Instant};

use cloister_state::lease::Clock;

fn main() {
    let clock = Clock::default();
    let since = clock.now();
    let time = |checks: u32| {
        let start = Instant::now();
        (0..checks).for_each(|_| _ = black_box(clock.now().is_within(Duration::from_secs(1), since)));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(checks)
    };
    // After a rest, a check measures the clock's rate.
    let mut rested = [(); 101].map(|()| (std::thread::sleep(Duration::from_millis(6)), time(1)).1);
    rested.sort_by(f64::total_cmp);
    println!("{}\n{}", time(10_000_000), rested[50]);
}
