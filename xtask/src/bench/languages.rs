//! Calls a second of functions in Python and JavaScript.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::{Bench, Report, TIME_LIMIT, median, serve, wasmtime, wasmtime_with, wrk};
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

fn quickjs(folder: &TempDir) -> Result<PathBuf> {
    let modules = apps::npm("quickjs", r#"{ "dependencies": { "componentize-qjs": "0.5.0" } }"#)?;
    let flags = ["--sync", "--wit", "templates/wit", "--world", "app", "--js", "benches/quickjs-hello/app.js", "-o"];
    let component = folder.path().join("quickjs.wasm");
    command(modules.join(".bin/componentize-qjs"), &flags).arg(&component).read().map(|_| component)
}

/// The rate of each URL, and its ratio to that of the first. They take turns.
fn race(urls: &[&String], rounds: usize, flags: &[&str]) -> Result<Vec<[f64; 2]>> {
    let round =
        |seconds| urls.iter().map(|url| Ok(wrk::with(url, flags, seconds)?.per_second)).collect::<Result<Vec<_>>>();
    round(1)?;
    let rounds = (0..rounds).map(|_| round(SECONDS)).collect::<Result<Vec<_>>>()?;
    let figures = |at: usize| [median(rounds.iter().map(|it| it[at])), median(rounds.iter().map(|it| it[at] / it[0]))];
    Ok((0..urls.len()).map(figures).collect())
}

pub fn hello() -> Result<Report> {
    let (bench, folder) = (Bench::new()?, TempDir::new()?);
    let (node, mut report) =
        (bench.node()?, Report::new(&["", "Calls a second", "Ratio to the peer"], "calls a second"));
    let mut rows = |contenders: &[(&str, &String)]| {
        let figures = race(&Vec::from_iter(contenders.iter().map(|it| it.1)), ROUNDS, &[])?;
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
        ("JavaScript on QuickJS, reused", &node.deploy("quickjs", &quickjs(&folder)?, "reuse = true")?),
    ])?;
    report.remark = format!("Medians of {ROUNDS} rounds of {SECONDS} s.");
    Ok(report)
}

pub fn workloads() -> Result<Report> {
    let bench = Bench::new()?;
    let columns = ["", "Calls a second", "Ratio to the peer", "To the peer with a time limit"];
    let (node, mut report) = (bench.node()?, Report::new(&columns, "calls a second"));
    for (function, workloads) in [("python-sentiment", "sentiment"), ("js-workloads", WORKLOADS)] {
        let component = bench.function(function)?;
        let (free, limited) = (wasmtime(&component)?, wasmtime_with(&component, &[TIME_LIMIT])?);
        let ours = node.deploy(function, &component, "buckets = ['default']")?;
        for workload in workloads.split(' ') {
            let [free, limited, ours] = [&free.1, &limited.1, &ours].map(|url| format!("{url}/{workload}"));
            ensure!(node.curl(&[&free]).read()? == node.curl(&[&ours]).read()?, "the answers of {workload} differ");
            // With many connections, the long calls would all be under way when the time is over.
            let rates = race(&[&ours, &free, &limited], 1, &["-c4"])?;
            let [rate, ratios @ ..] = [rates[0][0], 1.0 / rates[1][1], 1.0 / rates[2][1]];
            report.row(
                workload,
                rate,
                &[format!("{rate:.0}"), format!("{:.2}", ratios[0]), format!("{:.2}", ratios[1])],
            );
        }
    }
    report.remark = format!("One run of {SECONDS} s each.");
    Ok(report)
}
