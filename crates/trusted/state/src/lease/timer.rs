//! T-Lease's interval timer, free of any clock. It counts only time that it has watched pass at the right rate.

use std::time::Duration;

/// A granter waits so many terms, and so outlasts a holder whose clock is slower by up to that factor.
pub const GRANTER_TERMS: u32 = 3;
/// Two readings that are further apart have a pause between them.
pub const GAP: Duration = Duration::from_millis(500);
/// How far a clock may be from the right rate, in percent. Holder and granter together stay within [`GRANTER_TERMS`].
const RATES: std::ops::RangeInclusive<u32> = 60..=170;

/// A moment, as one timer saw it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// Counts the times that the clock could not be followed.
    epoch: u64,
    counted: Duration,
}

/// Follows a clock that the host controls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timer {
    reading: Duration,
    now: Stamp,
}

impl Timer {
    /// Takes a reading of the clock, and its `rate` in percent as measured against a known piece of work.
    pub fn tick(&mut self, reading: Duration, rate: u32) -> Stamp {
        let passed = reading.checked_sub(std::mem::replace(&mut self.reading, reading)).filter(|it| *it <= GAP);
        // A granter may always count less than has passed.
        self.now.counted += passed.unwrap_or_default() * *RATES.end() / rate.max(*RATES.end());
        self.now.epoch += u64::from(passed.is_none() || !RATES.contains(&rate));
        self.now
    }
}

impl Stamp {
    /// For a holder: whether a lease that it *asked for* at `start` still holds. None survives a gap.
    pub fn is_within(self, term: Duration, start: Self) -> bool {
        self.epoch == start.epoch && self.since(start) < term
    }

    /// For a granter: whether the holder of a lease that was granted at `start` has let go.
    pub fn is_past(self, term: Duration, start: Self) -> bool {
        self.since(start) >= term * GRANTER_TERMS
    }

    /// The time that has been counted in between.
    pub fn since(self, start: Self) -> Duration {
        self.counted.saturating_sub(start.counted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a holder still relies on a term of a second, and whether a granter has given it up.
    fn after(readings: impl IntoIterator<Item = u64>, rate: u32) -> (bool, bool) {
        let (mut timer, term) = (Timer::default(), Duration::from_secs(1));
        let now = readings.into_iter().map(|ms| timer.tick(Duration::from_millis(ms), rate)).last().unwrap();
        (now.is_within(term, Stamp::default()), now.is_past(term, Stamp::default()))
    }

    #[test]
    fn a_holder_lets_go_after_one_term_and_a_granter_after_three() {
        let until = |ms| after((0..=ms).step_by(100), 100);
        assert_eq!([900, 1000, 2900, 3000].map(until), [(true, false), (false, false), (false, false), (false, true)]);
    }

    #[test]
    fn a_clock_that_is_tampered_with_ends_a_lease_for_its_holder_and_not_for_its_granter() {
        assert_eq!(after([100, 200], 10), (false, false), "slowed");
        assert_eq!(after([0, 0], 0), (false, false), "frozen");
        assert_eq!(after([300, 100], 100), (false, false), "stepped back");
        assert_eq!(after([100, 700], 100), (false, false), "paused");
        assert_eq!(after([100, 60_000], 100), (false, false), "stepped forward");
        assert_eq!(after((0..=10_000).step_by(100), 1000), (false, false), "sped up");
    }
}
