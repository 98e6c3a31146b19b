//! P3: whatever the host alters, swaps or truncates is refused by name, and never misread.

use std::fs;

use cloister_client::body;
use cloister_tests::hostile::{Attack, Hostile};
use cloister_tests::{App, RUNTIME, Ran, Up, User, assert_has, eventually, files_in, noise};
use cloister_wire::host::{Fault, Halt, Reply, Request};

fn edition(number: u32) -> App {
    App::new("app", "probe", &format!("config = {{ edition = {number} }}\nsecrets = ['key']\nfiles = {{ '/f' = 'f' }}"))
        .with_file("f/name", format!("file {number}"))
        // More than one blob holds, so that there are parts to mix up.
        .with_file("f/padding", noise(number.into(), 3 << 20))
}

/// A stopped cluster with some history.
fn with_history() -> (Hostile, User) {
    let mut host = Hostile::found();
    let owner = User::of(&host.network.url());
    for number in 1..=2 {
        owner.deploy(&edition(number));
        owner.pipe(format!("secret {number}"), &["secret", "set", "app", "key"]).ok();
        owner.ok(&["call", "app/main/log", "--data", &format!("line {number}")]);
        owner.ok(&["logs", "app"]);
    }
    host.stop();
    (host, owner)
}

/// Starts the node, and reads all that it stores. Each reading is an answer or a refusal of trust.
fn read_everything(host: &mut Hostile, owner: &User) -> Vec<Result<String, String>> {
    let readings = match host.start() {
        Err(Halt::Untrusted(cause)) => return vec![Err(cause)],
        started => {
            started.unwrap();
            [&["call", "app/main/config"][..], &["call", "app/main/read?/f/name"], &["logs", "app"]]
        }
    };
    let read = |arguments| match owner.pipe("", arguments) {
        Ran { code: Some(3), stderr, .. } => Err(stderr),
        ran => Ok(ran.ok()),
    };
    let readings = readings.map(read).into();
    host.stop();
    readings
}

fn every_lie_is_refused_or_harmless(seeds: u64) {
    let (mut host, owner) = with_history();
    let truth = read_everything(&mut host, &owner);
    assert_has!(format!("{truth:?}"), "secret 2");
    assert!(truth.iter().all(Result::is_ok));

    for attack in Attack::ALL {
        let chances = host.strike(attack, usize::MAX, 0);
        assert_eq!(read_everything(&mut host, &owner), truth);
        let (chances, mut refusals) = (*chances.lock(), 0);
        for seed in 0..seeds * chances as u64 {
            host.strike(attack, seed as usize % chances, seed);
            let readings = read_everything(&mut host, &owner);
            for (reading, truth) in readings.iter().zip(&truth) {
                match reading {
                    Ok(_) => assert_eq!(reading, truth, "misread under {attack:?} with seed {seed}"),
                    Err(cause) => {
                        assert!(cause.contains("the host tampered with "), "{attack:?}, seed {seed}: {cause}")
                    }
                }
            }
            let refused = readings.iter().any(Result::is_err);
            // A cache entry that is withheld is made again, and a page that is cut short is asked for again.
            assert!(refused || attack == Attack::Drop, "{attack:?} went unnoticed with seed {seed}");
            refusals += usize::from(refused);
        }
        assert!(refusals > 0, "{attack:?} never struck");
    }
    host.repent();
    assert_eq!(read_everything(&mut host, &owner), truth);
}

#[test]
fn each_attack_on_each_stored_value_is_refused_or_harmless() {
    every_lie_is_refused_or_harmless(1);
}

#[test]
#[ignore = "slow"]
fn each_attack_is_refused_or_harmless_under_many_seeds() {
    every_lie_is_refused_or_harmless(20);
}

fn appended(request: Request) -> Option<(u64, cloister_crypto::Sealed)> {
    if let Request::Append { position, block, .. } = request { Some((position, block)) } else { None }
}

#[test]
fn two_forks_of_one_cluster_cannot_be_spliced() {
    let (mut host, owner) = with_history();
    let mut fork = host.fork();
    let common = host.requests().len();
    host.start().and(fork.start()).unwrap();
    for (side, value) in [(fork.address(), "theirs"), (host.address(), "ours")] {
        host.network.lead_to(side);
        owner.ok(&["accept-loss", "app"]);
        (0..2).for_each(|_| drop(owner.pipe(value, &["secret", "set", "app", "key"]).ok()));
    }
    host.stop();

    let (position, theirs) = fork.requests().into_iter().skip(common).filter_map(appended).next_back().unwrap();
    host.lie(move |request, mut honest| {
        if let (Request::Read { from: 0, .. }, Ok(Reply::Blocks { blocks, .. })) = (request, &mut honest) {
            blocks[position as usize] = theirs.clone();
        }
        honest
    });
    assert_has!(host.start().unwrap_err(), "another history");
}

