//! Whatever is killed, and however the disk fails, no write, queued call or deploy that was acknowledged is lost.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use cloister_sdk::{Client, Request};
use cloister_tests::disk::{Disk, Fault};
use cloister_tests::{App, PATIENCE, RUNTIME, Up, User, eventually, files_in, guest, noise};
use fastrand::Rng;
use rustix::io::Errno;
use rustix::process::Signal;

/// With so small a cache, checkpoints and merges are always under way.
const FLAGS: &[&str] = &["--cache", "1MiB"];
const STRONG: &str = "app/main/2";
const EVENTUAL: &str = "app/main/2?loose";
/// The keys of each writer.
const KEYS: usize = 32;

/// Each has a file that no other has, and cannot be called without it.
fn edition(number: u64) -> App {
    let step = format!("[function.step]\nsource = {:?}\nbuckets = ['default']\nretries = 100", guest("steps"));
    App::with_buckets(&format!("env = {{ EDITION = '{number}' }}\nfiles = {{ '/f' = 'f' }}\n{step}"))
        .with_file("f/data", noise(number, 100_000))
}

fn deploys(owner: &User, app: &App) -> bool {
    owner.pipe("", &["deploy", app.dir()]).code == Some(0)
}

fn run(client: &Client, target: &str, script: &str) -> Result<String, String> {
    let answer = RUNTIME.block_on(client.call(Request::new(target).body(script.to_owned())));
    answer.map(|answer| answer.text().into_owned()).map_err(|error| error.to_string())
}

fn writes(client: &Client, target: &str, script: &str) -> bool {
    run(client, target, script).is_ok_and(|answer| answer == "ok")
}

/// The last value that was acknowledged, and each that was tried since.
#[derive(Clone)]
struct Possible(Vec<String>);

impl Possible {
    fn note(&mut self, value: String, is_acknowledged: bool) {
        if is_acknowledged {
            self.0.clear();
        }
        self.0.push(value);
    }

    #[track_caller]
    fn check(&self, found: &str, what: &str) {
        assert!(self.0.iter().any(|value| value == found), "{what} is {found:?}, and none of {:?}", self.0);
    }
}

/// The only one who writes its keys.
struct Writer {
    name: u64,
    target: &'static str,
    rng: Rng,
    keys: Vec<Possible>,
}

impl Writer {
    fn key(&self, index: usize) -> String {
        format!("w{}-{index}", self.name)
    }

    /// Sets or deletes a key, and tells whether that was acknowledged.
    fn write(&mut self, client: &Client) -> bool {
        let (index, value) = (self.rng.usize(..KEYS), self.rng.u64(..).to_string());
        let key = self.key(index);
        let (script, value) = match self.rng.u8(..5) {
            0 => (format!("delete {key}"), "-".to_owned()),
            _ => (format!("set-many {key} {value} pad-{key} *8000"), value),
        };
        let is_acknowledged = writes(client, self.target, &script);
        self.keys[index].note(value, is_acknowledged);
        is_acknowledged
    }

    fn check(&self, client: &Client, when: &str) {
        let keys: Vec<_> = (0..KEYS).map(|index| self.key(index)).collect();
        let found = run(client, self.target, &format!("get-many {}", keys.join(" "))).expect(when);
        assert_eq!(found.split(' ').count(), KEYS, "{when}: {found}");
        for ((key, possible), found) in keys.iter().zip(&self.keys).zip(found.split(' ')) {
            possible.check(found, &format!("{when}: {key}"));
        }
    }
}

/// What has been acknowledged in one stretch of work.
#[derive(Default)]
struct Progress {
    writes: AtomicU64,
    deploys: AtomicU64,
    is_over: AtomicBool,
}

fn await_more(what: &str, count: &AtomicU64) {
    let then = count.load(SeqCst);
    eventually(what, || count.load(SeqCst) > then);
}

/// Ends the work, also when an assertion fails.
struct Ending<'a>(&'a Progress);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

/// All that the clients have tried, and what they were told.
struct Ledger {
    writers: Vec<Writer>,
    /// The id of each queued call that was acknowledged. Each adds 1 to a key of its own.
    queued: Vec<Option<String>>,
    edition: Possible,
    newest: u64,
}

impl Ledger {
    fn start() -> (Up, Self) {
        let up = Up::start(FLAGS);
        up.owner.deploy(&edition(0));
        let writer = |(name, target)| {
            let keys = vec![Possible(vec!["-".into()]); KEYS];
            Writer { name, target, rng: Rng::with_seed(name), keys }
        };
        let writers = (0..).zip([STRONG, STRONG, STRONG, EVENTUAL]).map(writer).collect();
        (up, Self { writers, queued: Vec::new(), edition: Possible(vec!["0".into()]), newest: 0 })
    }

