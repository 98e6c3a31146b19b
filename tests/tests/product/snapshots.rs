//! Start-up code runs once, and every instance begins where it ended.

use std::collections::HashSet;

use cloister_tests::{App, Up, assert_has, files_in};

fn app(function: &str, words: &str, settings: &str) -> App {
    App::new("app", function, &format!("files = {{ '/data' = 'data' }}\n{settings}")).with_file("data/words", words)
}

/// Each answers with what start-up read, what the call read, a number from start-up, and one that it drew.
fn starts_once(function: &str) {
    let mut up = Up::start(&crate::languages::PATIENT);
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

#[test]
fn start_up_keeps_to_a_lowered_limit_and_its_clock_goes_on() {
    let up = Up::start(&[]);
    let slow = |timeout| app("rust-start-up", "", &format!("config = {{ start = 'slow' }}\ntimeout = '{timeout}'"));
    up.owner.deploy(&slow("30s"));
    assert_has!(up.owner.fails(2, &["deploy", slow("200ms").dir()]), "past its limit of 200 ms");
    up.owner.ok(&["call", "app/main"]);
}

#[test]
fn only_the_owner_learns_why_a_function_cannot_be_loaded_again() {
    let mut up = Up::start(&[]);
    up.owner.deploy(&app("rust-start-up", "", ""));
    up.server.stop();
    let machine_code =
        files_in(&up.data.path().join("blobs")).into_iter().max_by_key(|it| it.metadata().unwrap().len());
    std::fs::remove_file(machine_code.unwrap()).unwrap();
    up.restart_with(&["--compile-timeout", "1ms"]);
    assert!(!up.owner.connect().get("/app/main").expect(503).contains("the compiler was stopped"));
    assert_has!(up.owner.ok(&["logs", "app"]), "the compiler was stopped");
}

#[test]
fn a_python_component_of_40_mb_runs_on_the_default_limits_and_seeds_its_own_generator() {
    assert!(std::fs::metadata(cloister_tests::guest("python-large")).unwrap().len() > 40_000_000);
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "python-large", ""));
    let answers: HashSet<_> = (0..3).map(|_| up.owner.ok(&["call", "app/main"])).collect();
    assert!(answers.len() == 3 && answers.iter().all(|it| it.starts_with("23068672 ")), "{answers:?}");
}
