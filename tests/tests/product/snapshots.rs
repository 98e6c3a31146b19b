//! Start-up code runs once, and every instance begins where it ended.

use std::collections::HashSet;

use cloister_tests::{App, Up, assert_has};

fn app(function: &str, words: &str, settings: &str) -> App {
    App::new("app", function, &format!("files = {{ '/data' = 'data' }}\n{settings}")).with_file("data/words", words)
}

/// Each answers with what start-up read, what the call read, a number from start-up, and one that it drew.
fn starts_once(function: &str) {
    let mut up = Up::start(&[]);
    up.owner.deploy(&app(function, "first", ""));
    let answers = |up: &Up| -> Vec<_> { (0..4).map(|_| up.owner.ok(&["call", "app/main"])).collect() };
    let mut all = answers(&up);
    up.server.stop();
    up.restart();
    all.extend(answers(&up));
    assert_eq!(up.server.metric("cloister_compilations_total"), 0);

    let (kept, drawn): (HashSet<_>, HashSet<_>) = all.iter().filter_map(|answer| answer.rsplit_once(' ')).unzip();
    assert!(kept.len() == 1 && all[0].starts_with("first first ") && drawn.len() == 8, "{all:?}");
    let log = up.owner.ok(&["logs", "app"]);
    assert_eq!(log.lines().filter(|line| line.contains("stdout") && line.ends_with("called")).count(), 8, "{log}");

    up.owner.deploy(&app(function, "second", ""));
    assert!(up.owner.ok(&["call", "app/main"]).starts_with("second second "));
    assert_eq!(up.server.metric("cloister_compilations_total"), 2, "only the function's own part, before and after");
}

#[test]
fn rust_starts_from_its_snapshot() {
    starts_once("rust-start-up");
}

#[test]
fn python_starts_from_its_snapshot_with_a_fresh_seed() {
    starts_once("python-start-up");
}

#[test]
fn javascript_starts_from_its_snapshot_with_fresh_randomness() {
    starts_once("js-start-up");
}

#[test]
fn start_up_that_fails_fails_the_deploy_and_shows_its_log() {
    let up = Up::start(&[]);
    up.owner.pipe("sesame", &["secret", "set", "app", "key"]).ok();
    up.owner.deploy(&app("rust-start-up", "good", ""));
    for (start, cause) in [
        ("trap", "the model is damaged"),
        ("spin", "past its limit of 2000 ms"),
        ("grow", "more than its 256"),
        ("leak", "left a file or another handle open"),
        ("draw", "export `resume`"),
        ("pry", "None false"),
    ] {
        let settings =
            format!("config = {{ start = '{start}' }}\ntimeout = '2s'\nsecrets = ['key']\nbuckets = ['default']");
        let refusal = up.owner.fails(2, &["deploy", app("rust-start-up", "bad", &settings).dir()]);
        for part in ["its start-up failed", "stdout: loading", cause] {
            assert_has!(refusal, part);
        }
    }
    assert_has!(up.owner.ok(&["call", "app/main"]), "good good");
}
