//! P5: steps run in their declared order, and the host can neither skip, swap, splice nor replay one.

use bytes::Bytes;
use cloister_client::Client;
use cloister_tests::hostile::Hostile;
use cloister_tests::{App, User, assert_has, eventually, holds, noise};
use cloister_wire::host::{Delivery, Fault, Reply, Request};

const CHAIN: &str = "[workflow.chain]\nsteps = ['a', 'b', 'c']\n";
/// Each step counts its commits and its attempts, and answers as no other run of it does.
const CALL: &str = "app/chain?add=commits,note=attempts,random,tag";

fn hostile(more: &str) -> (Hostile, User) {
    let host = Hostile::keeping_queues();
    let owner = User::of(&host.network.url());
    owner.deploy(&App::with_steps(&format!("{CHAIN}{more}")));
    (host, owner)
}

/// A request as a caller would leave it at the host, and its id.
fn submission(user: &User, target: &str) -> (Delivery, String) {
    let (client, request) = (Client::new(user.home(), None).unwrap(), http::Request::new(Bytes::new()));
    let call = client.seal(&target.parse().unwrap(), None, request).unwrap();
    (
        Delivery { queue: call.queue, ticket: 0, is_submission: true, parts: 1, first: call.submission },
        call.ticket.to_string(),
    )
}

/// Delivers a message, and gives the envelope that comes of it.
fn step(host: &Hostile, message: &Delivery) -> Delivery {
    assert!(host.post(message)());
    host.last_envelope()
}

fn fork(host: &mut Hostile) -> Hostile {
    let mut fork = host.fork();
    host.start().and(fork.start()).unwrap();
    fork
}

#[track_caller]
fn refused(host: &Hostile, owner: &User, message: &Delivery, cause: &str) {
    let facts = || (host.counters().calls, owner.value("default", "commits"));
    let (before, refusals) = (facts(), host.counters().refused_messages);
    host.post(message)();
    assert_eq!((facts(), host.counters().refused_messages), (before, refusals + 1));
    assert_has!(owner.ok(&["logs", "app"]).lines().last().unwrap(), cause);
}

#[track_caller]
fn completes(host: &Hostile, owner: &User, id: &str, mut next: Delivery, steps: usize) {
    (0..steps).for_each(|_| next = step(host, &next));
    let answer = owner.ok(&["result", id]);
    assert_eq!(Vec::from_iter(answer.split(' ').filter(|word| ["a", "b", "c"].contains(word))), ["a", "b", "c"]);
    assert_eq!([owner.value("default", "commits"), owner.value("loose", "attempts")], ["3", "3"]);
}

#[test]
fn a_skipped_or_swapped_step_is_refused() {
    let (mut host, owner) = hostile("");
    let (id, a) = (owner.queue(CALL, ""), host.last_envelope());
    // Only a node can seal an envelope, so the host lets a clone run ahead.
    let clone = fork(&mut host);
    let b = step(&clone, &a);
    let c = step(&clone, &b);
    refused(&host, &owner, &c, "step `c` is not due");
    refused(&host, &owner, &b, "step `b` is not due");
    let own = step(&host, &a);
    refused(&host, &owner, &c, "step `c` is not due");
    refused(&host, &owner, &b, "other steps came before `b`");
    completes(&host, &owner, &id, own, 2);
}

#[test]
fn a_replayed_envelope_or_request_runs_nothing_even_after_a_restart() {
    let (mut host, owner) = hostile("");
    let (request, id) = submission(&owner, CALL);
    let a = step(&host, &request);
    let b = step(&host, &a);
    refused(&host, &owner, &a, "step `a` has run already");
    host.stop();
    host.start().unwrap();
    refused(&host, &owner, &a, "step `a` has run already");
    completes(&host, &owner, &id, b.clone(), 2);
    refused(&host, &owner, &b, "step `b` has run already");
    let last = host.last_envelope();
    assert_eq!((step(&host, &request), owner.calls().len()), (last, 1));
}

#[test]
fn an_envelope_for_two_workers_at_once_runs_on_one() {
    let (host, owner) = hostile("");
    let twin = host.twin();
    let (id, a) = (owner.queue(&format!("{CALL},await=go"), ""), host.last_envelope());
    let first = host.post(&a);
    eventually("the step began", || owner.value("loose", "attempts") == "1");
    assert!(!twin.post(&a)() && !host.post(&a)());
    assert_eq!((twin.counters().calls, twin.counters().refused_messages), (0, 1));
    owner.ok(&["kv", "set", "app", "go", "1", "--bucket", "loose"]);
    assert!(first() && twin.post(&a)());
    assert_eq!((twin.counters().calls, twin.counters().refused_messages), (0, 2));
    completes(&host, &owner, &id, host.last_envelope(), 2);
}

