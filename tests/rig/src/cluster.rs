//! The hosts of one cluster.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{BUCKET, KEY, Network, Process, Servers, Tools, port};

/// How many of each there are.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each is a number of those")]
pub struct Shape {
    pub keepers: usize,
    pub witnesses: usize,
    pub workers: usize,
}

impl Shape {
    /// One that survives the loss of any one node.
    pub const FULL: Self = Self { keepers: 2, witnesses: 3, workers: 3 };
}

/// A host and its node.
pub struct Member {
    /// The host.
    pub process: Process,
    /// Where callers reach the node, whatever is cut off.
    pub url: String,
    /// Its port.
    pub port: u16,
    /// The host's folder.
    pub data: PathBuf,
    /// Where the host serves its metrics.
    pub metrics: String,
}

impl Member {
    /// Waits until it serves.
    pub fn wait(&mut self) -> Result<()> {
        self.process.wait_until("a node is ready", |it| it.output().contains("ready https://"))
    }
}

/// A running cluster.
pub struct Cluster {
    /// Its keepers.
    pub keepers: Vec<Member>,
    /// Its witnesses.
    pub witnesses: Vec<Member>,
    /// Its workers.
    pub workers: Vec<Member>,
    /// The program of the hosts that are started from now on.
    pub program: PathBuf,
    name: String,
    common: Vec<String>,
    network: Network,
    folder: TempDir,
}

impl Cluster {
    /// One with no host yet. Clusters of different names can share servers.
    pub fn new(tools: &Tools, servers: &Servers, name: &str) -> Result<Self> {
        let common = [
            format!("--name={name}"),
            format!("--nats={}", servers.urls.join(",")),
            format!("--nats-monitor={}", servers.monitors().join(",")),
            format!("--nats-replicas={}", servers.nats.len()),
            format!("--s3=s3://{BUCKET}/{name}"),
            format!("--s3-endpoint={}", servers.endpoint),
        ];
        let ((keepers, witnesses, workers), folder) = (Default::default(), TempDir::new()?);
        let (program, network) = (tools.cloister.clone(), servers.network.clone());
        Ok(Self { keepers, witnesses, workers, program, name: name.into(), common: common.into(), network, folder })
    }

    /// Starts all hosts of a new cluster at once, with more flags, and waits until they serve.
    pub fn start(mut self, shape: Shape, flags: &[&str]) -> Result<Self> {
        let witnesses = format!("--witnesses={}", shape.witnesses);
        let start =
            |role, count| (0..count).map(|_| self.launch(role, &[flags, &[&witnesses]].concat(), &[])).collect();
        let all: [Result<_>; 3] =
            [start("witness", shape.witnesses), start("keeper", shape.keepers), start("worker", shape.workers)];
        let [witnesses, keepers, workers] = all;
        (self.witnesses, self.keepers, self.workers) = (witnesses?, keepers?, workers?);
        self.members().try_for_each(Member::wait)?;
        Ok(self)
    }

    /// All its hosts.
    pub fn members(&mut self) -> impl Iterator<Item = &mut Member> {
        self.witnesses.iter_mut().chain(&mut self.keepers).chain(&mut self.workers)
    }

    /// Starts one more host, with more flags and variables, and does not wait for it. A flag replaces one of its name.
    pub fn launch(&self, role: &str, flags: &[&str], environment: &[(&str, &str)]) -> Result<Member> {
        let ([port, metrics], mut up) = ([port(), port()], Command::new(&self.program));
        let data = self.folder.path().join(format!("{role}-{port}"));
        let own = [
            format!("--listen=127.0.0.1:{port}"),
            format!("--advertise=127.0.0.1:{}", self.network.front(port)?),
            format!("--metrics=127.0.0.1:{metrics}"),
            format!("--data={}", data.display()),
        ];
        let is_kept = |flag: &&String| flags.iter().all(|given| given.split('=').next() != flag.split('=').next());
        up.args(["up", "--tee", "sim", "--role", role])
            .args(own.iter().chain(&self.common).filter(is_kept))
            .args(flags);
        // A proxy in the environment is for other places than loopback.
        up.envs([("AWS_ACCESS_KEY_ID", KEY[0]), ("AWS_SECRET_ACCESS_KEY", KEY[1]), ("NO_PROXY", "127.0.0.1")]);
        up.envs(environment.iter().copied());
        let process = Process::start(up, &data.with_extension("log"))?;
        Ok(Member {
            process,
            url: format!("https://127.0.0.1:{port}"),
            port,
            data,
            metrics: format!("http://127.0.0.1:{metrics}"),
        })
    }

    /// The stream that holds its logs.
    pub fn stream(&self) -> String {
        format!("{}-logs", self.name)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.members().for_each(|member| eprintln!("--- {}\n{}", member.url, member.process.output()));
        }
    }
}