#[test]
fn a_log_is_not_spliced_by_serving_it_one_block_at_a_time() {
    let (mut host, owner) = with_history();
    let mut fork = host.fork();
    let common = host.requests().len();
    host.start().and(fork.start()).unwrap();
    let first_of_fork = || fork.requests().into_iter().skip(common).find(|it| matches!(it, Request::Append { .. }));
    for (side, line) in [(fork.address(), "theirs"), (host.address(), "ours"), (host.address(), "last")] {
        host.network.lead_to(side);
        owner.ok(&["call", "app/main/log", "--data", line]);
        // Reading the log appends to the audit log, which must not come first.
        cloister_tests::eventually("the fork has written its line", || first_of_fork().is_some());
        owner.ok(&["logs", "app"]);
    }
    let Some(Request::Append { log: spliced, position, block: theirs }) = first_of_fork() else { unreachable!() };
    host.lie(move |request, mut honest| {
        if let (Request::Read { log, from }, Ok(Reply::Blocks { blocks, .. })) = (request, &mut honest)
            && *log == spliced
        {
            *blocks = if *from == position { vec![theirs.clone()] } else { blocks.iter().take(1).cloned().collect() };
        }
        honest
    });
    assert_has!(owner.fails(3, &["logs", "app"]), "of the app's log");
}

#[test]
fn a_log_that_is_rolled_back_under_a_running_node_is_refused() {
    let (mut host, owner) = with_history();
    host.start().unwrap();
    host.lie(|_, honest| match honest {
        Ok(Reply::Blocks { end, .. }) => Ok(Reply::Blocks { blocks: Vec::new(), end: end - 1 }),
        other => other,
    });
    assert_has!(owner.fails(3, &["rollback", "app"]), "of the keeper's records: it is missing");
    assert_has!(owner.ok(&["call", "app/main/config"]), "secret 2");
}

#[test]
fn a_write_that_the_host_denies_having_made_is_settled_before_the_next() {
    let (mut host, owner) = with_history();
    host.start().unwrap();
    host.lie(
        |request, honest| if matches!(request, Request::Append { .. }) { Err(Fault::Unavailable) } else { honest },
    );
    owner.fails(1, &["deploy", edition(3).dir()]);
    host.repent();
    owner.pipe("secret 4", &["secret", "set", "app", "key"]).ok();
    let before = owner.ok(&["call", "app/main/read?/f/name"]);
    host.stop();
    let after = read_everything(&mut host, &owner);
    assert_eq!((after[1].as_ref(), &*before), (Ok(&before), "Ok(\"file 3\")"));
    assert_has!(after[0].as_ref().unwrap(), "secret 4");
}

#[test]
fn a_bit_flipped_on_the_network_never_changes_an_answer() {
    let host = Hostile::found();
    let owner = User::of(&host.network.url());
    owner.deploy(&App::new("app", "probe", ""));
    let body = noise(1, 100_000);
    assert_eq!(owner.pipe(&body, &["call", "app/main/echo", "--data", "@-"]).stdout, body);
    let mut refused = 0;
    for seed in 0..12 {
        host.network.flip_after(fastrand::Rng::with_seed(seed).usize(5_000..200_000));
        let ran = owner.pipe(&body, &["call", "app/main/echo", "--data", "@-"]);
        // The bit may fall in one of the client's window updates, when the whole answer is on its way already.
        let is_whole = ran.code == Some(0) && ran.stdout == body;
        let is_refused = ran.code == Some(1) && body.starts_with(&ran.stdout);
        assert!(is_whole || is_refused, "seed {seed}: {:?} after {} bytes: {}", ran.code, ran.stdout.len(), ran.stderr);
        refused += usize::from(is_refused);
    }
    assert!(refused >= 9, "only {refused} calls were refused");
}

#[test]
fn a_request_that_is_cut_short_never_passes_for_a_whole_one() {
    let up = Up::start(&[]);
    up.owner.deploy(&App::new("app", "probe", ""));
    let (caller, (sender, chunks)) = (up.owner.connect(), futures::channel::mpsc::unbounded());
    sender.unbounded_send(Ok("the first half".into())).unwrap();
    let request = http::Request::post("/app/main/log").body(body::streamed(chunks)).unwrap();
    let call = RUNTIME.spawn(async move { caller.0.send(request).await.map(|answer| answer.status()) });
    eventually("the call ran", || up.server.metric("cloister_calls_running") == 1);
    sender.unbounded_send(Err(std::io::ErrorKind::UnexpectedEof.into())).unwrap();
    RUNTIME.block_on(call).unwrap().unwrap_err();
    eventually("the call ended", || up.server.metric("cloister_calls_running") == 0);
    let log = up.owner.ok(&["logs", "app"]);
    assert!(log.contains("the request broke off") && !log.contains("the first half"), "{log}");
}

