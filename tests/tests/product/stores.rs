//! One set of checks, for the embedded store and for NATS with S3.

use cloister_crypto::{Name, Sealed};
use cloister_host::{DataFolder, Embedded, Inbox, Shared, Store};
use cloister_rig::{BUCKET, Cluster, KEY, Network, Servers, port};
use cloister_tests::cluster::{tools, turn};
use cloister_tests::{RUNTIME, assert_has, eventually, noise};
use cloister_wire::host::{Delivery, Fault, Object, Reply, Request};
use cloister_wire::limits::{BLOB, WRITES};
use cloister_wire::state::Span;
use futures::{StreamExt, stream};
use tempfile::TempDir;

const DONE: Result<Reply, Fault> = Ok(Reply::Done);

fn sealed(seed: u64, length: usize) -> Sealed {
    Sealed::from_store(noise(seed, length))
}

/// All blocks from a position on, and the log's end.
async fn read(store: &impl Store, log: Name, from: u64) -> (Vec<Sealed>, u64) {
    let mut all = Vec::new();
    loop {
        match store.handle(Request::Read { log, from: from + all.len() as u64 }).await.unwrap() {
            Reply::Blocks { blocks, end } if blocks.is_empty() => return (all, end),
            Reply::Blocks { blocks, .. } => all.extend(blocks),
            other => panic!("{other:?}"),
        }
    }
}

/// `other` is a second way to the same store, which has seen nothing of what `store` has done.
async fn logs(store: &impl Store, other: &impl Store) {
    let ([log, between], count) = ([1, 2].map(|n| Name([n; 32])), 40);
    // Some are over the size of a message of NATS.
    let block = |position: u64| sealed(position, if position % 16 == 3 { WRITES as usize } else { 100 });
    let append = |position| Request::Append { log, position, block: block(position % count) };
    assert_eq!(read(store, log, 0).await, (Vec::new(), 0));
    for (position, fits) in [(1, false), (0, true), (0, false), (1, true), (u64::MAX, false)] {
        assert_eq!(store.handle(append(position)).await, if fits { DONE } else { Err(Fault::Conflict) });
    }
    let mut stored = vec![block(0), block(1)];
    for position in 2..count {
        let theirs = sealed(count + position, block(position).as_bytes().len());
        let rival = Request::Append { log, position, block: theirs.clone() };
        let rivals = futures::join!(store.handle(append(position)), other.handle(rival));
        stored.push(if rivals.0 == DONE { block(position) } else { theirs });
        assert!(rivals == (DONE, Err(Fault::Conflict)) || rivals == (Err(Fault::Conflict), DONE), "{rivals:?}");
        let unrelated = Request::Append { log: between, position: position - 2, block: sealed(0, 9) };
        assert_eq!(store.handle(unrelated).await, DONE);
    }
    for from in [0, 17, 5, count - 1, count, count + 1] {
        assert!(
            read(other, log, from).await == (stored.iter().skip(from as usize).cloned().collect(), count),
            "from {from}"
        );
    }
    for before in [0, 1, 20, 5] {
        assert_eq!(store.handle(Request::Trim { log, before }).await, DONE);
    }
    assert!(read(other, log, 20).await == (stored[20..].into(), count));
    assert_eq!(read(other, log, 19).await, (Vec::new(), count));
    assert_eq!(other.handle(append(19)).await, Err(Fault::Conflict));

    assert_eq!(store.handle(Request::Trim { log, before: u64::MAX }).await, DONE);
    assert_eq!((read(other, log, 0).await, read(other, between, 0).await.1), ((Vec::new(), 0), count - 2));
    assert_eq!((store.handle(append(count)).await, store.handle(append(0)).await), (Err(Fault::Conflict), DONE));
}

