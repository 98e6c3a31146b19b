//! P6: nothing of one call survives into the next, and no function starves another.

use std::collections::HashSet;

use cloister_tests::{App, RUNTIME, Up, User, assert_has, eventually};
use futures::future::join_all;

#[test]
fn no_memory_file_or_variable_survives_a_call() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    up.owner.deploy(&App::new("other", "probe", ""));
    let caller = up.owner.connect();
    // On both sides of the size up to which pages are wiped in place.
    for mebibytes in [1, 1, 8, 8] {
        for app in ["app", "other"] {
            let left = caller.get(&format!("/app/main/leave?{mebibytes}")).expect(200);
            assert_eq!(left, format!("{} bytes, 1 files", mebibytes << 20));
            assert_eq!(caller.get(&format!("/{app}/main/scavenge?{mebibytes}")).expect(200), "0 bytes, 0 files");
            assert_eq!(caller.get(&format!("/{app}/main/count")).expect(200), "1");
        }
    }
    let draws: HashSet<_> = (0..20).map(|_| caller.get("/app/main/random").expect(200)).collect();
    assert_eq!(draws.len(), 20);
}

#[test]
fn endless_loops_get_504_while_another_app_is_served() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("two", "probe", "timeout = '6s'"));
    up.owner.deploy(&App::new("three", "service3", "timeout = '6s'"));
    up.owner.deploy(&App::new("hello", "hello", ""));
    let caller = up.owner.connect();
    let loops: Vec<_> =
        ["/two/main/spin", "/three/main/spin"].repeat(50).iter().map(|path| caller.start(path)).collect();
    eventually("all the loops ran", || up.server.metric("cloister_calls_running") == 100);

    (0..100).for_each(|_| drop(caller.get("/hello/main").expect(200)));
    assert!(loops.iter().all(|call| !call.is_finished()), "the other app had to wait for the loops");
    RUNTIME.block_on(join_all(loops)).into_iter().for_each(|answer| assert_has!(answer.unwrap().expect(504), "time"));
    eventually("the loops were ended", || up.server.metric("cloister_calls_running") == 0);
}

#[test]
fn a_trap_or_too_much_memory_gives_500_and_harms_no_later_call() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", "memory = '32MiB'"));
    up.owner.deploy(&App::new("three", "service3", ""));
    let caller = up.owner.connect();
    let failures = [("app/main/trap", "trap"), ("app/main/recurse", "trap"), ("app/main/allocate?40", "memory")];
    for (path, cause) in failures.into_iter().chain([("three/main/trap", "trap")]) {
        let answer = caller.get(&format!("/{path}"));
        assert_has!(answer.expect(500), cause);
        assert_eq!(answer.headers["content-type"], "application/problem+json");
        caller.get("/app/main/allocate?20").expect(200);
    }
    let scratch: u32 = caller.get("/app/main/fill").expect(200).parse().unwrap();
    assert!((8..32).contains(&scratch), "{scratch} MiB of files fitted");
    assert_has!(up.owner.ok(&["logs", "app"]), "call stack exhausted");
}

#[test]
fn one_app_cannot_take_all_of_the_nodes_memory() {
    let up = Up::start(&["--memory", "128MiB"]);
    up.owner.deploy(&App::new("app", "probe", "memory = '1GiB'"));
    let caller = up.owner.connect();
    caller.get("/app/main/allocate?100").expect(503);
    (0..10).for_each(|_| drop(caller.get("/app/main/allocate?25").expect(200)));
}

#[test]
fn what_a_function_keeps_in_the_node_counts_as_its_memory() {
    let up = Up::start(&["--memory", "64MiB"]);
    up.owner.deploy(&App::new("app", "probe", "memory = '16MiB'"));
    let caller = up.owner.connect();
    assert_eq!(caller.get("/app/main/hoard?10").expect(200), "Err(()) Err(())");
    assert_has!(caller.get("/app/main/hoard?900").expect(500), "memory");

    let heavy =
        |name, byte| App::new(name, "hello", "files = { '/f' = 'f' }").with_file("f/data", vec![byte; 25 << 20]);
    up.owner.deploy(&heavy("first", 1));
    assert_has!(up.owner.fails(1, &["deploy", heavy("second", 2).dir()]), "share of the node's memory");
    User::of(&up.server.url).deploy(&App::new("theirs", "probe", ""));
    caller.get("/theirs/main/allocate?10").expect(200);
}

#[test]
fn a_call_ends_when_its_caller_leaves() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", "timeout = '1h'"));
    let caller = up.owner.connect();
    let calls = [caller.start("/app/main/spin"), caller.start("/app/main/sleep?3000000")];
    eventually("the calls ran", || up.server.metric("cloister_calls_running") == 2);
    calls.iter().for_each(|call| call.abort());
    eventually("the calls ended", || up.server.metric("cloister_calls_running") == 0);
}

#[test]
fn a_function_can_neither_see_nor_forge_the_platforms_headers() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    let seen = up.owner.ok(&["call", "app/main", "-H", "X-Mine: 1", "--receipt", "receipt"]);
    assert!(seen.contains("x-mine") && !seen.contains("cloister"), "{seen}");
    let caller = up.owner.connect();
    for (name, passes) in [("x-mine", true), ("cloister-problem", false), ("service-worker-allowed", false)] {
        assert_eq!(caller.get(&format!("/app/main/header?{name}")).headers.contains_key(name), passes);
    }
}
