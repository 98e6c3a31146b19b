//! Under a steady mixed load, with deploys and restarts, all that host and node hold levels off.
//!
//! `CLOISTER_SOAK_SECONDS` sets how long it runs.

use std::io::Write;
use std::time::{Duration, Instant};

use cloister_sdk::{Client, ErrorKind, Request, Ticket};
use cloister_tests::footprint::Footprint;
use cloister_tests::{App, PATIENCE, RUNTIME, Up, guest, noise};
use cloister_wire::limits::{KIB, LOG_BLOCKS, MIB, VERSIONS_KEPT};
use fastrand::Rng;
use rustix::process::Signal;

/// A cache that is soon full.
const FLAGS: &[&str] = &["--cache", "4MiB"];
const KEYS: u32 = 256;
/// The least time from one round of calls to the next.
const ROUND: Duration = Duration::from_millis(100);
const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const DEPLOY_EVERY: Duration = Duration::from_secs(15);

/// What is sampled, and how far its median may rise from one window to the next.
///
/// Some things rightly grow for longer than the test lasts: the app's audit log on disk, and in memory its
/// receipts and the console's slots. The allowances leave room for them. SQLite's two journals grow to 4 MiB each.
///
/// At full length a window has some 20,000 calls, 18 deploys of 512 KiB, 5 MiB of writes and 500 queued calls of
/// 8 KiB. So it shows if each call leaves 500 bytes in memory or 60 on disk, or each deploy its file, a descriptor or
/// three mappings.
const GAUGES: [(&str, u64); 8] = [
    ("node: memory, KiB", 8 * KIB),
    ("node: descriptors", 8),
    ("node: mappings", 40),
    ("host: memory, KiB", 8 * KIB),
    ("host: descriptors", 8),
    ("host: mappings", 40),
    ("disk: data, KiB", KIB),
    ("disk: journals, KiB", 9 * KIB),
];

type Sample = [u64; GAUGES.len()];

fn sample(up: &Up) -> Sample {
    let [node, host] = [up.server.node_pid(), up.server.pid()].map(Footprint::of);
    let (mut data, mut journals) = (0, 0);
    // Files come and go meanwhile. Folders count too, since an empty one takes room.
    for entry in walkdir::WalkDir::new(up.data.path()).into_iter().flatten() {
        let total = if entry.file_name().to_string_lossy().ends_with("-wal") { &mut journals } else { &mut data };
        *total += entry.metadata().map_or(0, |it| it.len());
    }
    let [of_node, of_host] = [node, host].map(|it| it.memory - it.of_files);
    let [of_node, of_host, data, journals] = [of_node, of_host, data, journals].map(|bytes| bytes / KIB);
    [of_node, node.descriptors, node.mappings, of_host, host.descriptors, host.mappings, data, journals]
}

/// Checkpoints and deploys make saw teeth, which a median overlooks.
fn median(window: &[Sample], gauge: usize) -> u64 {
    let mut values: Vec<_> = window.iter().map(|sample| sample[gauge]).collect();
    values.sort_unstable();
    values[values.len() / 2]
}

/// The long run in thirds, of which the first warms up, and then the short runs that follow it.
fn windows<'a>(long: &'a [Sample], after: &'a [Sample]) -> [&'a [Sample]; 4] {
    let third = long.len() / 3;
    assert!(third > 0 && !after.is_empty(), "the soak was too short to tell anything");
    [&long[..third], &long[third..2 * third], &long[2 * third..], after]
}

/// The gauges that have not levelled off.
fn growing(windows: [&[Sample]; 4]) -> Vec<&'static str> {
    let rises = |gauge: usize, allowed: u64| {
        windows[1..].windows(2).any(|pair| median(pair[1], gauge) > median(pair[0], gauge) + allowed)
    };
    GAUGES.iter().enumerate().filter(|(gauge, it)| rises(*gauge, it.1)).map(|(_, it)| it.0).collect()
}

