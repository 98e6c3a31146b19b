//! `cargo xtask cluster` and `cargo xtask chaos`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cloister_rig::{Cluster, Network, Servers, Shape, Tools};

use crate::build;
use crate::shell::{Run, cargo, command, conda, need, repository};

const NATS: &str = "github.com/nats-io/nats-server/v2@v2.15.3";

/// Installs NATS and an S3 store.
pub fn tools(cloister: PathBuf) -> Result<Tools> {
    need(&[("curl", "curl"), ("go", "golang-go")])?;
    let tools = Tools { cloister, target: repository("target").canonicalize()? };
    if !tools.nats().exists() {
        command("go", &["install", NATS]).env("GOBIN", tools.target.join("peers/bin")).run()?;
    }
    conda("s3", &["seaweedfs=4"]).map(|_| tools)
}

/// Installs an API server, its store and its clients, and gives their folder.
pub fn kubernetes() -> Result<PathBuf> {
    conda("kubernetes", &["kubernetes-server", "kubernetes-client", "kubernetes-helm", "etcd"])
}

pub fn run() -> Result<()> {
    let tools = tools(build::programs()?)?;
    let stop = std::sync::Arc::default();
    for signal in signal_hook::consts::TERM_SIGNALS.iter().chain(&[signal_hook::consts::SIGHUP]) {
        signal_hook::flag::register(*signal, std::sync::Arc::clone(&stop))?;
    }
    let servers = Servers::start(&tools, 3, true, Network::default())?;
    let cluster = Cluster::new(&tools, &servers, "cloister")?.start(Shape::FULL, &[])?;
    let pid =
        |process: &cloister_rig::Process, at: usize| process.pids().get(at).copied().context("a process has ended");
    for (server, [port, ..]) in servers.nats.iter().zip(&servers.ports) {
        println!("nats {} nats://127.0.0.1:{port}", pid(server, 0)?);
    }
    println!("s3 {} {}", pid(&servers.s3, 0)?, servers.endpoint);
    for (role, members) in [("keeper", &cluster.keepers), ("witness", &cluster.witnesses), ("worker", &cluster.workers)]
    {
        for member in members {
            let url = if role == "worker" { format!(" {}", member.url) } else { String::new() };
            println!("{role} {}{url}", pid(&member.process, 1)?);
        }
    }
    println!("ready");
    eprintln!("Try: {} attest {} --allow-sim", tools.cloister.display(), cluster.workers[0].url);
    while !stop.load(std::sync::atomic::Ordering::Relaxed) {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(())
}

pub fn chaos(seconds: Option<&str>, seed: Option<&str>) -> Result<()> {
    let number = |text: Option<&str>, default| {
        text.map_or(Ok(default), str::parse::<u32>).context("SECONDS and SEED are numbers")
    };
    let settings = [("CHAOS_SECONDS", number(seconds, 300)?), ("CHAOS_SEED", number(seed, fastrand::u32(..))?)];
    build::guests().and_then(|()| tools(build::programs()?))?;
    let mut test = cargo(&["test", "--workspace", "--locked", "--test", "product", "--", "--nocapture", "chaos::"]);
    test.envs(settings.map(|(name, value)| (name, value.to_string()))).run()
}
