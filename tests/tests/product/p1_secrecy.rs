//! P1: code, secrets, inputs, outputs and logs leave a node only as ciphertext.

use std::collections::HashSet;
use std::fs;

use cloister_crypto::Digest;
use cloister_tests::hostile::Hostile;
use cloister_tests::network::{Site, Wiretap};
use cloister_tests::{App, Server, Up, User, assert_has, files_in, guest, holds};
use cloister_wire::host::Request;

/// Each is planted in one kind of data.
const CANARIES: [&str; 10] = [
    "canary-app",
    "canary-function",
    "canary-setting",
    "canary-secret-name",
    "canary-secret-value",
    "canary-file",
    "canary-path",
    "canary-body",
    "canary-panic",
    // A string in the function's code.
    "/tmp/left",
];

/// Puts every canary through the node, and shows that each was really there.
fn use_every_kind_of_data(owner: &User) -> Vec<u8> {
    let site = Site::echo();
    let egress = Wiretap::before(site.address);
    let app = App::with_manifest(&format!(
        "name = 'canary-app'\n[function.canary-function]\nsource = {:?}\nconfig = {{ a = 'canary-setting' }}\n\
         secrets = ['canary-secret-name']\nfiles = {{ '/data' = 'data' }}\negress = ['{}']\negress_roots = ['ca.pem']",
        guest("probe"),
        egress.url(),
    ));
    owner.deploy(&app.with_file("data/a", "canary-file").with_file("ca.pem", &site.ca));
    owner.pipe("canary-secret-value", &["secret", "set", "canary-app", "canary-secret-name"]).ok();

    let caller = owner.connect();
    let call = |path: &str, body| caller.post(&format!("/canary-app/canary-function/{path}"), body);
    let mut seen = ["config", "read?/data/a", "canary-path", "log", &format!("fetch?{}", egress.url())]
        .map(|path| call(path, "canary-body").expect(200))
        .concat();
    assert_has!(seen, "200 canary-body");
    assert!(!call("trap", "canary-panic").expect(500).contains("canary-panic"));
    seen += &(owner.ok(&["logs", "canary-app"]) + &owner.ok(&["apps"]));
    let seen = [seen.into_bytes(), fs::read(guest("probe")).unwrap()].concat();
    assert_eq!(canaries_in(&seen), CANARIES);
    egress.recorded()
}

fn canaries_in(bytes: &[u8]) -> Vec<&'static str> {
    let in_hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    CANARIES.into_iter().filter(|it| holds(bytes, it.as_bytes()) || holds(bytes, in_hex(it).as_bytes())).collect()
}

#[test]
fn the_host_interface_and_the_network_carry_only_ciphertext() {
    let mut host = Hostile::found();
    let egress = use_every_kind_of_data(&User::of(&host.network.url()));
    host.stop();
    let code = fs::read(guest("probe")).unwrap();
    for (recording, at_least) in [(host.transcript(), code.len()), (host.network.recorded(), code.len()), (egress, 1)] {
        assert!(recording.len() >= at_least);
        assert_eq!(canaries_in(&recording), [""; 0]);
        assert!(!holds(&recording, &Digest::of(&code).0), "the host could confirm a guess at the code");
    }
}

#[test]
fn the_hosts_disk_messages_and_metrics_show_nothing() {
    let mut up = Up::start(&[]);
    use_every_kind_of_data(&up.owner);
    let mut seen = up.server.monitor("/metrics").into_bytes();
    up.server.stop();
    seen.extend(up.server.stderr().bytes());
    for file in files_in(up.data.path()) {
        seen.extend(file.to_str().unwrap().bytes().chain(fs::read(&file).unwrap()));
    }
    assert!(seen.len() > fs::read(guest("probe")).unwrap().len());
    assert_eq!(canaries_in(&seen), [""; 0]);
}

#[test]
fn the_wiretap_does_see_what_is_sent_in_the_clear() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    let proxy = Server::start(up.owner.command(&["proxy", "--listen", "127.0.0.1:0"]));
    let tap = Wiretap::before(proxy.url.trim_start_matches("http://").parse().unwrap());
    up.owner.curl(&["-d", "canary-body", &format!("http://{}/app/main/echo", tap.address)]).ok();
    assert_eq!(canaries_in(&tap.recorded()), ["canary-body"]);
}

#[test]
fn two_apps_with_the_same_code_share_no_stored_name_and_no_compilation() {
    let host = Hostile::found();
    let names_after_deploy = |app| {
        let before = host.requests().len();
        User::of(&host.network.url()).deploy(&App::new(app, "hello", ""));
        let stored = host.requests().into_iter().skip(before).filter_map(|request| match request {
            Request::Put { object, .. } => Some([object.space, object.name]),
            _ => None,
        });
        stored.flatten().collect::<HashSet<_>>()
    };
    let (first, second) = (names_after_deploy("first"), names_after_deploy("second"));
    assert!(!first.is_empty() && first.is_disjoint(&second));
    assert_eq!(host.counters().compilations, 2);
}

#[test]
fn only_the_owner_reads_an_apps_log_and_details() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    let stranger = User::of(&up.server.url);
    stranger.ok(&["call", "app/main/log", "--data", "a line"]);
    assert_has!(up.owner.ok(&["logs", "app"]), "a line");
    assert_has!(stranger.fails(1, &["logs", "app"]), "403");
    assert_has!(stranger.curl(&[&format!("{}/.cloister/v1/apps/app/logs", up.server.url)]).ok(), "401");
    assert!(!stranger.connect().get("/.cloister/v1/apps/app").expect(200).contains("version"));
    assert_eq!(stranger.json(&["apps"]), serde_json::json!([]));
}
