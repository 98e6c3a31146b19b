//! The node's code for each platform, on stand-in devices, under the real host and the client library.

use std::fs;
use std::sync::Arc;

use cloister_client::{Error, attest, read_policy};
use cloister_tests::network::Site;
use cloister_tests::stand_in::remote::Waiting;
use cloister_tests::stand_in::{DAY, StandIn, now};
use cloister_tests::{App, RUNTIME, Ran, Server, Up, User, assert_has};
use cloister_verify::{Expected, Policy, Product, SnpTcb};
use cloister_wire::receipt::Receipt;
use cloister_wire::roster::Platform::{Nitro, Sgx, Sim, Snp, Tdx};
use tempfile::TempDir;

/// The `cloister` program knows no stand-in's root, so this attests for it and saves the result.
pub fn attested(user: &User, url: &str, policy: &Policy) -> Result<(), Error> {
    let (cluster, _) = RUNTIME.block_on(attest(&url.parse().unwrap(), policy))?;
    user.home().save("stand-in", &cluster, true)
}

/// Calls `app/main`, and gives the receipt.
pub fn receipt(user: &User) -> Receipt {
    let caller = user.connect();
    RUNTIME.block_on(async {
        let request = http::Request::get("/app/main").header("cloister-receipt", "1");
        let answer = caller.send(request, cloister_client::body::empty()).await;
        let call = answer.headers["cloister-call"].to_str().unwrap().parse().unwrap();
        caller.0.receipt(&"app".parse().unwrap(), call).await.unwrap()
    })
}

fn up(stand_in: &Arc<StandIn>, data: &TempDir, flags: &[&str]) -> (Server, Waiting) {
    let node = Waiting::on(stand_in);
    (Server::start(node.host(data, stand_in.platform, flags)), node)
}

fn refused(stand_in: &Arc<StandIn>, data: &TempDir, code: i32) -> String {
    let ran = Ran::of(&mut Waiting::on(stand_in).host(data, stand_in.platform, &[]), b"");
    assert_eq!(ran.code, Some(code), "{}", ran.stderr);
    ran.stderr
}

#[test]
fn each_platform_is_attested_once_and_then_serves_calls_and_receipts() {
    for platform in [Snp, Tdx, Sgx, Nitro] {
        let (stand_in, data, user, site) =
            (StandIn::new(platform), TempDir::new().unwrap(), User::default(), Site::echo());
        let ((mut host, _node), policy) = (up(&stand_in, &data, &[]), stand_in.policy());
        let measurement = stand_in.measurement().to_string();
        assert_has!(user.fails(3, &["attest", &host.url, "--allow-sim", "--measurement", &measurement]), "'s root");
        attested(&user, &host.url, &policy).unwrap();

        let used = || (*stand_in.reports.lock(), stand_in.requests.lock().len());
        let (before, settings) =
            (used(), format!("egress = ['{}']\negress_roots = ['ca']\nmemory = '64MiB'", site.url()));
        user.deploy(&App::new("app", "probe", &settings).with_file("ca", &site.ca).with_top("disposable = true"));
        assert_eq!(user.ok(&["call", &format!("app/main/fetch?{}", site.url()), "-d", "out"]), "200 out");
        // On SGX these run without reservations, guard pages or copy-on-write.
        for (path, status) in [("leave?8", 200), ("allocate?40", 200), ("allocate?70", 500), ("recurse", 500)] {
            user.connect().get(&format!("/app/main/{path}")).expect(status);
        }
        assert_eq!(user.ok(&["call", "app/main/scavenge?8"]), "0 bytes, 0 files");
        let proven = policy.verify_receipt(&receipt(&user), Expected::default()).unwrap();
        assert_eq!((proven.node.facts.platform, proven.node.facts.measurement), (platform, stand_in.measurement()));
        assert_eq!(used(), before, "a call cost evidence");
        host.stop();
    }
}

#[test]
fn where_a_restart_would_lose_the_keys_a_deploy_takes_shares_or_a_disposable_app() {
    let (stand_in, data, user) = (StandIn::new(Tdx), TempDir::new().unwrap(), User::default());
    let ((host, _node), app) = (up(&stand_in, &data, &[]), App::new("app", "hello", ""));
    attested(&user, &host.url, &stand_in.policy()).unwrap();
    assert_has!(user.fails(2, &["deploy", app.dir()]), "`cloister recovery create app`");
    user.does(&format!("recovery create app {} --threshold 1", user.does("recovery key")));
    user.deploy(&app);
}