async fn blobs(store: &impl Store) {
    // More than a page of S3's.
    let (space, count) = (Name([0; 32]), 1100_u16);
    let object = |n: u16| Object { space, name: Name(std::array::from_fn(|at| n.to_be_bytes()[at % 2])) };
    let put =
        |object, part, blob| async move { assert_eq!(store.handle(Request::Put { object, part, blob }).await, DONE) };
    stream::iter(0..count).for_each_concurrent(8, |n| put(object(n), 0, sealed(0, 1))).await;
    for (part, seed) in [(1, 0), (1, 1), (10, 2)] {
        put(object(7), part, sealed(seed, BLOB)).await;
    }
    let list =
        async |after: Option<u16>| store.handle(Request::List { space, after: after.map(|n| object(n).name) }).await;
    for (after, first) in [(None, 0), (Some(7), 8), (Some(count - 1), count)] {
        assert!(
            list(after).await == Ok(Reply::Names((first..count).map(|n| object(n).name).collect())),
            "after {after:?}"
        );
    }
    let get = async |part| store.handle(Request::Get { object: object(7), part }).await.unwrap();
    assert!(get(1).await == Reply::Blob(Some(sealed(1, BLOB))) && get(2).await == Reply::Blob(None));
    let slice = |offset| store.handle(Request::Slice { object: object(7), span: Span { part: 10, offset, length: 9 } });
    assert_eq!(slice(5).await, Ok(Reply::Blob(sealed(2, BLOB).slice(5, 9))));
    // A blob that has been cut short is the node's to refuse, and no outage.
    assert_eq!(slice(BLOB as u32 + 5).await, Ok(Reply::Blob(Some(Sealed::from_store(Vec::<u8>::new())))));
    for _twice in 0..2 {
        assert_eq!(store.handle(Request::Delete { object: object(7) }).await, DONE);
    }
    assert_eq!([get(0).await, get(10).await], [Reply::Blob(None), Reply::Blob(None)]);
    assert!(matches!(list(Some(6)).await, Ok(Reply::Names(names)) if names[0] == object(8).name));
}

async fn claim(store: &impl Store) -> Delivery {
    for _ in 0..30 {
        if let Reply::Delivery(Some(delivery)) = store.handle(Request::Claim).await.unwrap() {
            return delivery;
        }
    }
    panic!("no message came")
}

async fn queues(store: &(impl Store + Inbox), other: &impl Store) {
    let (queue, envelope, submission) = (Name([3; 32]), sealed(1, 200), sealed(2, 2 * BLOB + 5));
    assert_eq!(store.handle(Request::Push { queue, envelope: envelope.clone() }).await, DONE);
    let first = claim(store).await;
    assert_eq!(
        first,
        Delivery { queue, ticket: first.ticket, is_submission: false, parts: 1, first: envelope.clone() }
    );

    // While that one is out, nobody else gets it.
    assert_eq!((store.submit(queue, submission.clone()).await, store.depth().await), (Ok(true), Some(2)));
    let Delivery { ticket, is_submission: true, parts: 3, first: start, .. } = claim(other).await else { panic!() };
    let mut parts = vec![start];
    for part in 1..3 {
        let Ok(Reply::Blob(Some(part))) = other.handle(Request::Part { ticket, part }).await else { panic!() };
        parts.push(part);
    }
    assert!(Sealed::join(&parts) == submission);
    assert_eq!(other.handle(Request::Acknowledge { ticket }).await, DONE);
    assert_eq!(store.handle(Request::Defer { ticket: first.ticket, delay_ms: 100 }).await, DONE);
    let again = claim(other).await;
    assert_eq!((again.first, other.handle(Request::Acknowledge { ticket: again.ticket }).await), (envelope, DONE));
}

fn check(store: &(impl Store + Inbox), other: &impl Store) {
    RUNTIME.block_on(async { (logs(store, other).await, blobs(store).await, queues(store, other).await) });
    eventually("the queue is empty", || RUNTIME.block_on(store.depth()) == Some(0));
}

#[test]
fn the_embedded_store_keeps_logs_blobs_and_queues() {
    let data = TempDir::new().unwrap();
    let store = Embedded::open(&DataFolder::open(data.path()).unwrap()).unwrap();
    check(&store, &store);
}

fn settings(running: &Servers) -> cloister_host::Servers {
    cloister_host::Servers {
        name: "test".parse().unwrap(),
        nats: running.urls.clone(),
        nats_credentials: None,
        nats_ca: None,
        nats_monitors: running.monitors(),
        replicas: running.urls.len(),
        s3: Some(format!("s3://{BUCKET}/a/prefix")),
        s3_endpoint: Some(running.endpoint.clone()),
        s3_key: Some(KEY.map(String::from).into()),
    }
}

