//! Queued calls: their results, their retries, and their effects, which count once.

use std::time::Instant;

use cloister_tests::{App, Server, Up, User, assert_has, eventually, files_in, holds, noise};
use rustix::process::Signal;

const CHAIN: &str = "[workflow.w.step]
    a = { path = '/?note=a,add=a,tag' }
    b = { after = 'a', path = '/?add=b,note=b,await=go,tag' }
    c = { after = 'b', path = '/?tag' }";

fn deployed(rest: &str) -> Up {
    let up = Up::start(&[]);
    up.owner.deploy(&App::with_steps(rest));
    up
}

fn go(owner: &User) {
    owner.ok(&["kv", "set", "app", "go", "1", "--bucket", "loose"]);
}

fn crash(up: &mut Up) {
    up.server.signal(up.server.node_pid(), Signal::KILL);
    up.server.wait();
    up.restart();
}

#[test]
fn a_result_is_its_callers_alone_and_has_a_receipt() {
    let up = deployed("");
    let ([caller, other], data) = ([(); 2].map(|()| User::of(&up.server.url)), noise(1, 10 << 20));
    let id = caller.queue("app/a?await=go", &format!("@{}", caller.write("in", &data)));
    let small = other.ok(&["call", "app/b/at?describe", "--async", "-H", "X-Note: kept", "-H", "cloister-x: y"]);
    assert_has!(caller.fails(1, &["result", &id]), "the call has not ended");
    go(&up.owner);
    assert!(caller.pipe("", &["result", &id, "--wait", "--receipt", "r"]).stdout == data);
    assert_has!(
        caller.ok(&["verify", "receipt", "r", "--allow-sim", "--input", "in", "--output", "in"]),
        "app/a, queued"
    );
    let described = other.ok(&["result", &small, "--wait"]);
    assert!(
        described.starts_with(" GET /at") && described.contains("kept") && !described.contains("cloister-x"),
        "{described}"
    );

    assert_has!(other.fails(1, &["result", &id]), "you have no such call");
    assert_has!(up.owner.fails(1, &["result", &id]), "sealed to its caller");
    assert_has!(caller.fails(2, &["result", "nonsense"]), "APP.HEX");
    let own = caller.calls();
    assert_eq!(
        (own.len(), &own[0]["id"], &own[0]["status"], up.owner.calls().len()),
        (1, &id.into(), &"completed".into(), 2)
    );
    assert_eq!(up.owner.ok(&["kv", "export", "app"]).lines().count(), 1);
    assert!(files_in(up.data.path()).iter().all(|file| !holds(&std::fs::read(file).unwrap_or_default(), &data[..32])));
}

#[test]
fn an_attempt_that_fails_leaves_no_writes_and_is_made_again_with_the_same_key() {
    let up = deployed("retries = 1");
    let id = up.owner.queue("app/a?add=n,note=tries,key,trap=2", "");
    assert_eq!(up.owner.ok(&["result", &id, "--wait"]), " 1");
    assert_eq!([up.owner.value("default", "n"), up.owner.value("loose", "tries")], ["1", "3"]);
    let key = up.owner.value("loose", "key1");
    assert!(key.len() == 64 && key == up.owner.value("loose", "key3"));

    let id = User::of(&up.server.url).queue("app/c?add=n,note=c,status=503", "");
    eventually("it failed", || up.owner.calls().iter().any(|call| call["status"] == "failed"));
    let failed = up.owner.ok(&["calls", "app", "--failed"]);
    assert!(failed.starts_with(&id) && failed.lines().count() == 1, "{failed}");
    assert_has!(failed, "failed after attempt 2: the function answered 503");
    assert_eq!([up.owner.value("default", "n"), up.owner.value("loose", "c")], ["1", "2"]);

    // A refusal is an answer.
    let refused = up.owner.pipe("", &["result", &up.owner.queue("app/c?note=d,say=no,status=404", ""), "--wait"]);
    assert_eq!((refused.code, &refused.stdout[..], up.owner.value("loose", "d")), (Some(1), &b"no"[..], "1".into()));
}

