//! A real cluster, and an owner who has attested it.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use cloister_rig::{Cluster, Member, Network, Servers, Shape, Tools};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use crate::{App, Ran, User, eventually, program, repository, skip};

/// Where the programs are, unless some are missing.
pub fn tools() -> Option<Tools> {
    let tools = Tools { cloister: program("cloister").into(), target: repository("target") };
    let are_there = tools.nats().exists() && tools.weed().exists();
    if !are_there {
        skip("NATS and SeaweedFS are not installed; `cargo xtask test` installs them");
    }
    are_there.then_some(tools)
}

/// A cluster is many processes, so tests take turns at having one.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

/// A cluster on servers of its own.
pub struct Fleet {
    cluster: Cluster,
    /// Those servers.
    pub servers: Servers,
    /// The owner, whose current cluster is the first worker.
    pub owner: User,
    /// The programs.
    pub tools: Tools,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Fleet {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

/// A request that has been sent by a caller with no mark, and no key.
pub struct Sent(std::process::Child);

/// Sends a POST, which has so many seconds for its answer.
pub fn send(ca: &str, url: &str, body: &str, seconds: u32) -> Sent {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "--cacert", ca, "-w", "\n%{http_code}", "--max-time", &seconds.to_string()]);
    Sent(curl.args(["--data-raw", body, url]).stdout(std::process::Stdio::piped()).spawn().unwrap())
}

impl Sent {
    /// Its status and its body. The status is 0 if no whole answer came.
    pub fn answer(self) -> (u16, String) {
        let output = self.0.wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let (body, status) = text.rsplit_once('\n').unwrap();
        (if output.status.success() { status.parse().unwrap() } else { 0 }, body.into())
    }
}

impl Fleet {
    /// Starts one on so many NATS servers, unless the test has to be skipped.
    pub fn start(nats: usize, shape: Shape, network: Network, flags: &[&str]) -> Option<Self> {
        // The S3 store idles for a quarter of a minute before it takes an object, which needs no turn.
        let tools = tools()?;
        let (servers, _turn) = (Servers::start(&tools, nats, true, network).unwrap(), turn());
        let cluster = Cluster::new(&tools, &servers, "test").unwrap().start(shape, flags).unwrap();
        Some(Self { owner: User::of(&cluster.workers[0].url), cluster, servers, tools, _turn })
    }

    /// Has the owner use that worker from now on.
    pub fn switch_to(&self, worker: &Member) {
        eventually("the owner attests", || {
            self.owner.pipe("", &["attest", &worker.url, "--allow-sim"]).code == Some(0)
        });
    }

    /// Deploys, and tries again while the cluster recovers from something.
    pub fn deploy(&self, app: &App) {
        eventually("a deploy succeeds", || self.owner.pipe("", &["deploy", app.dir()]).code == Some(0));
    }

    /// Sends a POST to a worker, which has so many seconds to answer.
    pub fn send(&self, worker: &Member, path: &str, body: &str, seconds: u32) -> Sent {
        send(&self.owner.path("ca.pem"), &format!("{}{path}", worker.url), body, seconds)
    }

    /// Sends a POST until it gets 200, so it has to be safe to repeat.
    #[track_caller]
    pub fn post(&self, worker: &Member, path: &str, body: &str) -> String {
        let mut answer = (0, String::new());
        eventually(&format!("{path} answers {body:.80}"), || {
            answer = self.send(worker, path, body, 60).answer();
            (answer.0 != 200).then(|| println!("{}{path}: {answer:?}", worker.url)).is_none()
        });
        answer.1
    }

    /// The same for a script of [`App::with_buckets`], on the worker with that number.
    #[track_caller]
    pub fn script(&self, worker: usize, script: &str) -> String {
        self.post(&self.workers[worker], "/app/main/2", script)
    }

    /// The members in a state, by `cloister status`. There are none while that fails.
    pub fn in_state(&self, state: &str) -> Vec<Value> {
        let status: Value =
            serde_json::from_slice(&self.owner.pipe("", &["status", "--json"]).stdout).unwrap_or_default();
        status["members"].as_array().into_iter().flatten().filter(|member| member["state"] == state).cloned().collect()
    }

    /// Cuts a member off from all the others and from the servers.
    pub fn isolate(&self, member: &Member) {
        self.servers.network.cut(member.process.pids(), vec![member.port]);
    }
}

/// One of a member's metrics.
pub fn metric(member: &Member, name: &str) -> u64 {
    let metrics =
        Ran::of(Command::new("curl").args(["-sSf", "--noproxy", "*", &format!("{}/metrics", member.metrics)]), b"")
            .ok();
    metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(&metrics)
}