    /// Writes, queues calls and perhaps deploys, from before `event` until it is over.
    fn work(&mut self, owner: &User, with_deploys: bool, event: impl FnOnce(&Progress)) {
        let Self { writers, queued, edition: serving, newest } = self;
        let (client, progress) = (&owner.sdk(), &Progress::default());
        let goes_on = || !progress.is_over.load(SeqCst);
        std::thread::scope(|scope| {
            let _ending = Ending(progress);
            for writer in writers {
                scope.spawn(move || {
                    while goes_on() {
                        if writer.write(client) {
                            progress.writes.fetch_add(1, SeqCst);
                        } else {
                            sleep(Duration::from_millis(10));
                        }
                    }
                });
            }
            scope.spawn(move || {
                while goes_on() {
                    let number = queued.len();
                    let ticket = RUNTIME.block_on(client.queue(Request::new(format!("app/step?add=q{number}"))));
                    queued.push(ticket.ok().map(|ticket| ticket.id()));
                    sleep(Duration::from_millis(Rng::with_seed(number as u64).u64(..100)));
                }
            });
            scope.spawn(move || {
                while with_deploys && goes_on() {
                    *newest += 1;
                    let is_acknowledged = deploys(owner, &edition(*newest));
                    serving.note(newest.to_string(), is_acknowledged);
                    progress.deploys.fetch_add(is_acknowledged.into(), SeqCst);
                }
            });
            await_more("a write was acknowledged", &progress.writes);
            event(progress);
        });
    }

    /// Each call carries the client's marks, so the node has to know those too.
    fn check(&self, owner: &User, when: &str) {
        let client = owner.sdk();
        self.writers.iter().for_each(|writer| writer.check(&client, when));
        self.edition.check(&run(&client, STRONG, "setting EDITION").expect(when), &format!("{when}: the edition"));
    }

    /// A queued call that was acknowledged counts once, and any other at most once.
    fn check_queued(&self, owner: &User) {
        let client = owner.sdk();
        assert!(self.queued.iter().any(Option::is_some), "no queued call was acknowledged");
        for id in self.queued.iter().flatten() {
            let ticket = client.ticket(id).unwrap();
            let result = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, ticket.result()).await });
            assert_eq!(result.expect(id).expect(id).text(), " 1", "{id}");
        }
        let keys: Vec<_> = (0..self.queued.len()).map(|number| format!("q{number}")).collect();
        let counts = run(&client, STRONG, &format!("get-many {}", keys.join(" "))).unwrap();
        assert_eq!(counts.split(' ').count(), keys.len(), "{counts}");
        for (id, count) in self.queued.iter().zip(counts.split(' ')) {
            assert!(count == "1" || (count == "-" && id.is_none()), "the call {id:?} has counted {count}");
        }
    }
}

/// Kills a host while it starts, or while its node reads what the last crash has left.
fn kill_a_start(up: &Up, after: Duration) {
    let mut command = Up::command(&up.data, "127.0.0.1:0", FLAGS);
    let mut host = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    sleep(after);
    host.kill().unwrap();
    host.wait().unwrap();
    // A node between fork and exec still shares the folder's lock.
    let lock = File::open(up.data.path().join("lock")).unwrap();
    lock.lock().and_then(|()| lock.unlock()).unwrap();
}

#[test]
#[ignore = "slow"]
fn two_hundred_kills_lose_no_write_queued_call_or_deploy() {
    let (mut up, mut ledger) = Ledger::start();
    for seed in 0..200 {
        let (mut rng, with_deploys) = (Rng::with_seed(seed), seed % 10 == 9);
        let victim = if rng.bool() { up.server.pid() } else { up.server.node_pid() };
        ledger.work(&up.owner, with_deploys, |progress| {
            if with_deploys {
                await_more("a deploy was acknowledged", &progress.deploys);
            }
            sleep(Duration::from_micros(rng.u64(..if with_deploys { 600_000 } else { 150_000 })));
            up.server.signal(victim, Signal::KILL);
        });
        assert_ne!(up.server.wait(), Some(0), "seed {seed}");
        if rng.u8(..8) == 0 {
            kill_a_start(&up, Duration::from_micros(rng.u64(..150_000)));
        }
        up.restart_with(FLAGS);
        ledger.check(&up.owner, &format!("seed {seed}"));
    }
    ledger.check_queued(&up.owner);
}