#[test]
fn calls_that_contend_for_one_key_each_count_once_through_crashes() {
    let mut up = deployed("retries = 9\ncalls = ['a']");
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.extend((0..10).map(|_| up.owner.queue("app/c?add=n,sleep=100,call=a:add=n", "")));
        crash(&mut up);
    }
    let mut seen: Vec<_> = ids.iter().map(|id| up.owner.ok(&["result", id, "--wait"])).collect();
    seen.sort_by_key(|answer| (answer.len(), answer.clone()));
    assert_eq!(seen, Vec::from_iter((1..=30).map(|n| format!(" {} {}", 2 * n - 1, 2 * n))));
    assert_eq!(up.owner.value("default", "n"), "60");
}

#[test]
fn a_lock_holds_between_queued_and_direct_calls() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::with_buckets(""));
    let (caller, script) = (up.owner.connect(), ["lock n 60000; slow-add n; unlock"; 2].join(";"));
    let ids: Vec<_> = std::thread::scope(|scope| {
        let queued = scope.spawn(|| (0..20).map(|_| up.owner.queue("app/main/2", &script)).collect());
        (0..100).for_each(|_| drop(caller.script(&script)));
        queued.join().unwrap()
    });
    ids.iter().for_each(|id| assert_eq!(up.owner.ok(&["result", id, "--wait"]), "true; ok; ok; true; ok; ok"));
    assert_eq!(up.owner.value("default", "n"), "240");
}

#[test]
fn a_step_sees_its_own_writes_and_nobody_else_does_until_it_ends() {
    let up = deployed("");
    up.owner.ok(&["call", "app/a?add=m"]);
    let id = up.owner.queue("app/a?add=n,add=l,list,note=began,await=go", "");
    eventually("it began", || up.owner.value("loose", "began") == "1");
    assert_eq!(up.owner.ok(&["call", "app/a?add=o,list"]), "m o");
    go(&up.owner);
    // A key has come into what it listed, so it has run again, which is no failure.
    assert_eq!(up.owner.ok(&["result", &id, "--wait"]), "l m n o");
    assert_eq!((up.owner.value("loose", "began"), &up.owner.calls()[0]["attempts"]), ("2".into(), &1.into()));
}

#[test]
fn a_workflow_resumes_after_its_last_finished_step_on_the_version_that_it_began_on() {
    let mut up = deployed("");
    let version =
        up.owner.deploy(&App::with_steps(&format!("files = {{ '/f' = 'f' }}\n{CHAIN}")).with_file("f/only", "here"));
    let id = up.owner.queue("app/w", "in");
    eventually("the second step began", || up.owner.value("loose", "b") == "1");
    up.owner.ok(&["rollback", "app"]);
    up.owner.deploy(&App::with_steps("[workflow.w]\nsteps = ['c']"));
    crash(&mut up);
    go(&up.owner);
    assert_eq!(up.owner.ok(&["result", &id, "--wait", "--receipt", "r"]), "in 1 a 1 b c");
    up.owner.ok(&["verify", "receipt", "r", "--allow-sim", "--workflow", "w", "--version", &version]);
    assert_eq!(
        [("loose", "a"), ("loose", "b"), ("default", "b")].map(|(bucket, key)| up.owner.value(bucket, key)),
        ["1", "2", "1"]
    );
}

#[test]
fn a_step_that_keeps_taking_its_node_down_fails_in_the_end() {
    let mut up = deployed("retries = 1");
    let id = up.owner.queue("app/c?note=tries,await=never", "");
    for tries in ["1", "2"] {
        eventually("it began", || up.owner.value("loose", "tries") == tries);
        crash(&mut up);
    }
    assert_has!(up.owner.fails(1, &["result", &id, "--wait"]), "its node stopped while it ran");
    assert_eq!(up.owner.value("loose", "tries"), "2");
}

