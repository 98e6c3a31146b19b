//! Calls a second of functions in Python and JavaScript.

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::{Bench, Report, median, serve, wasmtime, wrk};
use crate::apps;
use crate::server::Process;
use crate::shell::{Run, command};

const ROUNDS: usize = 5;
const SECONDS: u32 = 4;
const WORKLOADS: &str = "auth enc-file dynamic-html sleep uploader binary-search crypto-aes crypto-md5 partial-sums regexp-dna validate-input";
const WORKER: &str = r#"using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [(name = "main", worker = (compatibilityDate = "2026-01-01", modules = [
    (name = "main", esModule = "export default { fetch: () => new Response('Hello, world!') }")]))],
  sockets = [(name = "http", http = (), service = "main")],
);"#;

fn workerd(folder: &TempDir) -> Result<(Process, String)> {
    let modules = apps::npm("workerd", r#"{ "dependencies": { "workerd": "1.20261211.1" } }"#)?;
    std::fs::write(folder.path().join("worker.capnp"), WORKER)?;
    serve(|address| {
        // The package's own command is a wrapper, whose child would outlive it.
        let program = modules.join("@cloudflare/workerd-linux-64/bin/workerd");
        let mut workerd = command(program, &["serve", "worker.capnp", "--socket-addr", &format!("http={address}")]);
        workerd.current_dir(folder.path());
        workerd
    })
}

/// The rate of each URL, and its ratio to that of the first. They take turns.
fn race(urls: &[&String], rounds: usize, seconds: u32) -> Result<Vec<[f64; 2]>> {
    let round =
        |seconds| urls.iter().map(|url| Ok(wrk::run(url, &[], seconds)?.per_second)).collect::<Result<Vec<_>>>();
    round(1)?;
    let rounds = (0..rounds).map(|_| round(seconds)).collect::<Result<Vec<_>>>()?;
    let figures = |at: usize| [median(rounds.iter().map(|it| it[at])), median(rounds.iter().map(|it| it[at] / it[0]))];
    Ok((0..urls.len()).map(figures).collect())
}

pub fn hello() -> Result<Report> {
    let (bench, folder) = (Bench::new()?, TempDir::new()?);
    let (node, mut report) =
        (bench.node()?, Report::new(&["", "Calls a second", "Ratio to the peer"], "calls a second"));
    let mut rows = |contenders: &[(&str, &String)]| {
        let figures = race(&Vec::from_iter(contenders.iter().map(|it| it.1)), ROUNDS, SECONDS)?;
        for ((name, _), [rate, ratio]) in contenders.iter().zip(figures) {
            report.row(name, rate, &[format!("{rate:.0}"), format!("{ratio:.2}")]);
        }
        anyhow::Ok(())
    };
    let (python, js) = (bench.function("python-hello")?, bench.function("js-hello")?);
    rows(&[
        ("Python, wasmtime serve", &wasmtime(&python)?.1),
        ("Python, fresh", &node.deploy("python", &python, "")?),
        ("Python, reused", &node.deploy("python-reused", &python, "reuse = true")?),
    ])?;
    rows(&[("JavaScript, wasmtime serve", &wasmtime(&js)?.1), ("JavaScript, fresh", &node.deploy("js", &js, "")?)])?;
    rows(&[
        ("JavaScript, workerd", &workerd(&folder)?.1),
        ("JavaScript, reused", &node.deploy("js-reused", &js, "reuse = true")?),
    ])?;
    report.remark = format!("Medians of {ROUNDS} rounds of {SECONDS} s.");
    Ok(report)
}

pub fn workloads() -> Result<Report> {
    let bench = Bench::new()?;
    let (node, mut report) =
        (bench.node()?, Report::new(&["", "Calls a second", "Ratio to the peer"], "calls a second"));
    for (function, workloads) in [("python-sentiment", "sentiment"), ("js-workloads", WORKLOADS)] {
        let component = bench.function(function)?;
        let ((_peer, theirs), ours) =
            (wasmtime(&component)?, node.deploy(function, &component, "buckets = ['default']")?);
        for workload in workloads.split(' ') {
            let [theirs, ours] = [&theirs, &ours].map(|url| format!("{url}/{workload}"));
            ensure!(node.curl(&[&theirs]).read()? == node.curl(&[&ours]).read()?, "the answers of {workload} differ");
            let [rate, ratio] = race(&[&theirs, &ours], 1, SECONDS)?[1];
            report.row(workload, rate, &[format!("{rate:.0}"), format!("{ratio:.2}")]);
        }
    }
    report.remark = format!("One run of {SECONDS} s each.");
    Ok(report)
}