#[test]
fn sealed_data_opens_only_for_the_same_program_and_never_in_debug_mode() {
    for platform in [Snp, Sgx] {
        let (stand_in, data, user) = (StandIn::new(platform), TempDir::new().unwrap(), User::default());
        for is_first in [true, false] {
            let (mut host, _node) = up(&stand_in, &data, &[]);
            attested(&user, &host.url, &stand_in.policy()).unwrap();
            is_first.then(|| user.deploy(&App::new("app", "hello", "")));
            user.ok(&["call", "app/main"]);
            host.stop();
        }
        assert!(!data.path().join("sim-sealing.key").exists());
        stand_in.set(|setup| setup.debug = true);
        assert_has!(refused(&stand_in, &data, 3), "the cluster's identity");
        stand_in.set(|setup| (setup.debug, setup.program) = (false, 8));
        assert_has!(refused(&stand_in, &data, 3), "not on the cluster's roster");

        // The host enters the other program in the roster.
        let path = data.path().join("roster");
        let (roster, own) = (fs::read(&path).unwrap(), stand_in.measurement().to_string());
        let place = memchr::memmem::find(&roster, own.replace('8', "7").as_bytes()).unwrap();
        fs::write(path, [&roster[..place], own.as_bytes(), &roster[place + own.len()..]].concat()).unwrap();
        assert_has!(refused(&stand_in, &data, 3), "the cluster's identity");
    }
}

#[test]
fn snp_data_survives_newer_firmware_and_callers_learn_what_it_is_sealed_to() {
    let (stand_in, data, user) = (StandIn::new(Snp), TempDir::new().unwrap(), User::default());
    let (mut host, _node) = up(&stand_in, &data, &[]);
    attested(&user, &host.url, &stand_in.policy()).unwrap();
    user.deploy(&App::new("app", "hello", ""));
    host.stop();
    stand_in.set(|setup| setup.level = 4);
    assert_has!(refused(&stand_in, &data, 1), "older than when the cluster was founded");

    stand_in.set(|setup| setup.level = 6);
    let (host, _node) = up(&stand_in, &data, &[]);
    let lowest = |snp| Policy {
        snp_lowest: [(Product::Genoa, SnpTcb { snp, ..SnpTcb::default() })].into(),
        ..stand_in.policy()
    };
    attested(&user, &host.url, &lowest(5)).unwrap();
    user.ok(&["call", "app/main"]);
    assert_eq!(host.metric("cloister_compilations_total"), 1, "it ran code that older firmware can seal");
    assert_has!(attested(&user, &host.url, &lowest(6)).unwrap_err(), "sealed to firmware that is not acceptable");
}

#[test]
fn without_a_sealing_key_a_cluster_ends_with_its_node_and_says_so() {
    for platform in [Tdx, Nitro] {
        let (stand_in, data) = (StandIn::new(platform), TempDir::new().unwrap());
        let (mut host, _node) = up(&stand_in, &data, &[]);
        host.stop();
        assert_has!(refused(&stand_in, &data, 2), "has no sealing key");
    }
}

#[test]
fn a_node_on_one_platform_never_answers_for_another() {
    for (is, asked) in [(Snp, Tdx), (Tdx, Snp), (Sgx, Nitro), (Nitro, Sgx), (Snp, Sim), (Sgx, Sim)] {
        let ran = Ran::of(&mut Waiting::on(&StandIn::new(is)).host(&TempDir::new().unwrap(), asked, &[]), b"");
        assert!(ran.code == Some(2) && ran.stderr.contains(&format!("`{asked}`")), "{ran:?}");
    }
}

#[test]
fn a_node_is_refused_for_what_is_only_a_warning_in_a_file() {
    let (stand_in, data, user) = (StandIn::new(Tdx), TempDir::new().unwrap(), User::default());
    let ((host, _node), mut policy) = (up(&stand_in, &data, &[]), stand_in.policy());
    policy.measurements[0].0.truncate(48);
    assert_has!(attested(&user, &host.url, &policy).unwrap_err(), "the kernel is unchecked");

    let (stand_in, data) = (StandIn::new(Snp), TempDir::new().unwrap());
    stand_in.set(|setup| setup.patch = vec![(0x30, vec![1])]);
    let (host, _node) = up(&stand_in, &data, &[]);
    assert_has!(attested(&user, &host.url, &stand_in.policy()).unwrap_err(), "VMPL 1");
}

