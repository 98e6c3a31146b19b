//! The protocols of witnesses and leases, in every order that their messages can take.

use cloister_tests::models::{LeaseFlaw, Leases, WitnessFlaw, Witnesses, failures};

const NONE: [&str; 0] = [];

#[test]
fn no_host_gets_a_fork_or_an_old_log_past_the_witnesses() {
    assert_eq!(failures(Witnesses { operations: 3, hands_over: false, flaw: None }), NONE);
    assert_eq!(failures(Witnesses { operations: 2, hands_over: true, flaw: None }), NONE);
}

#[test]
#[ignore = "slow"]
fn nor_in_longer_histories() {
    assert_eq!(failures(Witnesses { operations: 4, hands_over: false, flaw: None }), NONE);
    assert_eq!(failures(Witnesses { operations: 3, hands_over: true, flaw: None }), NONE);
}

#[test]
fn the_checker_catches_broken_witnesses() {
    for (flaw, operations, hands_over) in
        [(WitnessFlaw::NoMajority, 2, false), (WitnessFlaw::Eager, 3, false), (WitnessFlaw::ThinHandOver, 2, true)]
    {
        let found = failures(Witnesses { operations, hands_over, flaw: Some(flaw) });
        assert!(
            found.contains(&"what counts is one chain") || found.contains(&"no read is stale"),
            "{flaw:?}: {found:?}"
        );
    }
}

#[test]
fn a_granter_outlasts_its_holder_on_any_clocks_and_the_checker_catches_a_broken_lease() {
    assert_eq!(failures(Leases(None)), NONE);
    for flaw in [LeaseFlaw::EqualTerms, LeaseFlaw::FromTheAnswer, LeaseFlaw::NoRateCheck] {
        assert_eq!(failures(Leases(Some(flaw))), ["the granter outlasts the holder"], "{flaw:?}");
    }
}