const FAULTS: [Fault; 9] = [
    Fault { call: "write", error: Errno::NOSPC, place: "", every: 1 },
    Fault { call: "write", error: Errno::IO, place: "logs", every: 1 },
    Fault { call: "sync", error: Errno::IO, place: "logs", every: 1 },
    Fault { call: "write", error: Errno::IO, place: "blobs", every: 1 },
    Fault { call: "sync", error: Errno::IO, place: "blobs", every: 1 },
    Fault { call: "sync", error: Errno::IO, place: "queues", every: 1 },
    Fault { call: "write", error: Errno::NOSPC, place: "", every: 97 },
    Fault { call: "write", error: Errno::IO, place: "", every: 97 },
    Fault { call: "sync", error: Errno::IO, place: "", every: 7 },
];

#[test]
#[ignore = "slow"]
fn a_full_disk_and_failed_writes_and_syncs_lose_nothing_and_pass() {
    let (mut up, mut ledger) = Ledger::start();
    let disk = Disk::under(&mut up, FLAGS);
    let cases = FAULTS.into_iter().flat_map(|fault| [(fault, true), (fault, false)]);
    for (seed, (fault, heals_first)) in (0..).zip(cases) {
        let when = format!("seed {seed}, {fault:?}");
        ledger.work(&up.owner, true, |progress| {
            disk.fail(fault);
            eventually(&format!("the host told of {fault:?}"), || {
                up.server.stderr().matches("warning: the store").count() >= 5
            });
            // The kernel keeps what was not synced, so no kill shows that a failed sync was overlooked. These do.
            if fault.every == 1 && ["", "logs"].contains(&fault.place) {
                assert!(!writes(&up.owner.sdk(), STRONG, "set unsynced 1"), "{when}");
            } else if fault.place == "blobs" {
                let other = App::new("other", "hello", "files = { '/f' = 'f' }").with_file("f/data", noise(seed, 99));
                assert!(!deploys(&up.owner, &other), "{when}");
            }
            if heals_first {
                disk.heal();
                await_more("writes went on with no restart", &progress.writes);
                await_more("deploys went on with no restart", &progress.deploys);
            }
            up.server.signal(up.server.pid(), Signal::KILL);
        });
        up.server.wait();
        if !heals_first {
            disk.heal();
        }
        disk.restart(&mut up, FLAGS);
        ledger.check(&up.owner, &when);
    }
    ledger.check_queued(&up.owner);
}

/// A commit whose sync has failed is in the file all the same, and the next start may find it there.
#[test]
#[ignore = "slow"]
fn a_deploy_whose_sync_failed_is_whole_or_absent_after_a_kill() {
    let (mut up, mut ledger) = Ledger::start();
    let disk = Disk::under(&mut up, FLAGS);
    // This one leads the records, so the next deploy's first write to a log is its commit.
    up.owner.deploy(&edition(1));
    ledger.edition.note("1".into(), true);
    disk.fail(Fault { call: "sync", error: Errno::IO, place: "logs", every: 1 });
    assert!(!deploys(&up.owner, &edition(2)));
    ledger.edition.note("2".into(), false);
    up.server.signal(up.server.pid(), Signal::KILL);
    up.server.wait();
    up.restart_with(FLAGS);
    ledger.check(&up.owner, "after the kill");
}

/// A node that finds a blob builds on it, so none may be found whose name a power cut could still take.
#[test]
fn a_blob_whose_sync_failed_is_not_read_until_it_is_synced_even_after_a_kill() {
    let mut up = Up::start(FLAGS);
    let disk = Disk::under(&mut up, FLAGS);
    up.owner.deploy(&edition(0));
    let blobs = up.data.path().join("blobs");
    let is_folder = |file: &PathBuf| (100_000..140_000).contains(&file.metadata().unwrap().len());
    let flags = || Vec::from_iter(files_in(&blobs).into_iter().filter(|file| file.extension().is_some()));
    let folders = Vec::from_iter(files_in(&blobs).into_iter().filter(is_folder));
    assert!(flags().is_empty());
    let space = folders[0].ancestors().nth(2).unwrap().strip_prefix(up.data.path()).unwrap();
    disk.fail(Fault { call: "sync", error: Errno::IO, place: space.display().to_string().leak(), every: 1 });
    assert!(!deploys(&up.owner, &edition(1)) && !flags().is_empty());

    up.server.signal(up.server.pid(), Signal::KILL);
    up.server.wait();
    // Nothing names the blob that failed, so one that a call needs takes its part.
    folders.iter().for_each(|file| drop(File::create(file.with_extension("unsynced")).unwrap()));
    disk.restart(&mut up, FLAGS);
    let client = up.owner.sdk();
    assert!(run(&client, STRONG, "setting EDITION").is_err());
    disk.heal();
    eventually("the app ran", || run(&client, STRONG, "setting EDITION") == Ok("0".into()));
}
