//! A deploy takes effect whole or not at all.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cloister_tests::{App, RUNTIME, Ran, Server, Up, User, assert_has, eventually, files_in, guest, noise, program};
use cloister_wire::limits::VERSIONS_KEPT;
use rustix::process::Signal;

fn edition(number: u64, padding: usize) -> App {
    App::new("app", "probe", &format!("config = {{ edition = {number} }}\nfiles = {{ '/f' = 'f' }}"))
        .with_file("f/edition", number.to_string())
        .with_file("f/padding", noise(number, padding))
}

/// The edition that serves, as its settings and its files agree.
fn serving(user: &User) -> u64 {
    let [setting, file] = ["setting?edition", "read?/f/edition"]
        .map(|path| user.ok(&["call", &format!("app/main/{path}")]).split('"').nth(1).unwrap().parse::<u64>().unwrap());
    assert_eq!(setting, file);
    setting
}

#[test]
fn a_bad_file_is_refused_by_name_and_the_running_version_stays() {
    let up = Up::start(&[]);
    up.owner.deploy(&edition(1, 0));
    let stored = files_in(&up.data.path().join("blobs"));
    let (probe, wat) = (fs::read(guest("probe")).unwrap(), |text| wat::parse_str(text).unwrap());
    let bad = [
        (b"#!/bin/sh".to_vec(), "not a WebAssembly file"),
        (Vec::new(), "not a WebAssembly file"),
        (probe[..probe.len() / 2].to_vec(), "not a valid component"),
        (wat("(component)"), "exports"),
        (wat(r#"(component (import "acme:gpu/draw@1.0.0" (instance (export "f" (func)))))"#), "acme:gpu/draw"),
        (
            wat(r#"(module (import "env" "gpu_draw" (func)) (memory (export "memory") 1) (func (export "_start")))"#),
            "gpu_draw",
        ),
        (wat(r#"(module (memory (export "memory") 1))"#), "_start"),
    ];
    for (bytes, cause) in bad {
        up.owner.write("bad.wasm", bytes);
        let refusal = up.owner.fails(2, &["deploy", "bad.wasm", "--name", "app"]);
        assert_has!(refusal, "bad.wasm");
        assert_has!(refusal, cause);
    }
    assert_has!(up.owner.fails(2, &["deploy", App::new("app", "probe", "memroy = '1GiB'").dir()]), "toml, line 5");
    assert_has!(up.owner.fails(2, &["deploy", App::new("app", "probe", "memory = '1KiB'").dir()]), "memory");
    assert_eq!((serving(&up.owner), files_in(&up.data.path().join("blobs"))), (1, stored));
}

#[test]
fn a_deploy_fails_no_call_in_flight() {
    let up = Up::start(&[]);
    up.owner.deploy(&edition(1, 0));
    let (caller, done) = (up.owner.connect(), AtomicBool::new(false));
    let long = caller.start("/app/main/sleep?4000");
    eventually("the long call ran", || up.server.metric("cloister_calls_running") == 1);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let calls = std::iter::from_fn(|| (!done.load(Relaxed)).then(|| caller.get("/app/main/setting?edition")));
            calls.map(|answer| answer.expect(200)).collect::<Vec<_>>()
        });
        (2..=5).for_each(|number| drop(up.owner.deploy(&edition(number, 0))));
        done.store(true, Relaxed);
        let seen = load.join().unwrap();
        assert!(seen.is_sorted() && seen.first() != seen.last());
    });
    assert_eq!(RUNTIME.block_on(long).unwrap().expect(200), r#"slept Some("1")"#);
}

#[test]
fn deploys_at_the_same_moment_all_land() {
    let up = Up::start(&[]);
    let owner = &up.owner;
    std::thread::scope(|scope| (1..=4).for_each(|number| drop(scope.spawn(move || owner.deploy(&edition(number, 0))))));
    assert_eq!(owner.json(&["apps"])[0]["counter"], 4);
    assert!((1..=4).contains(&serving(owner)));
}

#[test]
fn rollback_walks_back_and_delete_frees_the_disk() {
    let mut up = Up::start(&[]);
    let newest = VERSIONS_KEPT as u64 + 2;
    (1..=newest).for_each(|number| drop(up.owner.deploy(&edition(number, 0))));
    up.owner.pipe("value", &["secret", "set", "app", "key"]).ok();
    up.owner.ok(&["call", "app/main/log", "--data", "old line"]);
    up.server.stop();
    up.restart();
    for number in (3..newest).rev() {
        up.owner.ok(&["rollback", "app"]);
        assert_eq!(serving(&up.owner), number);
    }
    assert_has!(up.owner.fails(1, &["rollback", "app"]), "no earlier version");
    assert_eq!(up.server.metric("cloister_compilations_total"), 0, "the sealed cache was not used");

    up.owner.ok(&["delete", "app"]);
    assert_has!(up.owner.fails(1, &["call", "app/main"]), "404");
    assert_has!(up.owner.fails(1, &["delete", "app"]), "no app");
    // What is left is the cluster's identity, and its records with the app's audit log.
    assert!(up.stored() < 50_000, "{} bytes", up.stored());
    let again = up.owner.pipe("", &["deploy", App::new("app", "probe", "secrets = ['key']").dir()]);
    assert_has!(again.stderr, "the secret `key` is not set");
    assert_eq!(up.owner.ok(&["logs", "app"]), "");
}

fn kills_lose_nothing(rounds: u64) {
    let mut up = Up::start(&[]);
    up.owner.deploy(&edition(1, 0));
    let mut acknowledged = 1;
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let victim = if rng.bool() { up.server.pid() } else { up.server.node_pid() };
        let deploys = |number: &u64| up.owner.pipe("", &["deploy", edition(*number, 3 << 20).dir()]).code == Some(0);
        std::thread::scope(|scope| {
            let last = scope.spawn(|| (acknowledged + 1..).take_while(deploys).last());
            std::thread::sleep(Duration::from_millis(rng.u64(20..700)));
            up.server.signal(victim, Signal::KILL);
            last.join().unwrap()
        })
        .into_iter()
        .for_each(|last| acknowledged = last);
        assert_ne!(up.server.wait(), Some(0));
        up.restart();
        let found = serving(&up.owner);
        assert!((acknowledged..=acknowledged + 1).contains(&found), "seed {seed}: {found} after {acknowledged}");
        acknowledged = found;
    }
    assert!(acknowledged > 1);
}

#[test]
fn kill_9_during_a_deploy_loses_nothing_that_was_acknowledged() {
    kills_lose_nothing(8);
}

#[test]
#[ignore = "slow"]
fn a_hundred_kills_lose_nothing() {
    kills_lose_nothing(100);
}

#[test]
fn a_full_disk_fails_the_deploy_and_loses_nothing() {
    let on_small_disk = |folder: &str, then: &str| {
        let mut command = Command::new("unshare");
        let script = format!(r#"mount -t tmpfs -o size=16m none "$0" && {then}"#);
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, folder, &program("cloister")]);
        command
    };
    let mut up = Up::start(&[]);
    up.server.stop();
    let folder = up.data.path().to_str().unwrap();
    if Ran::of(&mut on_small_disk(folder, "true"), b"").code != Some(0) {
        return cloister_tests::skip("this user cannot mount a small disk in a namespace");
    }
    up.server = Server::start(on_small_disk(folder, r#"exec "$1" up --tee sim --data "$0" --listen 127.0.0.1:0"#));
    up.owner = User::of(&up.server.url);
    up.owner.deploy(&edition(1, 0));
    assert_has!(up.owner.fails(1, &["deploy", edition(2, 20 << 20).dir()]), "disk is full");
    up.owner.deploy(&edition(3, 1 << 20));

    // Full to the last byte, so that the log of records cannot grow either.
    let disk = format!("/proc/{}/root{folder}", up.server.pid());
    fs::write(format!("{disk}/filler"), vec![0; 16 << 20]).unwrap_err();
    assert_has!(up.owner.pipe("x".repeat(60_000), &["secret", "set", "app", "key"]).stderr, "disk is full");
    up.owner.ok(&["call", "app/main/log", "--data", "a line"]);
    assert_eq!(serving(&up.owner), 3);
    fs::remove_file(format!("{disk}/filler")).unwrap();
    up.owner.deploy(&edition(4, 0));

    // The disk goes with its namespace, so the node restarts from a copy of it.
    up.server.signal(up.server.pid(), Signal::STOP);
    let copy = tempfile::TempDir::new().unwrap();
    Ran::of(Command::new("cp").args(["-a", &format!("{disk}/.")]).arg(copy.path()), b"").ok();
    up.data = copy;
    up.restart();
    assert_eq!(serving(&up.owner), 4);
}
