//! What a call holds outside its linear memory counts too, so that it cannot take what others need.

use std::sync::mpsc;

use bytes::Bytes;
use cloister_client::body;
use cloister_tests::{Answer, App, PATIENCE, RUNTIME, Up, assert_has, eventually};
use cloister_wire::api::header;
use futures::{StreamExt, stream};
use http::Request;
use tokio::task::JoinHandle;

const HOUR_NS: u64 = 3_600_000_000_000;

fn command(name: &str, text: &str, settings: &str) -> App {
    let function = "[function.main]\nsource = 'main.wasm'\ntimeout = '1h'";
    App::with_manifest(&format!("name = '{name}'\naccess = 'public'\n{function}\n{settings}"))
        .with_file("main.wasm", wat::parse_str(text).unwrap())
}

/// A command of WASI 0.3 that sleeps for so long in each of its `parts` at once. `extra` goes into its own module.
fn sleepers(parts: usize, nanoseconds: u64, extra: &str) -> String {
    let each = |text: &str| String::from_iter((0..parts).map(|part| text.replace('#', &part.to_string())));
    let instances = each(r#"(instance $part# (instantiate $part (with "wait-for" (func $wait-for))))"#);
    let lowered = each(
        r#"(import "nap#" (func $nap# async))
        (core func $nap# (canon lower (func $nap#) async (memory (core memory $memory "memory"))))"#,
    );
    let given = each(r#"(with "nap#" (func $part# "nap"))"#);
    let imports = each(r#"(import "parts" "nap#" (func $nap# (result i32)))"#);
    let (calls, exports) = (each("(drop (call $nap#))"), each(r#"(export "nap#" (func $nap#))"#));
    format!(
        r#"(component
        (import "wasi:clocks/monotonic-clock@0.3.0" (instance $clock
            (export "wait-for" (func async (param "how-long" u64)))))
        (alias export $clock "wait-for" (func $wait-for))
        (component $part
            (import "wait-for" (func $wait-for async (param "how-long" u64)))
            (core func $wait-for (canon lower (func $wait-for)))
            (core module $own
                (import "clock" "wait-for" (func $wait-for (param i64)))
                (func (export "nap") (call $wait-for (i64.const {nanoseconds}))))
            (core instance $own (instantiate $own (with "clock" (instance (export "wait-for" (func $wait-for))))))
            (func (export "nap") async (canon lift (core func $own "nap"))))
        (component $main
            (import "wait-for" (func $wait-for async (param "how-long" u64)))
            (core func $wait-for (canon lower (func $wait-for)))
            (core module $memory (memory (export "memory") 1))
            (core instance $memory (instantiate $memory))
            {lowered}
            (core module $own
                (import "parts" "wait-for" (func $wait-for (param i64)))
                {imports}
                (func (export "run") (result i32) {calls} (call $wait-for (i64.const {nanoseconds})) (i32.const 0))
                {extra})
            (core instance $parts (export "wait-for" (func $wait-for)) {exports})
            (core instance $own (instantiate $own (with "parts" (instance $parts))))
            (func (export "run") async (result (result)) (canon lift (core func $own "run"))))
        {instances}
        (instance $run (instantiate $main (with "wait-for" (func $wait-for)) {given}))
        (export "wasi:cli/run@0.3.0" (instance $run)))"#
    )
}

/// Waits until no more than `room` of the calls run. The others must have been told that there is none.
fn only_so_many_run(calls: Vec<JoinHandle<Answer>>, room: usize) -> Vec<JoinHandle<Answer>> {
    eventually("the others were refused", || calls.iter().filter(|call| !call.is_finished()).count() <= room);
    let (refused, running): (Vec<_>, Vec<_>) = calls.into_iter().partition(JoinHandle::is_finished);
    refused.into_iter().for_each(|call| assert_has!(RUNTIME.block_on(call).unwrap().expect(503), "no room"));
    running
}

#[test]
fn blocked_tasks_count_against_their_call_and_their_app() {
    let up = Up::start(&[]);
    up.owner.deploy(&command("small", &sleepers(40, HOUR_NS, ""), "memory = '16MiB'"));
    up.owner.deploy(&command("greedy", &sleepers(100, HOUR_NS, ""), ""));
    up.owner.deploy(&command("other", &sleepers(100, 100_000_000, ""), ""));
    let caller = up.owner.connect();
    assert_has!(caller.get("/small/main").expect(500), "more than its 16 MiB");

    // Each has 101 stacks, and an app may have 1,024.
    let running = only_so_many_run((0..24).map(|_| caller.start("/greedy/main")).collect(), 10);
    assert!(!running.is_empty());
    // Those that one call has had go back, or the last of these would find none.
    (0..6).for_each(|_| drop(caller.get("/other/main").expect(200)));
}

#[test]
fn the_segments_of_an_instance_count_against_its_app() {
    let up = Up::start(&["--memory", "64MiB"]);
    // 4 MiB, of which the app's half of the node has room for fewer than eight.
    let segment = format!("(elem func {})", "0 ".repeat(1 << 17));
    up.owner.deploy(&command("heavy", &sleepers(0, HOUR_NS, &segment), ""));
    up.owner.deploy(&App::new("other", "hello", ""));
    let caller = up.owner.connect();
    let running = only_so_many_run((0..16).map(|_| caller.start("/heavy/main")).collect(), 7);
    assert!(!running.is_empty());
    caller.get("/other/main").expect(200);
}

#[test]
fn a_wait_for_a_receipt_keeps_no_body() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", "timeout = '1h'"));
    let caller = up.owner.connect();
    // Its receipt is not made while its upload is open.
    let call = Request::post("/app/main/echo").header(header::RECEIPT, "1").body(body::streamed(stream::pending()));
    let running = RUNTIME.block_on(caller.0.send(call.unwrap())).unwrap();
    let path = format!("/.cloister/v1/apps/app/receipts/{}", running.headers()[header::CALL].to_str().unwrap());

    let chunk = Bytes::from(vec![0; 64 << 10]);
    let wait = |_| {
        let (caller, path, (sent, has_sent)) = (caller.clone(), path.clone(), mpsc::channel());
        let (upload, last) = (stream::repeat(chunk.clone()).take(6).map(Ok), chunk.clone());
        let upload = upload.chain(stream::once(async move { Ok(sent.send(()).map(|()| last).unwrap()) }));
        let waiting = RUNTIME.spawn(async move { caller.send(Request::get(path), body::streamed(upload)).await });
        has_sent.recv_timeout(PATIENCE).map(|()| waiting).unwrap()
    };
    // Together they send far more than a connection may have unread.
    let waiting = Vec::from_iter((0..32).map(wait));
    assert!(waiting.iter().all(|wait| !wait.is_finished()));
}
