//! P9: a receipt, checked offline, binds the node, the app's version, the input and the output.

use std::collections::HashSet;
use std::fs;

use cloister_client::body;
use cloister_crypto::{Digest, Hasher};
use cloister_tests::network::Site;
use cloister_tests::{App, RUNTIME, Up, User, assert_has, guest, holds, noise};
use cloister_verify::{Expected, Policy};
use cloister_wire::attestation::Subject;
use cloister_wire::receipt::Receipt;
use coset::{CoseSign1, TaggedCborSerializable};
use futures::future::join_all;
use http::Request;
use serde_json::{Value, json};

fn sim() -> Policy {
    Policy { allow_sim: true, ..Policy::default() }
}

/// The claims of the receipt that the user last asked for.
fn claims(user: &User) -> Value {
    user.json(&["verify", "receipt", "receipt", "--allow-sim"])["claims"].take()
}

#[test]
fn a_stranger_with_no_network_learns_what_ran_on_what() {
    let mut up = Up::start(&[]);
    let version = up.owner.deploy(&App::new("app", "command", ""));
    let (input, receipt, auditor) = (up.owner.write("input", "private"), up.owner.path("receipt"), User::default());
    let output =
        up.owner.write("output", up.owner.ok(&["call", "app/main/a?b", "-d", "@input", "--receipt", "receipt"]));
    let disguised = ["call", "app/main", "-H", "cloister-stdio: 1", "--receipt", "other"];
    assert_has!(up.owner.fails(1, &disguised), "has no receipt");
    let node = up.owner.json(&["attest", &up.server.url, "--allow-sim"]);
    up.server.stop();

    let verify = ["verify", "receipt", &receipt, "--allow-sim"];
    let all = ["--input", &input, "--output", &output, "--owner", &up.owner.key()];
    let proven = auditor.json(&[&verify[..], &all, &["--measurement", node["measurement"].as_str().unwrap()]].concat());
    let code = Digest::of(&fs::read(guest("command")).unwrap());
    assert_eq!((&proven["cluster_id"], &proven["path"]), (&node["cluster_id"], &json!("/a?b")));
    let stated = ["version", "code", "method", "status", "outcome"].map(|name| proven["claims"][name].clone());
    assert_eq!(json!(stated), json!([version, code, "POST", 200, "completed"]));

    let (near_miss, other) = (auditor.write("near", "privatE"), "ab".repeat(32));
    let wrong = [
        (["--input", &near_miss], "the input is not"),
        (["--input", &output], "the input is not"),
        (["--output", &input], "the output is not"),
        (["--owner", &auditor.key()], "another owner"),
        (["--measurement", &other], "not trusted"),
        (["--cluster-id", &other], "another cluster"),
    ];
    wrong.iter().for_each(|(flag, cause)| assert_has!(auditor.fails(3, &[&verify[..], flag].concat()), cause));
    assert_has!(auditor.fails(3, &verify[..3]), "protects nothing");
    auditor.fails(3, &["verify", "receipt", &input, "--allow-sim"]);
    auditor.fails(2, &["verify", "receipt", "missing", "--allow-sim"]);
}

#[test]
fn a_receipt_is_plain_cose_and_no_byte_of_it_can_change() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "hello", ""));
    up.owner.ok(&["call", "app/main", "--receipt", "receipt"]);
    let bytes = fs::read(up.owner.path("receipt")).unwrap();
    let passes =
        |bytes: &[u8]| Receipt::decode(bytes).is_ok_and(|it| sim().verify_receipt(&it, Expected::default()).is_ok());
    assert!(passes(&bytes));

    let statement = Receipt::decode(&bytes).unwrap().inclusion.attestation.statement.verify().unwrap();
    let Subject::Receipts { key, .. } = statement.value.subject else { panic!("not a key for receipts") };
    CoseSign1::from_tagged_slice(&bytes)
        .unwrap()
        .verify_signature(b"", |signature, data| key.verify(data, signature))
        .unwrap();

    for place in 0..bytes.len() {
        let mut altered = bytes.clone();
        altered[place] ^= 1 << (place % 8);
        assert!(!passes(&altered) && !passes(&bytes[..place]), "at byte {place}");
    }
}