fn summary(windows: [&[Sample]; 4]) -> String {
    let row = |name: &str, cells: [String; 6]| format!("{name:20}{}\n", cells.map(|it| format!("{it:>11}")).concat());
    let mut text =
        row("median", ["1st third", "2nd third", "3rd third", "restarts", "may rise", "most"].map(String::from));
    for (gauge, (name, allowed)) in GAUGES.into_iter().enumerate() {
        let [first, second, third, after] = windows.map(|window| median(window, gauge));
        let most = windows.into_iter().flatten().map(|sample| sample[gauge]).max().unwrap();
        text += &row(name, [first, second, third, after, allowed, most].map(|value| value.to_string()));
    }
    text
}

/// Each has a file and a command that no other has.
///
/// The command has no memory. Each new module that has one warms another slot of Wasmtime's pool, up to a hundred,
/// which would look like a leak for longer than the test lasts.
fn edition(number: u64) -> App {
    let command = format!(
        r#"(component
            (core module $own (func (export "run") (result i32) (i64.eqz (i64.const {number}))))
            (core instance $own (instantiate $own))
            (func $run (result (result)) (canon lift (core func $own "run")))
            (instance $run (export "run" (func $run)))
            (export "wasi:cli/run@0.2.0" (instance $run)))"#
    );
    App::with_steps(&format!(
        "[function.main]\nsource = {:?}\nbuckets = ['default', 'loose']
        [function.probe]\nsource = {:?}\nfiles = {{ '/f' = 'f' }}
        [function.command]\nsource = 'command.wasm'
        [workflow.w]\nsteps = ['a', 'b']
        [queue]\nkeep = '30s'",
        guest("buckets"),
        guest("probe")
    ))
    .with_file("command.wasm", wat::parse_str(command).unwrap())
    .with_file("f/data", noise(number, MIB as usize / 2))
}

fn collect(ticket: Option<Ticket>) {
    let Some(ticket) = ticket else { return };
    let result = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, ticket.result()).await });
    assert!(result.unwrap().unwrap().text().ends_with("x a b"));
}

struct Soak {
    up: Up,
    rng: Rng,
    rounds: u64,
    deploys: u64,
    restarts: u64,
}

impl Soak {
    fn deploy(&mut self) {
        self.deploys += 1;
        self.up.owner.deploy(&edition(self.deploys));
    }

    /// Brings the app's log so near to its longest that the load, at a block a second, gets it there in `warm_up`.
    /// The blocks are of the size that the load makes. Larger ones would leave room in which a leak could hide.
    ///
    /// SQLite's file is as large as its logs have ever been together, so until then it rightly grows.
    fn fill_log(&self, warm_up: Duration) {
        let (caller, app, mut end) = (self.up.owner.connect(), "app".parse().unwrap(), 0);
        while end + warm_up.as_secs() < LOG_BLOCKS * 9 / 8 {
            caller.get("/app/probe/trap").expect(500);
            // Reading it ends a block.
            end = RUNTIME.block_on(caller.0.logs(&app, end, false)).unwrap().end;
        }
    }

    fn restart(&mut self) {
        let server = &mut self.up.server;
        match self.restarts % 3 {
            0 => server.stop(),
            1 => server.signal(server.node_pid(), Signal::KILL),
            _ => server.signal(server.pid(), Signal::KILL),
        }
        server.wait();
        self.restarts += 1;
        self.up.restart_with(FLAGS);
    }

    fn round(&mut self, client: &Client, queued: &mut Option<Ticket>) {
        let call = |request: Request| RUNTIME.block_on(client.call(request));
        let text = |request: Request| call(request).unwrap().text().into_owned();
        let fails = |target: &str| assert_ne!(call(Request::new(target)).unwrap_err().kind(), ErrorKind::Network);
        self.rounds += 1;

        assert_eq!(text(Request::new("app/probe/count")), "1");
        assert_eq!(text(Request::new("app/probe/echo").body("echo").receipt(self.rounds.is_multiple_of(2))), "echo");
        assert_eq!(text(Request::new("app/w?tag").body("x")), "x a b");
        let bucket = if self.rng.bool() { "app/main/2" } else { "app/main/2?loose" };
        let (kept, gone) = (self.rng.u32(..KEYS), self.rng.u32(..KEYS));
        assert_eq!(text(Request::new(bucket).body(format!("delete k{gone}; set k{kept} *2000"))), "ok; ok");
        assert_eq!(text(Request::new(bucket).body(format!("get k{kept}"))), "*2000");
        fails("app/absent");
        match self.rounds % 10 {
            0 | 5 => {
                collect(queued.take());
                let request = Request::new("app/w?tag").body(vec![b'x'; 8 << 10]);
                *queued = Some(RUNTIME.block_on(client.queue(request)).unwrap());
            }
            1 => fails("app/probe/trap"),
            2 => assert_eq!(text(Request::new("app/probe/log").body("a line")), "a line"),
            3 => assert_eq!(text(Request::new("app/c?say=once").idempotency_key(self.rounds.to_string())), "once"),
            4 => {
                // A caller who comes, and leaves in the middle of a call.
                let passer_by = self.up.owner.connect();
                let abandoned = passer_by.start("/app/probe/sleep?20000");
                passer_by.get("/app/probe/count").expect(200);
                abandoned.abort();
            }
            6 => assert_eq!(text(Request::new("app/command")), ""),
            _ => {}
        }
    }

