//! `cargo xtask bench`: each benchmark beside its peer, in one run.

mod calls;
mod idle;
mod report;
mod state;
mod valkey;
mod verify;
mod wrk;
mod ycsb;

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use report::Report;

use crate::build;
use crate::server::{Cluster, Process};
use crate::shell::{Run, cargo, command, repository};

type Benchmark = fn() -> Result<Report>;

const BENCHMARKS: [(&str, Benchmark); 6] = [
    ("calls", calls::run),
    ("idle", idle::run),
    ("verify", verify::run),
    ("state", state::operations),
    ("locks", state::locks),
    ("scale", state::scale),
];
const PEER: &str = "wasmtime-cli@48.0.8";
const PEER_FEATURES: &str = "serve,run,cranelift,pooling-allocator,parallel-compilation,component-model-async,gc,gc-copying,threads,clap/default";
const TUNED: &str = "-Opooling-allocator=y,pooling-memory-keep-resident=4194304,\
                     pooling-table-keep-resident=4194304,pooling-pagemap-scan=auto";

pub fn run(only: Option<&str>) -> Result<()> {
    let chosen: Vec<_> = BENCHMARKS.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).collect();
    ensure!(!chosen.is_empty(), "the benchmarks are: {}", BENCHMARKS.map(|(name, _)| name).join(", "));
    chosen.into_iter().try_for_each(|(name, benchmark)| benchmark()?.publish(name))
}

/// The two contenders, which serve the same component.
struct Bench {
    cloister: PathBuf,
    hello: PathBuf,
}

impl Bench {
    /// Builds both.
    fn new() -> Result<Self> {
        let mut install = cargo(&["install", "--locked", PEER, "--no-default-features", "--features", PEER_FEATURES]);
        install.arg("--root").arg(repository("target/peers")).run()?;
        build::guests()?;
        Ok(Self { cloister: build::release()?, hello: repository("target/guests/wasm32-wasip2/release/hello.wasm") })
    }

    /// An attested node, and the URL of the function.
    fn cloister(&self) -> Result<(Cluster, String)> {
        let cluster = Cluster::start(self.cloister.clone())?;
        cluster.cloister(&["attest", &cluster.url, "--allow-sim"]).read()?;
        cluster.cloister(&["deploy", "--name", "hello", "--public"]).arg(&self.hello).read()?;
        cluster.cloister(&["call", "hello/main"]).read()?;
        let url = format!("{}/hello/main", cluster.url);
        Ok((cluster, url))
    }

    /// A tuned `wasmtime serve`, and its URL.
    fn wasmtime(&self) -> Result<(Process, String)> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut serve =
            command(repository("target/peers/bin/wasmtime"), &["serve", "-Scli", TUNED, "--addr", &address]);
        let process = Process(serve.arg(&self.hello).stderr(Stdio::null()).spawn()?);
        for _ in 0..300 {
            if TcpStream::connect(&address).is_ok() {
                return Ok((process, format!("http://{address}/")));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        bail!("`wasmtime serve` did not start")
    }
}