#[test]
fn a_worker_whose_claim_was_taken_over_commits_nothing() {
    let (host, owner) = hostile("");
    let (id, only) = (owner.queue("app/a?add=commits,note=attempts,await=go", ""), host.last_envelope());
    let first = host.post(&only);
    eventually("the step began", || owner.value("loose", "attempts") == "1");
    // A node that starts later takes the first for dead. The first has not heard of it, and goes on.
    let twin = host.twin();
    let second = twin.post(&only);
    host.network.lead_to(twin.address());
    eventually("it began again", || owner.value("loose", "attempts") == "2");
    owner.ok(&["kv", "set", "app", "go", "1", "--bucket", "loose"]);
    assert!(second());
    // This makes the first worker read on, and so lets its step end.
    host.network.lead_to(host.address());
    assert_eq!(owner.ok(&["result", &id]), " 1");
    assert!(!first() && host.post(&only)());
    assert_eq!(owner.value("default", "commits"), "1");
}

#[test]
fn an_envelope_that_the_host_did_not_take_is_sent_again() {
    let (mut host, owner) = hostile("");
    let (id, a) = (owner.queue(CALL, ""), host.last_envelope());
    host.refuse(|request| matches!(request, Request::Push { .. }).then_some(Fault::Unavailable));
    assert!(!host.post(&a)());
    let lost = host.last_envelope();
    host.stop();
    host.refuse(|_| None);
    host.start().unwrap();
    let b = step(&host, &a);
    assert_ne!(b, lost);
    completes(&host, &owner, &id, b, 2);
}

#[test]
fn an_envelope_of_another_run_caller_version_or_app_is_refused() {
    let (mut host, owner) = hostile("");
    let stranger = User::of(&host.network.url());
    stranger.calls();
    let ((request, id), clone) = (submission(&owner, CALL), fork(&mut host));
    let own = step(&host, &request);
    // A call's id is a hash of its caller's order, so another caller's envelope is of another call.
    for user in [&owner, &stranger] {
        refused(&host, &owner, &step(&clone, &submission(user, CALL).0), "there is no such call");
    }

    // The same request, accepted by a clone that the owner was led to for a deploy.
    let misled = User::of(&clone.network.url());
    std::fs::copy(owner.path("home/key.json"), misled.path("home/key.json")).unwrap();
    misled.deploy(&App::with_steps(&format!("timeout = '9s'\n{CHAIN}")));
    refused(&host, &owner, &step(&clone, &request), "it is for another version");

    owner.deploy(&App::new("other", "hello", ""));
    owner.queue("other/main", "");
    refused(&host, &owner, &Delivery { queue: own.queue, ..host.last_envelope() }, "is another app's");
    let mut flipped = own.first.as_bytes().to_vec();
    flipped[60] ^= 1;
    refused(
        &host,
        &owner,
        &Delivery { first: cloister_crypto::Sealed::from_store(flipped), ..own.clone() },
        "it was altered",
    );
    refused(&host, &owner, &Delivery { is_submission: true, ..own.clone() }, "bad submission");
    completes(&host, &owner, &id, own, 3);
}

#[test]
fn the_data_of_another_caller_cannot_be_put_into_a_step_or_read() {
    let (host, owner) = hostile("");
    let (stranger, secret) = (User::of(&host.network.url()), noise(1, 1 << 20));
    let start = |user: &User, data: &[u8]| {
        let id = user.queue("app/chain", &format!("@{}", user.write("in", data)));
        (id, step(&host, &host.last_envelope()))
    };
    start(&stranger, &noise(2, 1 << 20));
    let put = |request| if let Request::Put { blob, .. } = request { Some(blob) } else { None };
    let theirs = host.requests().into_iter().filter_map(put).rfind(|it| it.as_bytes().len() > 1 << 20);
    let (id, b) = start(&owner, &secret);

    host.lie(
        move |request, honest| {
            if matches!(request, Request::Get { .. }) { Ok(Reply::Blob(theirs.clone())) } else { honest }
        },
    );
    assert!(!host.post(&b)());
    host.repent();
    assert_has!(owner.ok(&["logs", "app"]), "the host tampered with the data of call");
    step(&host, &step(&host, &b));
    assert!(owner.pipe("", &["result", &id]).stdout == secret && !holds(&host.transcript(), &secret[..32]));
}

#[test]
fn a_closed_window_takes_no_envelope_and_no_request() {
    let (host, owner) = hostile("[queue]\nkeep = '5s'");
    let (request, id) = submission(&owner, CALL);
    let a = step(&host, &request);
    completes(&host, &owner, &id, a.clone(), 3);
    eventually("the call was forgotten", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        host.post(&a)() && owner.ok(&["logs", "app"]).contains("its window is closed")
    });
    refused(&host, &owner, &a, "its window is closed");
    refused(&host, &owner, &request, "the request's window is closed");
    assert!(owner.calls().is_empty());
    owner.queue(CALL, "");
    assert_eq!(owner.calls().len(), 1);
}