#[test]
fn nodes_that_each_live_for_seconds_still_free_a_result_whose_time_is_over() {
    const RESULT: u64 = 3 << 20;
    let mut up = deployed("[queue]\nkeep = '5s'");
    let id = up.owner.queue("app/a", &format!("@{}", up.owner.write("in", noise(1, RESULT as usize))));
    assert_eq!(up.owner.pipe("", &["result", &id, "--wait"]).stdout.len() as u64, RESULT);
    let blobs = up.data.path().join("blobs");
    // Files may go while they are counted.
    let stored = || -> u64 {
        let entries = walkdir::WalkDir::new(&blobs).into_iter().flatten();
        entries.flat_map(|entry| entry.metadata()).map(|it| it.len()).sum()
    };
    let with_result = stored();

    let is_freed = || stored() + RESULT <= with_result;
    let is_freed_in_a_short_life = |_| {
        crash(&mut up);
        let born = Instant::now();
        // A node tidies only the apps that are in use.
        up.owner.calls();
        eventually("it is freed, or the node has had its time", || is_freed() || born.elapsed().as_secs() >= 15);
        is_freed()
    };
    assert!((0..4).any(is_freed_in_a_short_life));
}

#[test]
fn a_full_queue_gives_429_and_loses_nothing_that_it_accepted() {
    let up = deployed("max_concurrent = 1\nretries = 0\n[queue]\nlimit = 3");
    let ids = ["1", "2", "3"].map(|data| (data, up.owner.queue("app/c?await=go", data)));
    assert_has!(up.owner.fails(1, &["call", "app/a", "--async"]), "at its limit of 3 calls (429");
    go(&up.owner);
    ids.iter().for_each(|(data, id)| assert_eq!(up.owner.ok(&["result", id, "--wait"]), *data));
    up.owner.queue("app/a", "");
    let large = format!("@{}", up.owner.write("large", vec![0; (64 << 20) + 1]));
    assert_has!(up.owner.fails(2, &["call", "app/a", "--async", "--data", &large]), "over the limit of 64 MiB");
    assert_has!(up.owner.fails(1, &["call", "app/z", "--async"]), "no function or workflow `z`");
}

#[test]
fn a_host_keeps_sealed_requests_while_no_node_is_up() {
    let mut up = deployed("[queue]\nlimit = 1");
    up.owner.deploy(&App::with_manifest(&format!(
        "name = 'own'\nfunction.main.source = {:?}",
        cloister_tests::guest("hello")
    )));
    let (stranger, data) = (User::of(&up.server.url), noise(1, 5 << 20));
    stranger.ok(&["calls", "own"]);
    assert_has!(stranger.fails(1, &["call", "own/main", "--async"]), "only the owner");
    up.server.stop();
    assert_has!(up.owner.fails(1, &["call", "app/a", "--async"]), "cannot reach");

    let folder = up.data.path().to_str().unwrap();
    let mut inbox = Server::start(up.owner.command(&["inbox", "--data", folder, "--listen", "127.0.0.1:0"]));
    let leave = |user: &User, target, data: &str| {
        user.json(&["call", target, "--async", "--inbox", &inbox.url, "--data", data])
    };
    let left =
        [leave(&up.owner, "app/a", &format!("@{}", up.owner.write("in", &data))), leave(&up.owner, "app/a", "second")];
    assert_eq!(
        (&left[0]["status"], &leave(&stranger, "own/main", "")["status"]),
        (&"submitted".into(), &"submitted".into())
    );
    assert_has!(stranger.fails(1, &["call", "app/a", "--async", "--inbox", &inbox.url]), "no attested key of `app`");
    inbox.stop();
    assert!(files_in(up.data.path()).iter().all(|file| !holds(&std::fs::read(file).unwrap(), &data[..32])));

    up.restart();
    let [first, second] =
        left.map(|call| up.owner.pipe("", &["result", call["id"].as_str().unwrap(), "--wait"]).stdout);
    assert!(first == data && second == b"second");
    eventually("the stranger was refused", || up.owner.ok(&["logs", "own"]).contains("only the owner"));
    assert_eq!(up.owner.ok(&["calls", "own"]), "");
}
