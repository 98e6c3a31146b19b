//! The state engine with up to 8 writers, in a seeded simulation.

use std::collections::BTreeSet;
use std::ops::Range;

use cloister_tests::simulation::{Flaw, Weather, run};

fn holds(weather: Weather, seeds: Range<u64>) {
    let (mut answered, mut failed, mut alarms) = (0, 0, 0);
    for seed in seeds {
        let verdict = run(seed, weather, None);
        let is_right = verdict.broken.is_empty()
            && (weather == Weather::Hostile || verdict.alarms == 0)
            && (weather != Weather::Calm || verdict.miscount == 0.0 || verdict.failed > 0);
        assert!(is_right && verdict.stored.0 < 10 && verdict.stored.1 < 8, "seed {seed}, {weather:?}: {verdict:?}");
        (answered, failed, alarms) = (answered + verdict.answered, failed + verdict.failed, alarms + verdict.alarms);
    }
    println!("{weather:?}: {answered} calls answered, {failed} failed, {alarms} alarms");
    assert!(answered > failed * if weather == Weather::Calm { 20 } else { 1 });
    assert_eq!(alarms > 0, weather == Weather::Hostile);
}

#[test]
fn every_promise_holds_when_messages_are_delayed() {
    holds(Weather::Calm, 0..8);
}

#[test]
fn every_promise_holds_through_lost_and_replayed_messages_full_disks_and_crashes() {
    holds(Weather::Rough, 0..16);
}

#[test]
fn every_promise_holds_against_a_hostile_host() {
    holds(Weather::Hostile, 0..16);
}

#[test]
#[ignore = "slow"]
fn every_promise_holds_under_many_seeds() {
    [Weather::Calm, Weather::Rough, Weather::Hostile].into_iter().for_each(|weather| holds(weather, 16..200));
}

#[test]
fn the_checks_catch_a_broken_engine() {
    let broken = |flaw, weather| (1..9).flat_map(|seed| run(seed, weather, Some(flaw)).broken).collect::<BTreeSet<_>>();
    let (no_gate, no_fence) = (broken(Flaw::NoGate, Weather::Rough), broken(Flaw::NoFence, Weather::Calm));
    assert!(no_gate.is_superset(&["linearizability", "monotonic reads", "progress"].into()), "{no_gate:?}");
    assert!(no_fence.contains("linearizability"), "{no_fence:?}");
}

#[test]
fn a_seed_replays() {
    let verdict = || format!("{:?}", run(5, Weather::Hostile, None));
    assert_eq!(verdict(), verdict());
}
