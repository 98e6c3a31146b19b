//! Programs that keep running, behind the network shield and on the file shield.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use cloister_rig::{Network, Shape};
use cloister_tests::cluster::Fleet;
use cloister_tests::network::Wiretap;
use cloister_tests::programs::{Tunnel, Warden, app, function, has_root, image, python};
use cloister_tests::{App, Ran, Up, User, assert_has, eventually, files_in, holds, noise, repository};
use rustix::process::Signal;

fn journal(settings: &str) -> App {
    app("probe", &format!("args = ['serve', '/data/journal']\nport = 80\nvolumes = {{ '/data' = 'disk' }}\n{settings}"))
}

fn scripted(settings: &str) -> App {
    app("python", &format!("{}port = 5000\n{settings}", python("service.py")))
}

/// That script as the line that such a service runs.
fn line(script: &str) -> String {
    script.replace('\n', "\\n") + "\n"
}

fn crash(up: &mut Up) {
    let warden = Warden::of(up.server.node_pid());
    up.server.signal(up.server.node_pid(), Signal::KILL);
    up.server.wait();
    eventually("its containers are gone", || warden.has_cleaned_up());
    up.restart();
}

fn stored(up: &Up) -> Vec<u8> {
    files_in(up.data.path()).iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect()
}

#[test]
fn valkey_saves_in_the_background_while_it_serves_and_has_its_data_after_a_crash() {
    let Some(mut up) = Up::for_programs() else { return };
    let flags =
        "'--dir', '/data', '--dbfilename', 'canary.rdb', '--rdbcompression', 'no', '--enable-debug-command', 'yes'";
    up.owner.deploy(&app("valkey", &format!("args = [{flags}]\nport = 6379\nvolumes = {{ '/data' = 'disk' }}")));
    let tap = Wiretap::before(up.server.url.trim_start_matches("https://").parse().unwrap());
    let ask = |tunnel: &Tunnel, line: &str| {
        let mut cli = Command::new(repository("target/peers-valkey/bin/valkey-cli"));
        Ran::of(cli.args(["-u", &format!("redis://{}", tunnel.address())]).args(line.split(' ')), b"").ok()
    };
    let watched = User::of(&tap.url());
    let tunnel = Tunnel::of(&watched);
    assert_eq!(ask(&tunnel, "set canary-key canary-value"), "OK\n");
    ask(&tunnel, "debug populate 5000 key 1000");
    ask(&tunnel, "config set rdb-key-save-delay 300");
    assert_has!(ask(&tunnel, "bgsave"), "started");
    assert_eq!(ask(&tunnel, "set later 1"), "OK\n");
    assert_has!(ask(&tunnel, "info persistence"), "rdb_bgsave_in_progress:1");
    eventually("the save has ended", || ask(&tunnel, "info persistence").contains("rdb_bgsave_in_progress:0"));
    assert_has!(ask(&tunnel, "info persistence"), "rdb_last_bgsave_status:ok");

    crash(&mut up);
    assert!(stored(&up).len() > 5_000_000 && !holds(&stored(&up), b"canary") && !holds(&tap.recorded(), b"canary"));
    let tunnel = Tunnel::of(&up.owner);
    eventually("it has loaded", || ask(&tunnel, "dbsize") == "5001\n");
    assert_eq!(["get canary-key", "exists later"].map(|line| ask(&tunnel, line)), ["canary-value\n", "0\n"]);

    // A node that stops lets it save, although a connection is open.
    let mut open = BufReader::new(tunnel.send("set last 2\r\n"));
    open.read_line(&mut String::new()).unwrap();
    up.server.stop();
    up.restart();
    let tunnel = Tunnel::of(&up.owner);
    eventually("it has loaded", || ask(&tunnel, "get last") == "2\n");
}

#[test]
fn sqlite_keeps_each_commit_and_its_integrity_when_it_or_its_node_is_killed() {
    let Some(mut up) = Up::for_programs() else { return };
    for (mode, kills_node) in [("delete", false), ("delete", true), ("wal", false), ("wal", true)] {
        let settings =
            format!("{}args = ['{mode}']\nport = 5000\nvolumes = {{ '/data' = 'disk' }}", python("sqlite.py"));
        up.owner.deploy(&app("python", &settings));
        let tunnel = Tunnel::of(&up.owner);
        let mut commits = BufReader::new(tunnel.send("fill\n")).lines().map_while(Result::ok);
        let seen = commits.nth(30).unwrap();
        if kills_node {
            crash(&mut up)
        } else {
            Warden::of(up.server.node_pid()).kill_containers()
        }
        let acknowledged: u32 = commits.last().unwrap_or(seen).parse().unwrap();

        let answer = Tunnel::of(&up.owner).exchange("check\n").unwrap();
        let kept: u32 = answer.strip_prefix("ok ").expect(&answer).parse().unwrap();
        assert!(kept >= acknowledged, "{mode}: {kept} of {acknowledged} rows are left");
    }
    assert!(!holds(&stored(&up), b"canary"));
}

