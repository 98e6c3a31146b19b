//! Resident memory at rest, with one function deployed.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{Bench, Report, wasmtime};

pub fn run() -> Result<Report> {
    let bench = Bench::new()?;
    let ((peer, _), (cluster, _)) = (wasmtime(&bench.hello)?, bench.cloister()?);
    std::thread::sleep(Duration::from_secs(3));
    let (peer, [host, node]) = (resident(peer.0.id())?, cluster.pids()?.map(resident));
    let (host, node) = (host?, node?);

    let mut report = Report::new(&["", "Resident memory", "Ratio to the peer"], "MiB");
    for (name, mebibytes) in [("wasmtime serve, tuned", peer), ("Cloister, host and node", host + node)] {
        report.row(name, mebibytes, &[format!("{mebibytes:.1} MiB"), format!("{:.2}", mebibytes / peer)]);
    }
    report.remark = format!("The host has {host:.1} MiB of that, and the node {node:.1} MiB.");
    Ok(report)
}

fn resident(pid: u32) -> Result<f64> {
    Ok(kibibytes(pid, "VmRSS:")? / 1024.0)
}

pub fn kibibytes(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