#[test]
fn a_receipt_outlives_its_collateral_and_can_be_checked_against_todays() {
    for platform in [Snp, Sgx] {
        let (stand_in, data, user) = (StandIn::new(platform), TempDir::new().unwrap(), User::default());
        stand_in.set(|setup| setup.issued = now() - 3650 * DAY);
        let ((host, _node), policy) = (up(&stand_in, &data, &[]), stand_in.policy());
        assert_has!(attested(&user, &host.url, &policy).unwrap_err(), "has expired");
        // The node's key for receipts keeps its evidence of ten years ago, and new connections get today's.
        stand_in.set(|setup| setup.issued = now() - DAY);
        fs::remove_dir_all(data.path().join("collateral")).unwrap();
        attested(&user, &host.url, &policy).unwrap();
        user.deploy(&App::new("app", "hello", "").with_top("disposable = true"));
        let old = receipt(&user);
        assert_eq!((now() - policy.verify_receipt(&old, Expected::default()).unwrap().node.facts.at) / DAY, 3650);

        let recheck = || {
            let mut receipt = old.clone();
            let evidence = &mut receipt.inclusion.attestation.evidence;
            evidence.endorsements.extend(stand_in.collateral(evidence));
            policy.verify_receipt(&receipt, Expected { at: Some(now()), ..Expected::default() }).map(drop)
        };
        recheck().unwrap();
        stand_in.set(|setup| setup.revoked = true);
        assert_has!(recheck().unwrap_err().to_string().to_lowercase(), "revoked");

        let (file, measurement, asked) =
            (user.write("old", old.encode()), stand_in.measurement().to_string(), || stand_in.requests.lock().len());
        let (verify, before) = (["verify", "receipt", &file, "--measurement", &measurement], asked());
        assert_has!(user.fails(3, &verify), "'s root");
        assert_eq!(asked(), before);
        assert_has!(
            user.fails(3, &[&verify[..], &["--recheck", "--collateral", &stand_in.service]].concat()),
            "'s root"
        );
        assert!(asked() > before);
    }
}

#[test]
fn a_policy_can_trust_whatever_a_publisher_signs_but_for_what_it_revokes() {
    let (stand_in, data, publisher) = (StandIn::new(Sgx), TempDir::new().unwrap(), User::default());
    let measurement = stand_in.measurement();
    publisher.write("nodes.toml", format!("format = 1\n[[node]]\nplatform = 'sgx'\nmeasurement = '{measurement}'"));
    publisher.ok(&["sign-release", "nodes.toml", "--out", "release"]);
    let (host, _node) = up(&stand_in, &data, &["--release", &publisher.path("release")]);

    let with = |key: &str, more: &str| {
        let file = publisher.write("policy.toml", format!("format = 1\nrelease_keys = ['{key}']\n{more}"));
        attested(
            &publisher,
            &host.url,
            &Policy { roots: stand_in.policy().roots, ..read_policy(file.as_ref()).unwrap() },
        )
    };
    with(&publisher.key(), "").unwrap();
    assert_has!(with(&User::default().key(), "").unwrap_err(), "not trusted");
    assert_has!(with(&publisher.key(), &format!("revoked = ['{measurement}']")).unwrap_err(), "revoked this node");
    assert_has!(publisher.fails(2, &["up", "--tee", "sim", "--data", "data", "--release", "nodes.toml"]), "nodes.toml");
}

#[test]
fn a_policy_file_pins_a_sim_node_only_together_with_the_flag() {
    let up = Up::start(&[]);
    let found = up.owner.json(&["attest", &up.server.url, "--allow-sim"]);
    let policy = format!(
        "format = 1\ncluster = {}\n[[node]]\nplatform = 'sim'\nmeasurement = {}",
        found["cluster_id"], found["measurement"]
    );
    let (user, attest) = (User::default(), ["attest", &up.server.url, "--policy", "policy.toml", "--allow-sim"]);
    user.write("policy.toml", &policy);
    user.fails(3, &attest[..4]);
    user.ok(&attest);
    user.write("policy.toml", policy.replace(found["measurement"].as_str().unwrap(), &"1".repeat(64)));
    assert_has!(user.fails(3, &attest), "not trusted");
}

#[test]
fn doctor_and_up_agree_on_what_is_missing() {
    let user = User::default();
    let offers = user.json(&["doctor"]);
    assert_eq!(offers["sim"]["available"], true);
    for platform in ["snp", "tdx", "sgx", "nitro"] {
        let refusal = user.fails(2, &["up", "--tee", platform, "--data", "data"]);
        for need in offers[platform]["needs"].as_array().unwrap() {
            assert_eq!(refusal.contains(need["what"].as_str().unwrap()), need["found"] == false, "{refusal}");
        }
    }
}