#[test]
fn nats_and_s3_keep_logs_blobs_and_queues() {
    let (Some(tools), _turn) = (tools(), turn()) else { return };
    let (running, data) = (Servers::start(&tools, 3, true, Network::default()).unwrap(), TempDir::new().unwrap());
    let (servers, folder) = (settings(&running), DataFolder::open(data.path()).unwrap());
    let [store, other] = [(); 2].map(|()| RUNTIME.block_on(Shared::open(&servers, &folder)).unwrap());
    check(&store, &other);
}

#[test]
fn a_stream_that_is_full_refuses_a_message_and_keeps_the_others() {
    let (Some(tools), _turn) = (tools(), turn()) else { return };
    let (running, data) = (Servers::start(&tools, 1, true, Network::default()).unwrap(), TempDir::new().unwrap());
    let (servers, folder) = (settings(&running), DataFolder::open(data.path()).unwrap());
    RUNTIME.block_on(async {
        let store = Shared::open(&servers, &folder).await.unwrap();
        let address: async_nats::ServerAddr = running.urls[0].parse().unwrap();
        let (user, password) = address.username().zip(address.password()).unwrap();
        let operator = async_nats::ConnectOptions::with_user_and_password(user.into(), password.into());
        let streams = async_nats::jetstream::new(operator.connect(&address).await.unwrap());
        let mut limited = streams.get_stream("test-queues").await.unwrap().cached_info().config.clone();
        limited.max_messages = 1;
        streams.update_stream(limited).await.unwrap();

        let push = |envelope| store.handle(Request::Push { queue: Name([3; 32]), envelope });
        assert_eq!(push(sealed(1, 200)).await, DONE);
        for length in [200, 2 * BLOB] {
            assert_eq!(push(sealed(2, length)).await, Err(Fault::Full));
        }
        let Delivery { ticket, first, .. } = claim(&store).await;
        assert_eq!((first, store.handle(Request::Acknowledge { ticket }).await), (sealed(1, 200), DONE));
        assert_eq!(push(sealed(2, 200)).await, DONE);
    });
}

#[test]
fn a_wrong_address_or_credential_names_its_setting_and_a_nats_that_does_not_sync_is_warned_of() {
    let (Some(tools), _turn) = (tools(), turn()) else { return };
    let servers = Servers::start(&tools, 1, false, Network::default()).unwrap();
    let (cluster, nobody) = (Cluster::new(&tools, &servers, "test").unwrap(), port());
    let secret = ("AWS_SECRET_ACCESS_KEY", "not-the-secret");
    for (flag, environment, cause) in [
        (format!("--nats=nats://127.0.0.1:{nobody}"), None, "--nats: no NATS answers at 127.0.0.1"),
        (format!("--nats={}", servers.urls[0].replace(KEY[1], secret.1)), None, "refuses the user and password"),
        ("--nats-credentials=none.creds".into(), None, "--nats-credentials none.creds"),
        (format!("--s3-endpoint=http://127.0.0.1:{nobody}"), None, "no S3 answers at --s3-endpoint"),
        ("--s3=s3://other".into(), None, "--s3 s3://other: there is no such bucket"),
        ("--s3=cloister".into(), None, "write it as s3://BUCKET"),
        ("--lease=1ms".into(), None, "--lease must be between"),
        ("--lease=1s".into(), Some(secret), "S3 refuses AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
    ] {
        let mut host = cluster.launch("worker", &[&flag], environment.as_slice()).unwrap().process;
        assert_has!(format!("{:#}", host.wait_until("it fails", |_| false).unwrap_err()), "it ended with 2");
        assert_has!(host.output(), cause);
        assert!(!host.output().contains(secret.1) && !host.output().contains(KEY[1]), "{}", host.output());
    }
    // The flag outranks the environment.
    let elsewhere = format!("http://127.0.0.1:{nobody}");
    let mut waiting = cluster.launch("worker", &[], &[("AWS_ENDPOINT_URL_S3", elsewhere.as_str())]).unwrap().process;
    waiting.wait_until("it waits", |it| it.output().contains("no keeper has founded the cluster")).unwrap();
    assert_has!(waiting.output(), "does not sync before it acknowledges");
    assert_has!(waiting.output(), "is on 1 NATS servers");
}