    /// Loads the host and node that run now for so long, and gives its samples of them.
    fn run(&mut self, length: Duration) -> Vec<Sample> {
        let (client, start) = (self.up.owner.sdk(), Instant::now());
        let (mut samples, mut queued, mut next_sample, mut next_deploy) = (Vec::new(), None, start, start);
        while samples.is_empty() || start.elapsed() < length {
            let began = Instant::now();
            self.round(&client, &mut queued);
            if began >= next_deploy {
                collect(queued.take());
                self.deploy();
                next_deploy = began + DEPLOY_EVERY;
            }
            // One thing happens at a time, so three parts of rest keep the load to a quarter of a core.
            let busy = began.elapsed();
            std::thread::sleep((3 * busy).min(SAMPLE_EVERY).max(ROUND.saturating_sub(busy)));
            if began >= next_sample {
                samples.push(sample(&self.up));
                next_sample = began + SAMPLE_EVERY;
            }
        }
        collect(queued);
        samples
    }
}

#[test]
#[ignore = "takes 20 minutes"]
fn memory_descriptors_mappings_and_disk_level_off() {
    let seconds = std::env::var("CLOISTER_SOAK_SECONDS").map_or(1200, |text| text.parse::<u64>().unwrap());
    let length = Duration::from_secs(seconds);
    let mut soak = Soak { up: Up::start(FLAGS), rng: Rng::with_seed(0), rounds: 0, deploys: 0, restarts: 0 };
    // From here on, each deploy drops a version.
    (0..VERSIONS_KEPT).for_each(|_| soak.deploy());
    soak.fill_log(length / 10);
    for _ in 0..3 {
        soak.run(length / 30);
        soak.restart();
    }
    // A restart frees whatever has leaked, so most of the time passes without one.
    let (long, mut after) = (soak.run(length * 7 / 10), Vec::new());
    for _ in 0..6 {
        soak.restart();
        after.extend(soak.run(length / 30));
    }

    let (windows, Soak { rounds, deploys, restarts, .. }) = (windows(&long, &after), &soak);
    let heading = format!("soak: {seconds} s, {rounds} rounds of calls, {deploys} deploys, {restarts} restarts");
    // Past the test runner's capture, so that it shows.
    std::io::stderr().write_all(format!("{heading}\n{}", summary(windows)).as_bytes()).unwrap();
    let growing = growing(windows);
    assert!(growing.is_empty(), "these have not levelled off: {growing:?}");
}

#[test]
fn the_soak_tells_a_leak_from_warming_up_and_from_saw_teeth() {
    for (gauge, (name, allowed)) in GAUGES.into_iter().enumerate() {
        let judge = |shape: &dyn Fn(u64) -> u64| {
            let at = |time: u64| std::array::from_fn(|index| if index == gauge { shape(time) } else { 0 });
            let samples: Vec<Sample> = (0..400).map(at).collect();
            growing(windows(&samples[..300], &samples[300..]))
        };
        assert!(judge(&|time: u64| allowed * (time.min(100) + time % 10)).is_empty());
        // A leak that restarts free, and one that only they cause.
        assert_eq!(judge(&|time: u64| allowed * (time % 300) / 50), [name]);
        assert_eq!(judge(&|time: u64| allowed * time.saturating_sub(300) / 25), [name]);
    }
}
