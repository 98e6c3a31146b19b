//! Buckets as functions use them: `wasi:keyvalue`, `cloister:state`, and the two examples.

use std::fs;
use std::time::Duration;

use cloister_tests::hostile::Hostile;
use cloister_tests::network::{Site, Wiretap};
use cloister_tests::{App, Caller, Up, User, assert_has, eventually, files_in, guest, repository};
use cloister_wire::host::{Fault, Request};
use rustix::process::Signal;

fn serving(flags: &[&str]) -> (Up, Caller) {
    let up = Up::start(flags);
    up.owner.deploy(&App::with_buckets(""));
    let caller = up.owner.connect();
    (up, caller)
}

fn at_once<T: Send>(count: u64, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn both_drafts_of_wasi_keyvalue_work_on_both_kinds_of_bucket() {
    let (up, caller) = serving(&[]);
    for path in ["1", "2", "1?loose", "2?loose"] {
        let run = |script: &str| caller.post(&format!("/app/main/{path}"), script.to_owned()).expect(200);
        assert_eq!(
            run("get a; exists a; set a 1; get a; exists a; set e *0; exists e"),
            "-; false; ok; 1; true; ok; true"
        );
        assert_eq!(
            run("add a 41; add n 2; set-many b 2 c 3 b 4; get-many a b x; list"),
            "42; 2; ok; 42 4 -; a b c e n"
        );
        assert_has!(run("add e 1"), "not a whole number");
        assert_has!(run("set n 18446744073709551615; add n 1"), "overflow");
        assert_eq!(run("delete a; delete-many b c e n x; list"), "ok; ok; ");
    }
    assert_eq!(caller.script("swap s 1; swap s 2 other; get s; add d -5"), "ok; failed other; other; -5");
    assert_has!(caller.post("/app/main/2?unlisted", "get a").expect(200), "AccessDenied");
    assert_has!(up.owner.ok(&["logs", "app"]), "does not list: unlisted");

    up.owner.ok(&["deploy", &guest("batch2"), "--name", "other"]);
    up.owner.ok(&["kv", "set", "other", "b", "B"]);
    assert_eq!(up.owner.ok(&["call", "other/main"]), r#"[("a", None), ("b", Some([66]))]"#);
    assert_eq!(caller.script("get b"), "-");
}

#[test]
fn a_listing_pages_through_many_keys_and_many_deletes() {
    let (_up, caller) = serving(&["--cache", "1MiB"]);
    let keys: Vec<_> = (0..12_000).map(|number| format!("key{number:05}")).collect();
    keys.chunks(2000).for_each(|keys| drop(caller.script(&format!("set-many {} *100", keys.join(" *100 ")))));
    caller.script(&format!("delete-many {}", keys[1000..9000].join(" ")));
    for (path, script) in [("1", "list"), ("1", "list anew"), ("2", "list anew")] {
        assert!(
            caller.post(&format!("/app/main/{path}"), script).expect(200)
                == [&keys[..1000], &keys[9000..]].concat().join(" ")
        );
    }
}

#[test]
fn a_transaction_sees_itself_and_fails_whole_if_what_it_read_has_changed() {
    let (_up, caller) = serving(&[]);
    let cases = [
        ("begin; set p1 a; set p2 b; set q c; get p1; commit", "ok; ok; ok; ok; a; true"),
        ("scan p p 1; scan p p2 9", "p1=a next p2; p2=b next -"),
        (
            "begin; delete p1; set p0 z; set p3 y; scan p p 2; scan p p3 2",
            "ok; ok; ok; ok; p0=z p2=b next p3; p3=y next -",
        ),
        ("begin; get p1; set q lost; outside p1 new; commit; get q", "ok; a; ok; ok; false; c"),
        ("begin; get none; set q lost; outside none new; commit; get q", "ok; -; ok; ok; false; c"),
        ("begin; scan p p2 9; set q lost; outside p9 phantom; commit; get q", "ok; p2=b next -; ok; ok; false; c"),
        ("begin; scan p p9 9; set q kept; outside r other; commit; get q", "ok; p9=phantom next -; ok; ok; true; kept"),
    ];
    cases.iter().for_each(|(script, answers)| assert_eq!(caller.script(script), *answers));
}

#[test]
fn counters_locks_and_arrays_lose_nothing_among_calls_at_once() {
    let (_up, caller) = serving(&[]);
    let script = ["add n 1; lock l 60000; slow-add m; unlock; raise 511 1 0.5"; 10].join("; ");
    at_once(8, |_| caller.post("/app/main/2?loose", script.clone()).expect(200));
    assert_eq!(
        caller.post("/app/main/2?loose", "get n; get m; read 510 4").expect(200),
        "80; 80; [0.0, 80.0, 40.0, 0.0]"
    );
    for _ in 0..2 {
        assert_eq!(caller.script("lock l 60000; lock l 10; lock other 0"), "true; false; true");
    }
    assert_eq!(caller.script("write 1099511627775 -2; read 1099511627775 1; list"), "ok; [-2.0]; ");
    assert_has!(caller.script("read 1099511627775 2"), "an array ends at");
}

#[test]
fn past_a_limit_or_the_quota_a_write_is_refused_whole() {
    let (_up, caller) = serving(&["--quota", "10MiB"]);
    assert_eq!(caller.script("set *4096 a; set big *4194304; get big"), "ok; ok; *4194304");
    assert_has!(caller.script("set *4097 a"), "the key has 4097 bytes, and the limit is 4 KiB");
    assert_has!(caller.script("set-many half a over *4194305"), "the value has 4194305 bytes, and the limit is 4 MiB");
    assert_has!(caller.script("set-many half a b *3000000 c *3000000"), "over the limit of 5 MiB");
    // What has been replaced does not count.
    (0..6).for_each(|_| assert_eq!(caller.script("set second *4000000"), "ok"));
    assert_has!(caller.script("set-many half a third *4000000"), "at its quota of 10 MiB");
    assert_eq!(caller.script("get half; delete big; set third *4000000; get second"), "-; ok; ok; *4000000");
}

#[test]
fn nothing_leaves_a_call_whose_write_did_not_become_durable() {
    let (host, site) = (Hostile::found(), Site::echo());
    let (owner, egress) = (User::of(&host.network.url()), Wiretap::before(site.address));
    owner.deploy(
        &App::with_buckets(&format!("egress = ['{}']\negress_roots = ['ca']", egress.url())).with_file("ca", &site.ca),
    );
    let (caller, script) = (owner.connect(), format!("set a lost; print leaked; fetch {}", egress.url()));
    caller.script("set a kept");

    host.refuse(|request| matches!(request, Request::Append { .. }).then_some(Fault::Unavailable));
    caller.post("/app/main/2", script.clone()).expect(503);
    let streamed = caller.post("/app/main/streamed", "get a; set a lost; get a");
    assert!(streamed.status == 503 || streamed.body.is_none(), "{streamed:?}");

    // Once the disk is known to be full, the function itself is told.
    host.refuse(|request| matches!(request, Request::Append { .. }).then_some(Fault::Full));
    assert_has!(caller.post("/app/main/2", "set a lost").expect(507), "disk is full");
    let told = caller.script("set-many a lost b lost; get-many a b");
    assert!(told.contains("disk is full") && told.ends_with("; kept -"), "{told}");

    host.refuse(|_| None);
    assert!(egress.recorded().is_empty() && !owner.ok(&["logs", "app"]).contains("leaked"));
    assert_eq!(caller.script(&script), "ok; ok; ok");
    assert!(!egress.recorded().is_empty());
    eventually("the line was logged", || owner.ok(&["logs", "app"]).contains("leaked"));
}

fn kills_lose_no_write(rounds: u64) {
    // With so small a cache, the kills also fall into checkpoints and merges.
    let (mut up, mut counts) = (serving(&["--cache", "1MiB"]).0, [0; 4]);
    for seed in 0..rounds {
        let (caller, mut rng) = (up.owner.connect(), fastrand::Rng::with_seed(seed));
        let (victim, wait) = (if rng.bool() { up.server.pid() } else { up.server.node_pid() }, rng.u64(100..900));
        let acknowledged = at_once(5, |writer| {
            let Some(known) = counts.get(writer as usize) else {
                std::thread::sleep(Duration::from_millis(wait));
                return (up.server.signal(victim, Signal::KILL), 0).1;
            };
            let write = |count: &u64| {
                let script = format!("set-many a{writer} {count} pad{writer}-{} *60000 b{writer} {count}", count % 20);
                let request = http::Request::post("/app/main/1").body(cloister_client::body::full(script)).unwrap();
                cloister_tests::RUNTIME.block_on(caller.0.send(request)).is_ok_and(|answer| answer.status() == 200)
            };
            (known + 1..).take_while(write).last().unwrap_or(*known)
        });
        up.server.wait();
        up.restart_with(&["--cache", "1MiB"]);
        for (writer, count) in counts.iter_mut().enumerate() {
            let found = up.owner.connect().script(&format!("get a{writer}; get b{writer}"));
            let (a, b) = found.split_once("; ").unwrap();
            *count = a.parse().unwrap_or(0);
            assert!(
                a == b && (0..=1).contains(&(*count - acknowledged[writer])),
                "seed {seed}: {found}, {acknowledged:?}"
            );
        }
    }
    assert!(counts.iter().sum::<u64>() > 40);
}

#[test]
fn kill_9_at_any_moment_loses_no_acknowledged_write_and_tears_none() {
    kills_lose_no_write(8);
}

#[test]
#[ignore = "slow"]
fn a_hundred_kills_lose_no_write() {
    kills_lose_no_write(100);
}

#[test]
fn the_disk_holds_what_is_live_and_a_deleted_app_leaves_nothing() {
    let (up, caller) = serving(&["--cache", "1MiB"]);
    let blobs =
        || files_in(&up.data.path().join("blobs")).iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>();
    let before = blobs();
    (0..150).for_each(|number| drop(caller.script(&format!("set key{} *200000", number % 10))));
    eventually("the runs were merged", || (before + 1_000_000..before + 6_000_000).contains(&blobs()));
    assert!(fs::metadata(up.data.path().join("logs.sqlite")).unwrap().len() < 10_000_000);
    up.owner.ok(&["delete", "app"]);
    assert!(blobs() < 10_000);
    up.owner.deploy(&App::with_buckets(""));
    assert_eq!(caller.script("list"), "");
}

fn example(name: &str) -> (Up, Caller) {
    let manifest = fs::read_to_string(repository(&format!("examples/{name}/cloister.toml"))).unwrap();
    let (up, built) = (Up::start(&[]), format!("target/wasm32-wasip2/release/{name}.wasm"));
    up.owner.deploy(&App::with_manifest(&manifest).with_file(&built, fs::read(guest(name)).unwrap()));
    let caller = up.owner.connect();
    (up, caller)
}

#[test]
fn the_ledger_always_adds_up() {
    let (_up, caller) = example("ledger");
    (0..4).for_each(|account| drop(caller.post(&format!("/ledger/main/open/{account}/100"), "").expect(201)));
    let statuses = at_once(8, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut transfer = || {
            let balances = caller.get("/ledger/main/balances").expect(200);
            assert_eq!(balances.lines().map(|line| line[2..].parse::<u64>().unwrap()).sum::<u64>(), 400, "{balances}");
            caller.post(&format!("/ledger/main/transfer/{}/{}/{}", rng.u8(..4), rng.u8(..4), rng.u8(..90)), "").status
        };
        [(); 25].map(|()| transfer())
    });
    assert_eq!(statuses.concat().into_iter().collect::<std::collections::BTreeSet<_>>(), [200, 409].into());
}

#[test]
fn four_calls_train_one_model_as_well_as_one_call_does() {
    let (_up, caller) = example("training");
    let accuracy = |model: &str, shares| {
        at_once(shares, |share| caller.post(&format!("/training/main/{model}/train/{share}/{shares}"), "").expect(200));
        caller.get(&format!("/training/main/{model}/accuracy")).expect(200).trim().parse::<f64>().unwrap()
    };
    let (untrained, alone, together) = (accuracy("none", 0), accuracy("alone", 1), accuracy("together", 4));
    println!("accuracy: {untrained} untrained, {alone} by one call, {together} by four");
    assert!(untrained < 0.2 && alone > 0.7 && together > alone - 0.01);
}