#[test]
fn a_volume_that_is_rolled_back_is_noticed_and_only_a_caller_reaches_the_port() {
    let Some(mut up) = Up::for_programs() else { return };
    up.owner.deploy(&journal("").with_top("access = 'owner'"));
    assert_eq!(Tunnel::of(&up.owner).exchange("one ").unwrap(), "one ");
    let other = User::of(&up.server.url);
    let stranger = Tunnel::of(&other);
    assert_eq!(stranger.exchange("theirs"), None);
    assert_has!(stranger.0.stderr(), "403");
    up.server.stop();
    let copy = |from: &str, to: &str| Ran::of(Command::new("cp").args(["-aT", from, to]), b"").ok();
    let (data, backup) = (up.data.path().to_str().unwrap().to_owned(), up.owner.path("backup"));
    copy(&data, &backup);

    up.restart();
    assert_eq!(up.owner.does("call app/main -d two --receipt receipt"), "one two");
    up.owner.does("verify receipt receipt --allow-sim");
    up.server.stop();
    fs::remove_dir_all(&data).unwrap();
    copy(&backup, &data);
    up.restart();
    let tunnel = Tunnel::of(&up.owner);
    assert_eq!(tunnel.exchange(""), None);
    assert_has!(tunnel.0.stderr(), "rolled it back");
    up.owner.does("accept-loss app");
    assert_eq!(tunnel.exchange("").unwrap(), "one ");
}

#[test]
fn a_caller_who_is_revoked_loses_an_open_connection_and_the_others_keep_theirs() {
    let Some(up) = Up::for_programs() else { return };
    let answers_a_ping = |mut stream: &TcpStream| {
        stream.write_all(b"ping\r\n").and_then(|()| stream.read_exact(&mut [0; b"+PONG\r\n".len()])).is_ok()
    };
    let user = User::of(&up.server.url);
    for (name, workflow) in [("main", ""), ("store", "[workflow.main]\nsteps = ['store']")] {
        let valkey = function(name, &image("valkey"), "port = 6379");
        up.owner.deploy(&App::with_manifest(&format!("name = 'app'\naccess = 'keys'\n{valkey}{workflow}")));
        up.owner.does(&format!("caller add app lab --key {}", user.key()));
        let tunnels = [&up.owner, &user].map(Tunnel::of);
        let [owners, theirs] = tunnels.each_ref().map(|tunnel| tunnel.send(""));
        assert!(answers_a_ping(&owners) && answers_a_ping(&theirs), "{name}");
        up.owner.does("caller revoke app lab");
        eventually("their connection has ended", || !answers_a_ping(&theirs));
        assert!(answers_a_ping(&owners), "{name}");
    }
}

#[test]
fn a_service_is_restarted_only_by_a_change_of_its_own_and_ends_with_its_app() {
    let Some(up) = Up::for_programs() else { return };
    up.owner.deploy(&journal(""));
    let (tunnel, warden, large) =
        (Tunnel::of(&up.owner), Warden::of(up.server.node_pid()), hex::encode(noise(1, 3 << 20)));
    assert!(tunnel.exchange(&large).unwrap() == large);
    let first = warden.containers();
    up.owner.pipe("1", &["secret", "set", "app", "unrelated"]).ok();
    assert!(tunnel.exchange("").unwrap() == large);
    assert_eq!(warden.containers(), first);

    // As the first process of its container, this one does not hear SIGTERM.
    up.owner.deploy(&app("probe", "args = ['serve', '/absent/journal']\nport = 80"));
    assert_has!(up.owner.cannot(1, "call app/main"), "the service is not running");
    let log = up.owner.does("logs app");
    ["ignored SIGTERM, and was killed", "cannot serve: No such file"].iter().for_each(|line| assert_has!(log, line));
    up.owner.does("rollback app");
    assert!(tunnel.exchange("").unwrap() == large);
    warden.kill_containers();
    up.owner.does("delete app");
    eventually("nothing is left of it", || warden.is_idle());
}

