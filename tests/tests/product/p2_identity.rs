//! P2: nothing is sent before the evidence is checked, and only what an owner signed runs in their name.

use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use cloister_client::project::Project;
use cloister_client::{Cluster, body};
use cloister_crypto::{Digest, SigningKey};
use cloister_tests::filing;
use cloister_tests::hostile::Hostile;
use cloister_tests::network::{Site, Wiretap};
use cloister_tests::{App, Caller, Up, User, assert_has, guest, program};
use cloister_wire::attestation::{Binding, Introduction};
use cloister_wire::change::{Action, Change};
use cloister_wire::{Format, Signed};
use http::Request;

const ATTEST: &str = "/.cloister/v1/attest";
const CHANGES: &str = "/.cloister/v1/changes";

fn saved(user: &User) -> Cluster {
    user.home().cluster(None).unwrap().1
}

#[test]
fn sim_is_trusted_only_by_name_and_pins_are_enforced() {
    let up = Up::start(&[]);
    let (user, url, other) = (User::default(), &*up.server.url, &*"ab".repeat(32));
    let measurement = Digest::of(&fs::read(program("cloister-node")).unwrap()).to_string();
    assert_has!(user.fails(3, &["attest", url]), "protects nothing");
    user.fails(3, &["attest", url, "--measurement", &measurement]);
    assert_has!(user.fails(3, &["attest", url, "--allow-sim", "--measurement", other]), measurement);
    assert_has!(user.fails(3, &["attest", url, "--allow-sim", "--cluster-id", other]), "another cluster");
    assert_has!(user.fails(2, &["apps"]), "no cluster is saved");

    let id = saved(&up.owner).id.to_string();
    let words = user.ok(&["attest", url, "--allow-sim", "--measurement", &measurement, "--cluster-id", &id]);
    assert_has!(words, "protects nothing");
    assert_has!(words, "old disk");
}

/// A server that ends TLS itself, and passes each challenge on to the genuine node.
fn relay_to(node: Caller) -> Site {
    let node = Arc::new(node);
    Site::start(move |challenge| {
        let node = node.clone();
        async move { node.send(Request::post(ATTEST), body::full(challenge)).await.body.unwrap() }
    })
}

#[test]
fn a_relay_of_genuine_evidence_gets_nothing_but_a_challenge() {
    let host = Hostile::found();
    let owner = User::of(&host.network.url());
    owner.deploy(&App::new("app", "probe", ""));
    let relay = relay_to(owner.connect());
    host.network.lead_to(relay.address);

    assert_has!(owner.fails(3, &["call", "app/main/echo", "--data", "private"]), "another TLS connection");
    assert_eq!(owner.pipe("private", &["secret", "set", "app", "key"]).code, Some(3));
    User::default().fails(3, &["attest", &relay.url(), "--allow-sim"]);
    let asked = std::collections::BTreeSet::from_iter(relay.requests().into_iter().map(|(path, _)| path));
    assert_eq!(Vec::from_iter(asked), [ATTEST]);

    host.network.lead_to(host.address());
    assert_eq!(owner.ok(&["call", "app/main/echo", "--data", "private"]), "private");
}

#[test]
fn recorded_evidence_and_rubbish_are_refused() {
    let up = Up::start(&[]);
    let relay = relay_to(up.owner.connect());
    User::default().fails(3, &["attest", &relay.url(), "--allow-sim"]);
    let recorded = up.owner.connect().post(ATTEST, relay.requests()[0].1.clone()).body.unwrap();

    for (answer, cause) in [(recorded, "replayed"), (Bytes::from("\x01<html>"), "not a well-formed attestation")] {
        let site = Site::start(move |_| std::future::ready(answer.clone()));
        assert_has!(User::default().fails(3, &["attest", &site.url(), "--allow-sim"]), cause);
    }
}

#[test]
fn another_genuine_cluster_at_the_same_address_gets_no_call() {
    let (host, impostor) = (Hostile::found(), Hostile::found());
    let (owner, url) = (User::of(&host.network.url()), host.network.url());
    owner.deploy(&App::new("app", "probe", ""));
    let thief = User::of(&impostor.network.url());
    thief.deploy(&App::new("app", "probe", ""));
    host.network.lead_to(impostor.address());

    assert_has!(owner.fails(3, &["call", "app/main", "--data", "private"]), "another cluster");
    assert_has!(owner.fails(3, &["attest", &url, "--allow-sim"]), "--cluster-id");
    assert_ne!(owner.curl(&[&format!("{url}/app/main")]).code, Some(0));
    assert_eq!(impostor.counters().calls, 0);

    owner.ok(&["attest", &url, "--allow-sim", "--cluster-id", &saved(&thief).id.to_string()]);
    owner.ok(&["call", "app/main"]);
    assert_eq!(impostor.counters().calls, 1);
}

#[test]
fn an_expired_pin_is_attested_again_under_the_saved_policy() {
    let up = Up::start(&[]);
    let (name, cluster) = up.owner.home().cluster(None).unwrap();
    let mut expired = Cluster { attested_ms: 0, ..cluster.clone() };
    up.owner.home().save(&name, &expired, true).unwrap();
    up.owner.ok(&["apps"]);
    assert!(saved(&up.owner).attested_ms >= cluster.attested_ms);

    expired.policy.measurements = vec!["ab".repeat(32).parse().unwrap()];
    up.owner.home().save(&name, &expired, true).unwrap();
    assert_has!(up.owner.fails(3, &["apps"]), "not trusted");
}

