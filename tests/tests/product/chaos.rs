//! Clients at work on a real cluster, while its members are killed, paused and cut off. `cargo xtask chaos` runs it longer.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use cloister_rig::{Network, Process, Shape};
use cloister_tests::cluster::{Fleet, send};
use cloister_tests::simulation::{GROUPS, KEYS, Step, is_linearizable};
use cloister_tests::{App, eventually};
use fastrand::Rng;

const CLIENTS: u64 = 4;
/// Longer than a granter's term, so that the victim is taken for dead.
const OUTAGE: Duration = Duration::from_secs(5);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn number(text: &str) -> Option<u64> {
    if text == "-" { Some(0) } else { text.parse().ok() }
}

#[derive(Default)]
struct History {
    steps: Vec<Step>,
    /// Keys that are written once, by their bucket.
    acknowledged: Vec<(&'static str, u64)>,
    failed: usize,
}

struct Clients {
    ca: String,
    urls: Vec<String>,
    /// Orders events, and numbers writes.
    counter: AtomicU64,
    stop: AtomicBool,
}

impl Clients {
    fn run(&self, mut rng: Rng) -> History {
        let (mut history, tick) = (History::default(), || self.counter.fetch_add(1, SeqCst));
        while !self.stop.load(SeqCst) {
            let (called, group, key) = (tick(), rng.u8(..GROUPS), rng.u8(..KEYS));
            // One function's calls are passed on to the leader, and the other's reads and writes.
            let url = format!("{}/app/{}/2", rng.choice(&self.urls).unwrap(), rng.choice(["main", "near"]).unwrap());
            let ask = |bucket: &str, script: String| {
                Some(send(&self.ca, &format!("{url}?{bucket}"), &script, 4).answer())
                    .filter(|it| it.0 == 200)
                    .map(|it| it.1)
            };
            let mut step = Step { group, called, ..Step::default() };
            let is_answered = match rng.u8(..4) {
                0 => {
                    let bucket = rng.choice(["default", "loose"]).unwrap();
                    let is_done = ask(bucket, format!("set once{called} x")).is_some_and(|it| it == "ok");
                    history.acknowledged.extend(is_done.then_some((bucket, called)));
                    is_done
                }
                1 => {
                    step.writes = vec![(key, called)];
                    ask("default", format!("set {group}/{key} {called}")).is_some_and(|it| it == "ok")
                }
                _ => {
                    let value = ask("default", format!("get {group}/{key}")).and_then(|it| number(&it));
                    step.reads.extend(value.map(|value| (key, value)));
                    value.is_some()
                }
            };
            history.failed += usize::from(!is_answered);
            history.steps.push(Step { returned: is_answered.then(tick), ..step });
            std::thread::sleep(Duration::from_millis(if is_answered { 10 } else { 100 }));
        }
        history
    }
}

/// One kind of member in one way, and then time to recover, since a cluster survives one loss at a time.
fn strike(fleet: &mut Fleet, kind: u8, how: u8, rng: &mut Rng) {
    let (network, at) = (fleet.servers.network.clone(), rng.usize(..if kind == 1 { 2 } else { 3 }));
    let nats_ports = fleet.servers.ports[at][..2].to_vec();
    let (victim, ports): (&mut Process, _) = match kind {
        3 => (&mut fleet.servers.nats[at], nats_ports),
        _ => {
            let cluster = &mut **fleet;
            let member = &mut [&mut cluster.workers, &mut cluster.keepers, &mut cluster.witnesses]
                .into_iter()
                .nth(kind.into())
                .unwrap()[at];
            (&mut member.process, vec![member.port])
        }
    };
    println!(
        "{} {} {at}",
        ["killing", "pausing", "cutting off"][how as usize],
        ["worker", "keeper", "witness", "NATS"][kind as usize]
    );
    match how {
        0 => victim.kill(),
        1 => victim.signal("STOP"),
        _ => network.cut(victim.pids(), ports),
    }
    std::thread::sleep(OUTAGE);
    match how {
        0 => victim.restart().unwrap(),
        1 => victim.signal("CONT"),
        _ => network.heal(),
    }
    fleet.servers.wait().and_then(|()| fleet.members().try_for_each(|member| member.wait())).unwrap();
    eventually("the cluster is whole", || fleet.in_state("voting").len() == 3 && fleet.in_state("serving").len() == 3);
}

#[test]
fn what_clients_are_told_is_linearizable_and_nothing_is_lost_while_members_fail() {
    let (seed, seconds) = (setting("CHAOS_SEED", 1), setting("CHAOS_SECONDS", 40));
    let Some(mut fleet) = Fleet::start(3, Shape::FULL, Network::with_relays(), &[]) else { return };
    let near = format!(
        "[function.near]\nsource = {:?}\nbuckets = ['default', 'loose']\nreuse = true",
        cloister_tests::guest("buckets")
    );
    fleet.deploy(&App::with_buckets(&near));
    let (urls, mut rng) = (fleet.workers.iter().map(|it| it.url.clone()).collect(), Rng::with_seed(seed));
    let clients = &Clients { ca: fleet.owner.path("ca.pem"), urls, counter: 1.into(), stop: false.into() };

    println!("seed {seed}");
    let histories = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..CLIENTS).map(|_| rng.fork()).map(|rng| scope.spawn(move || clients.run(rng))).collect();
        let struck = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            // Twelve rounds are each way once for each kind.
            let (start, first) = (Instant::now(), rng.u64(..12));
            for round in (first..).take_while(|_| start.elapsed().as_secs() < seconds) {
                strike(&mut fleet, (round % 4) as u8, (round % 3) as u8, &mut rng);
            }
        }));
        clients.stop.store(true, SeqCst);
        struck.map(|()| threads.into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>()).unwrap()
    });

    let (steps, failed) =
        (|| histories.iter().flat_map(|it| &it.steps), histories.iter().map(|it| it.failed).sum::<usize>());
    println!("{} calls, of which {failed} failed", steps().count());
    assert!(steps().count() - failed > 20);
    for group in 0..GROUPS {
        let last = (0..KEYS).map(|key| (key, number(&fleet.script(0, &format!("get {group}/{key}"))).unwrap()));
        assert!(is_linearizable(steps(), group, last.collect()), "seed {seed}");
    }
    for (worker, bucket) in fleet.workers.iter().flat_map(|worker| [(worker, "default"), (worker, "loose")]) {
        let written = histories.iter().flat_map(|it| &it.acknowledged).filter(|(of, _)| *of == bucket);
        let written: BTreeSet<_> = written.map(|(_, number)| format!("once{number}")).collect();
        eventually(&format!("no write to `{bucket}` is lost, with seed {seed}"), || {
            written.is_subset(
                &fleet.post(worker, &format!("/app/near/2?{bucket}"), "list").split(' ').map(String::from).collect(),
            )
        });
    }
}