#[test]
fn a_renamed_service_waits_until_its_volume_is_free() {
    let Some(up) = Up::for_programs() else { return };
    up.owner.deploy(&journal(""));
    assert_eq!(up.owner.does("call app/main -d one"), "one");
    let settings = "args = ['serve', '/data/journal']\nport = 80\nvolumes = { '/data' = 'disk' }";
    up.owner.deploy(&App::with_manifest(&format!("name = 'app'\n{}", function("renamed", &image("probe"), settings))));
    assert_eq!(up.owner.does("call app/renamed -d two"), "onetwo");
    assert_eq!(Warden::of(up.server.node_pid()).containers().len(), 1, "the first lives for 10 s after SIGTERM");
}

#[test]
fn neither_side_takes_a_broken_connection_for_a_whole_one() {
    let Some(up) = Up::for_programs() else { return };
    up.owner.deploy(&scripted(""));
    let tunnel = Tunnel::of(&up.owner);
    let read = line("stream.send(b'!')\ntry: end = repr(lines.read())\nexcept OSError as it: end = type(it).__name__");
    let end = || tunnel.exchange("stream.send(end.encode())\n").unwrap();
    assert_eq!([tunnel.exchange(&format!("{read}whole")).unwrap(), end()], ["!", "b'whole'"]);
    // Closing a socket with unread bytes resets it.
    tunnel.send(format!("{read}half")).peek(&mut [0]).unwrap();
    assert_eq!(end(), "ConnectionResetError");
    assert!(!tunnel.0.stderr().contains("error"), "{}", tunnel.0.stderr());

    let answer_and_exit = |code| {
        let (mut stream, mut answer) =
            (tunnel.send(format!("stream.send(b'some'); __import__('os')._exit({code})\n")), String::new());
        stream.read_to_string(&mut answer).ok().map(|_| answer)
    };
    assert_eq!([0, 1, 1].map(answer_and_exit), [Some("some".into()), None, None]);
}

#[test]
fn a_full_volume_can_be_emptied() {
    let Some(up) = Up::for_programs_with(&["--quota", "8MiB"]) else { return };
    up.owner.deploy(&scripted("volumes = { '/data' = 'disk' }\nworkdir = '/data/made/here'"));
    let tunnel = Tunnel::of(&up.owner);
    let fill = "import os\nfile = os.open('large', os.O_CREAT | os.O_WRONLY)
try: [os.write(file, os.urandom(1 << 20)) for _ in range(32)]
except OSError as it: stream.send(it.strerror.encode())\nos.close(file)";
    for free in ["os.truncate('large', 5)", "os.remove('large')"] {
        assert_eq!(tunnel.exchange(&line(fill)).unwrap(), "No space left on device");
        let write = "with open('new', 'wb', 0) as it: it.write(bytes(1 << 20)); os.fsync(it)\nstream.send(b'ok')";
        assert_eq!(tunnel.exchange(&line(&format!("{free}\n{write}"))).as_deref(), Some("ok"), "{free}");
    }
}

#[test]
fn in_a_cluster_a_service_runs_once_and_another_worker_takes_it_over() {
    let Some(owner) = has_root().then(User::default) else { return };
    let flags = ["--lease=3s", "--owner", &owner.key()];
    let Some(mut fleet) = Fleet::start(1, Shape { keepers: 1, workers: 2, ..Shape::FULL }, Network::default(), &flags)
    else {
        return;
    };
    fleet.owner = owner;
    fleet.owner.ok(&["attest", &fleet.workers[0].url, "--allow-sim", "--ca-out", "ca.pem"]);
    fleet.deploy(&journal(""));
    assert_eq!([0, 1].map(|at| fleet.post(&fleet.workers[at], "/app/main", "x")), ["x", "xx"]);
    let runs_it = |pids: Vec<u32>| Warden::find(pids[1]).is_some_and(|warden| !warden.containers().is_empty());
    let homes = Vec::from_iter((0..2).filter(|at| runs_it(fleet.workers[*at].process.pids())));
    assert_eq!(homes.len(), 1);
    drop(fleet.workers.remove(homes[0]));
    assert_eq!(fleet.post(&fleet.workers[0], "/app/main", ""), "xx");
}
