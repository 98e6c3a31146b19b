//! Each caller's rate, by the generic cell rate algorithm: one moment for each, at which its allowance is whole again.

use std::time::Instant;

use cloister_crypto::Digest;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::caller::Rate;
use hashlink::LruCache;
use parking_lot::Mutex;

/// Callers and subjects of one app that are counted. The one that has been quiet longest is forgotten.
const COUNTED: usize = 65_536;

pub struct Rates(Mutex<LruCache<Digest, (Rate, Instant)>>);

impl Default for Rates {
    fn default() -> Self {
        Self(LruCache::new(COUNTED).into())
    }
}

impl Rates {
    pub fn charge(&self, whose: Digest, rate: Rate) -> Result<(), Problem> {
        self.charge_at(whose, rate, Instant::now()).ok_or_else(|| {
            Cause::OverLimit.because(format!("you are at your limit of {rate}; the app's owner can raise it"))
        })
    }

    fn charge_at(&self, whose: Digest, rate: Rate, now: Instant) -> Option<()> {
        let mut all = self.0.lock();
        let whole = all.get(&whose).filter(|(counted, _)| *counted == rate).map_or(now, |(_, whole)| now.max(*whole));
        let whole = Some(whole + rate.period() / rate.calls.get()).filter(|whole| *whole - now <= rate.period())?;
        all.insert(whose, (rate, whole));
        Some(())
    }
}

#[test]
fn a_burst_takes_the_whole_allowance_which_comes_back_evenly() {
    let (rates, rate, start) = (Rates::default(), "3/min".parse().unwrap(), Instant::now());
    let passes = |who, seconds| {
        rates.charge_at(Digest([who; 32]), rate, start + std::time::Duration::from_secs(seconds)).is_some()
    };
    assert_eq!([0, 0, 0, 0, 19, 20, 21].map(|at| passes(1, at)), [true, true, true, false, false, true, false]);
    assert!(passes(2, 21));
    assert_eq!([999; 4].map(|at| passes(1, at)), [true, true, true, false]);
}