#[test]
fn a_redacted_receipt_proves_the_bill_and_confirms_no_guess() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    let commitment = || {
        up.owner.ok(&["call", "app/main/patient-17", "--data", "yes", "--receipt", "receipt"]);
        claims(&up.owner)["input"]["commitment"].take()
    };
    assert_ne!(commitment(), commitment());

    up.owner.ok(&["verify", "receipt", "receipt", "--allow-sim", "--redact", "bill"]);
    let bill = up.owner.json(&["verify", "receipt", "bill", "--allow-sim"]);
    assert_eq!((&bill["claims"], &bill["path"]), (&claims(&up.owner), &Value::Null));
    assert!(!holds(&fs::read(up.owner.path("bill")).unwrap(), b"patient-17"));
    let named = bill["claims"]["call"].as_str().unwrap();
    up.owner.connect().get(&format!("/.cloister/v1/apps/app/receipts/{}", &named[..32])).expect(404);
    let guess = up.owner.write("guess", "yes");
    assert_has!(up.owner.fails(3, &["verify", "receipt", "bill", "--allow-sim", "--input", &guess]), "redacted");
}

#[test]
fn a_receipt_tells_how_a_call_failed_and_what_it_used() {
    let (up, site) = (Up::start(&[]), Site::echo());
    let settings = format!("timeout = '2s'\nmemory = '32MiB'\negress = ['{}']\negress_roots = ['ca']", site.url());
    up.owner.deploy(&App::new("app", "probe", &settings).with_file("ca", &site.ca));
    let call = |path: &str, code| {
        let ran = up.owner.pipe("12345", &["call", &format!("app/main/{path}"), "-d", "@-", "--receipt", "receipt"]);
        assert_eq!(ran.code, Some(code), "{path}: {}", ran.stderr);
        claims(&up.owner)
    };
    let ending = |claims: Value| json!([claims["status"], claims["outcome"]]);
    assert_eq!(ending(call("trap", 1)), json!([500, "failed"]));
    assert_eq!(ending(call("allocate?40", 1)), json!([500, "out_of_memory"]));
    assert_eq!(ending(call("status?404", 1)), json!([404, "completed"]));
    assert_eq!(ending(call("trap-late", 1)), json!([200, "failed"]));
    assert_eq!(claims(&up.owner)["output"]["whole"], false);

    let usage = |claims: &Value, name: &str| claims["usage"][name].as_u64().unwrap();
    let (spun, slept) = (call("spin", 1), call("sleep?3000", 1));
    assert!(usage(&spun, "cpu_us") > 2 * usage(&slept, "cpu_us"), "{spun} {slept}");
    assert_eq!([ending(spun), ending(slept)], [json!([504, "out_of_time"]), json!([504, "out_of_time"])]);
    assert!((20 << 20..32 << 20).contains(&usage(&call("allocate?20", 0), "peak_memory")));
    let fetched = call(&format!("fetch?{}", site.url()), 0);
    assert_eq!(["consumed", "egress_sent", "egress_received"].map(|name| usage(&fetched, name)), [5; 3]);
}

#[test]
fn input_that_a_function_ignores_is_still_covered() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "hello", ""));
    up.owner.write("input", noise(1, 5 << 20));
    up.owner.ok(&["call", "app/main", "--data", "@input", "--receipt", "receipt"]);
    let proven = up.owner.json(&["verify", "receipt", "receipt", "--allow-sim", "--input", "input"]);
    assert_eq!(proven["claims"]["usage"]["consumed"], 0);
}

#[test]
fn calls_under_load_share_signatures_and_each_gets_its_own_receipt() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    let (caller, app) = (up.owner.connect(), "app".parse().unwrap());
    let hashed = |number: u32| {
        let mut hasher = Hasher::default();
        hasher.update(number.to_string().as_bytes());
        Some(hasher)
    };
    let call = async |number: u32| {
        let request = Request::post("/app/main/echo").header("cloister-receipt", "1");
        caller.send(request, body::full(number.to_string())).await.headers["cloister-call"].to_str().unwrap().parse()
    };
    let mut signatures = HashSet::new();
    for (number, id) in (0..).zip(RUNTIME.block_on(join_all((0..300).map(call)))) {
        let receipt = RUNTIME.block_on(caller.0.receipt(&app, id.unwrap())).unwrap();
        let of =
            |number| Expected { owner: None, input: hashed(number), output: hashed(number), ..Expected::default() };
        sim().verify_receipt(&receipt, of(number)).unwrap();
        sim().verify_receipt(&receipt, of(number + 1)).unwrap_err();
        signatures.insert(receipt.signature);
    }
    assert!(signatures.len() < 150, "{} signatures", signatures.len());
    caller.get(&format!("/.cloister/v1/apps/app/receipts/{}", "0".repeat(32))).expect(404);
}
