//! New keys for an app and for the cluster's CA, and erasure.

use std::fs;

use cloister_tests::hostile::Hostile;
use cloister_tests::{App, Up, User, assert_has, eventually, files_in, noise, under_load};

use crate::operator::operated;

fn stored(up: &Up) -> Vec<Vec<u8>> {
    let blobs = files_in(&up.data.path().join("blobs"));
    blobs.into_iter().filter_map(|file| fs::read(file).ok()).collect()
}

fn fill(owner: &User, prefix: &str, values: u64) {
    for at in 0..values {
        owner.pipe(noise(at, 500_000), &["kv", "set", "app", &format!("{prefix}{at}")]).ok();
    }
}

#[test]
fn an_apps_key_is_replaced_while_it_serves_and_its_state_is_sealed_anew() {
    let mut up = Up::start(&[]);
    up.owner.deploy(&App::with_buckets(""));
    // Machine code is a cache under the cluster's key, and stays.
    let deployed = stored(&up);
    fill(&up.owner, "scan", 4);
    let (caller, queued) = (up.owner.connect(), up.owner.queue("app/main/2", "add q 1"));
    up.owner.does("rotate-key app");
    let before = stored(&up);
    let calls = under_load(|| drop(caller.script("add n 1")), || drop(up.owner.does("rotate-key app")));
    assert_has!(up.owner.does("audit app"), "all is sealed under generation 2");
    let is_state = |blob: &&Vec<u8>| !deployed.contains(blob);
    assert!(before.iter().any(|blob| is_state(&blob) && blob.len() > 500_000));
    eventually("the old state is gone", || stored(&up).iter().filter(is_state).all(|blob| !before.contains(blob)));
    up.server.stop();
    up.restart();
    assert_eq!(up.owner.connect().script("get n; get scan3"), format!("{calls}; *500000"));
    assert_eq!(up.owner.does(&format!("result {queued} --wait")), "1");
}

#[test]
fn a_crash_at_any_write_of_a_rotation_loses_nothing_and_the_rotation_goes_on() {
    let mut host = Hostile::found();
    let owner = User::of(&host.network.url());
    owner.deploy(&App::with_buckets(""));
    for nth in 1.. {
        assert_eq!(owner.connect().script("add n 1"), nth.to_string());
        let reached = host.crash_at(nth);
        let ran = owner.pipe("", &["rotate-key", "app"]);
        if !reached() {
            assert!(ran.code == Some(0) && nth > 3, "{nth}: {}", ran.stderr);
            break;
        }
        host.reboot();
        eventually("the rotation is finished", || {
            owner.does("audit app").lines().last().unwrap().contains("all is sealed")
        });
    }
}

#[test]
fn the_ca_gets_a_new_key_and_no_caller_has_to_fail() {
    let (mut up, operator) = operated(&[]);
    let (owner, url, caller) = (&up.owner, &up.server.url, User::of(&up.server.url));
    owner.deploy(&App::new("app", "hello", ""));
    owner.does("call app/main --receipt receipt");
    assert_has!(owner.cannot(1, "operator prepare-ca"), "only the operator");
    assert_has!(operator.cannot(2, "operator switch-ca"), "prepare-ca");
    operator.does("operator prepare-ca");
    let (renewed, function) = (User::of(url), format!("{url}/app/main"));
    let call = || drop((caller.does("call app/main"), renewed.curl(&["--fail", &function]).ok()));
    under_load(call, || drop(operator.does("operator switch-ca")));
    assert_has!(caller.curl(&[&function]).stderr, "certificate");
    owner.does("verify receipt receipt --allow-sim");
    owner.does("call app/main --receipt later");

    up.server.stop();
    up.restart();
    renewed.curl(&["--fail", &format!("{}/app/main", up.server.url)]).ok();
}

#[test]
fn erasing_a_prefix_or_an_app_takes_it_from_the_hosts_store() {
    let up = Up::start(&[]);
    let (owner, size) = (&up.owner, || up.stored());
    owner.deploy(&App::with_buckets(""));
    let code = size();
    fill(owner, "patient/7/", 8);
    fill(owner, "patient/70/", 2);
    assert_eq!(owner.does("kv erase app nobody"), "Erased 0 rows.");
    assert!(size() > code + 5_000_000);
    owner.cannot(2, "kv erase app ");
    assert_eq!(owner.does("kv erase app patient/7/"), "Erased 8 rows.");
    assert_eq!(owner.does("kv list app"), "patient/70/0\npatient/70/1");
    assert!((1_000_000..1_400_000).contains(&(size() - code)), "{} of {}", code, size());
    owner.does("delete app");
    eventually("the app's blobs are gone", || size() < 100_000);
}