#[test]
fn a_byte_altered_in_any_file_on_disk_is_refused_or_unused() {
    let mut up = Up::start(&[]);
    up.owner.deploy(&edition(1));
    up.server.stop();
    let mut refusals = Vec::new();
    for file in
        files_in(up.data.path()).into_iter().filter(|file| !file.ends_with("lock") && !file.ends_with("logs.sqlite"))
    {
        let original = fs::read(&file).unwrap();
        let mut altered = original.clone();
        altered[original.len() / 2] ^= 1;
        fs::write(&file, altered).unwrap();
        if original.len() < 4096 {
            // The roster, the sealing key and the identity are read at the start.
            let ran = Ran::of(&mut Up::command(&up.data, "127.0.0.1:0", &[]), b"");
            assert_eq!((ran.code, &*ran.stdout), (Some(3), &b""[..]), "{}: {}", file.display(), ran.stderr);
            refusals.push(ran.stderr);
        } else {
            up.restart();
            match up.owner.pipe("", &["call", "app/main/read?/f/name"]) {
                Ran { code: Some(3), stderr, .. } => refusals.push(stderr),
                ran => assert_eq!(ran.ok(), "Ok(\"file 1\")"),
            }
            up.server.stop();
        }
        fs::write(&file, original).unwrap();
    }
    for name in ["the cluster's identity", "the compiled code of function `main`", "the files at \"/f\""] {
        assert_has!(refusals.concat(), name);
    }
}

#[test]
fn a_lost_log_stops_the_node_and_damaged_code_is_repaired_by_a_deploy() {
    let mut up = Up::start(&[]);
    up.owner.deploy(&edition(1));
    up.server.stop();
    let (log, aside) = (up.data.path().join("logs.sqlite"), up.data.path().join("aside"));
    fs::rename(&log, &aside).unwrap();
    let ran = Ran::of(&mut Up::command(&up.data, "127.0.0.1:0", &[]), b"");
    assert_eq!(ran.code, Some(3));
    assert_has!(ran.stderr, "the keeper's records");
    fs::rename(aside, log).unwrap();

    let large =
        files_in(&up.data.path().join("blobs")).into_iter().filter(|file| file.metadata().unwrap().len() > 4096);
    large.for_each(|file| fs::write(file, "damaged").unwrap());
    up.restart();
    up.owner.fails(3, &["call", "app/main"]);
    assert!(up.server.metric("cloister_tampered_total") > 0);
    up.owner.deploy(&edition(1));
    up.server.stop();
    up.restart();
    assert_eq!(up.owner.ok(&["call", "app/main/read?/f/name"]), "Ok(\"file 1\")");
}

/// Blocks and artifacts are also known by their hashes. A page has only its place.
#[test]
fn one_page_of_a_checkpoint_cannot_stand_for_another() {
    let mut host = Hostile::found();
    let owner = User::of(&host.network.url());
    owner.deploy(&App::with_buckets(""));
    let trims = |host: &Hostile| host.requests().iter().filter(|it| matches!(it, Request::Trim { .. })).count();
    let before = trims(&host);
    owner.ok(&["call", "app/main", "-d", "set a *20000; set b *20000; set pad *1100000"]);
    eventually("the log was trimmed", || trims(&host) > before);
    host.stop();
    host.start().unwrap();

    let last = std::sync::Arc::new(parking_lot::Mutex::new(None));
    let noted = last.clone();
    host.lie(move |request, honest| {
        if let (Request::Slice { .. }, Ok(Reply::Blob(page))) = (request, &honest) {
            noted.lock().clone_from(page);
        }
        honest
    });
    let value = owner.ok(&["call", "app/main", "-d", "get a"]);
    let page = last.lock().clone();
    assert!(page.as_ref().is_some_and(|page| page.as_bytes().len() > 20_000));
    host.lie(move |request, honest| match request {
        Request::Slice { .. } => Ok(Reply::Blob(page.clone())),
        _ => honest,
    });
    assert_has!(owner.fails(3, &["call", "app/main", "-d", "get b"]), "a checkpoint of the app's state");
    host.repent();
    assert_eq!(owner.ok(&["call", "app/main", "-d", "get b"]), value);
}