#[test]
fn an_app_of_the_same_name_on_a_rolled_back_disk_gets_no_call() {
    let mut host = Hostile::found();
    let mut earlier = host.fork();
    host.start().and(earlier.start()).unwrap();
    let (owner, caller, thief) =
        (User::of(&host.network.url()), User::of(&host.network.url()), User::of(&earlier.network.url()));
    owner.deploy(&App::new("app", "probe", ""));
    caller.ok(&["call", "app/main"]);
    thief.deploy(&App::new("app", "probe", ""));
    host.network.lead_to(earlier.address());

    assert_has!(caller.fails(3, &["call", "app/main", "--data", "private"]), "rolled it back");
    caller.ok(&["accept-loss", "app"]);
    assert_has!(caller.fails(3, &["call", "app/main", "--data", "private"]), "not the app that you pinned");
    User::of(&host.network.url()).fails(3, &["call", "app/main", "--owner", &owner.key()]);
    assert_eq!(earlier.counters().calls, 0);
    caller.ok(&["call", "app/main", "--owner", &thief.key()]);
}

#[test]
fn nobody_but_the_owner_changes_an_app_or_calls_a_private_one() {
    let up = Up::start(&[]);
    let (stranger, hello) = (User::of(&up.server.url), guest("hello"));
    up.owner.ok(&["deploy", &hello, "--name", "app"]);
    for attempt in [&["deploy", &hello, "--name", "app"][..], &["delete", "app"], &["rollback", "app"]] {
        assert_has!(stranger.fails(1, attempt), "another owner");
    }
    assert_has!(stranger.fails(1, &["call", "app/main"]), "403");
    let url = format!("{}/app/main", up.server.url);
    assert_has!(stranger.curl(&[&url]).ok(), "401");
    assert_eq!(up.owner.ok(&["call", "app/main"]), "Hello, world!\n");

    // The owner's own signature, but from another connection.
    let introduction = Introduction { cluster: saved(&up.owner).id, binding: Binding([0; 32]) };
    let stolen = Signed::new(&introduction, &up.owner.home().key().unwrap()).encode();
    let stolen = format!("cloister-caller: {}", base64::Engine::encode(&base64::prelude::BASE64_STANDARD, stolen));
    assert_has!(stranger.curl(&["-H", &stolen, &url]).ok(), "not for this connection");

    up.owner.ok(&["delete", "app"]);
    assert_has!(stranger.fails(1, &["deploy", &hello, "--name", "app"]), "another owner");
}

#[test]
fn a_change_counts_once_on_one_cluster_exactly_as_its_owner_signed_it() {
    let (up, elsewhere) = (Up::start(&[]), Up::start(&[]));
    let package = Project::read(App::new("app", "hello", "").dir().as_ref()).unwrap().package().unwrap();
    let (key, code) = (up.owner.home().key().unwrap(), package.contents(&[]).concat());
    let sign = |counter, key: &SigningKey| {
        let (app, action) = (package.manifest().name.clone(), Action::Deploy(package.manifest().clone()));
        filing(&Change { cluster: saved(&up.owner).id, app, counter, time_ms: 0, action, motion: None }, key)
    };
    let submit = |user: &User, change: &[u8], code: &[u8]| {
        user.connect().post(CHANGES, [&(change.len() as u32).to_be_bytes(), change, code].concat())
    };

    let mut other_code = code.clone();
    *other_code.last_mut().unwrap() ^= 1;
    assert_has!(submit(&up.owner, &sign(1, &key), &other_code).expect(422), "another hash");
    let mut renamed = sign(1, &key);
    let place = memchr::memmem::find(&renamed, b"main").unwrap();
    renamed[place] = b'r';
    submit(&up.owner, &renamed, &code).expect(403);
    assert_has!(submit(&elsewhere.owner, &sign(1, &key), &code).expect(403), "another cluster");
    up.owner.connect().get("/app/main").expect(404);

    submit(&up.owner, &sign(1, &key), &code).expect(200);
    submit(&up.owner, &sign(1, &key), &code).expect(409);
    let stranger = User::of(&up.server.url);
    assert_has!(submit(&stranger, &sign(2, &stranger.home().key().unwrap()), &code).expect(403), "another owner");
}

#[test]
fn the_ca_is_good_only_for_the_host_that_was_attested() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "hello", ""));
    let tap = Wiretap::before(up.server.url.trim_start_matches("https://").parse().unwrap());
    let port = tap.address.port();
    let fetch = |user: &User, host: &str| {
        user.curl(&["--connect-to", &format!("::127.0.0.1:{port}"), &format!("https://{host}:{port}/app/main")])
    };
    let by_name = User::of(&format!("https://localhost:{port}"));
    fetch(&by_name, "localhost").ok();
    fetch(&up.owner, "127.0.0.1").ok();
    for (user, host) in [(&by_name, "bank.test"), (&by_name, "127.0.0.1"), (&up.owner, "bank.test")] {
        assert_has!(fetch(user, host).stderr, "subtree violation");
    }
}
