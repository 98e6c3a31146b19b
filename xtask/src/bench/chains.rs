//! What one hop of a chain costs: in place, with hashing for a receipt, and through the queue.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::idle::kibibytes;
use super::{Report, median};
use crate::build;
use crate::server::Cluster;
use crate::shell::{Run, repository};

const SIZES: [(&str, usize); 4] = [("1 KiB", 1 << 10), ("64 KiB", 64 << 10), ("1 MiB", 1 << 20), ("10 MiB", 10 << 20)];
const LENGTHS: [usize; 4] = [1, 2, 5, 10];
const ROUNDS: usize = 5;
/// So large that the C library maps it anew each time.
const MAPPED: usize = 64 << 20;

/// Chains of each length, between a step that makes up the payload and one that counts it.
fn deployed() -> Result<Cluster> {
    let node = Cluster::start(build::guests().and_then(|()| build::release())?)?;
    node.cloister(&["attest", &node.url, "--allow-sim", "--ca-out"]).arg(node.file("ca.pem")).read()?;
    let mut workflows = String::new();
    for (kind, path) in [("streams", "/"), ("holds", "/whole")] {
        for length in LENGTHS {
            workflows += &format!("[workflow.{kind}-{length}.step]\ns0.function = 'main'\n");
            for step in 1..=length + 1 {
                let path = if step > length { "/count" } else { path };
                workflows += &format!("s{step} = {{ function = 'main', after = 's{}', path = '{path}' }}\n", step - 1);
            }
        }
    }
    node.deploy("app", &repository("target/guests/wasm32-wasip2/release/relay.wasm"), &workflows)?;
    Ok(node)
}

/// The median microseconds of calls on one connection, each of which must answer with `expected`.
fn direct(node: &Cluster, target: &str, (calls, expected): (usize, usize), header: &str) -> Result<f64> {
    let url = format!("{}/app/{target}#[1-{calls}]", node.url);
    let lines = node.curl(&["--http1.1", "-H", header, "-w", " %{time_total}\n", &url]).read()?;
    let time = |line: &str| {
        let seconds = line.strip_prefix(&format!("{expected} ")).context("a chain lost bytes")?;
        Ok(1e6 * seconds.parse::<f64>()?)
    };
    lines.lines().map(time).collect::<Result<Vec<_>>>().map(median)
}

fn queued(node: &Cluster, target: &str, expected: usize) -> Result<f64> {
    let start = Instant::now();
    let id = node.cloister(&["call", &format!("app/{target}"), "--async"]).read()?;
    ensure!(node.cloister(&["result", id.trim(), "--wait"]).read()? == expected.to_string(), "a chain lost bytes");
    Ok(1e6 * start.elapsed().as_secs_f64())
}

fn copy(bytes: usize) -> f64 {
    let source = black_box(vec![1_u8; bytes]);
    median((0..15).map(|_| {
        let (mut target, start) = (Vec::with_capacity(MAPPED), Instant::now());
        target.extend_from_slice(&source);
        black_box(&target);
        1e6 * start.elapsed().as_secs_f64()
    }))
}

/// The slope of the line that fits the chains' times best.
fn hop(time: impl Fn(usize) -> Result<f64>) -> Result<f64> {
    let mean = LENGTHS.iter().sum::<usize>() as f64 / LENGTHS.len() as f64;
    let spread: f64 = LENGTHS.iter().map(|length| (*length as f64 - mean).powi(2)).sum();
    let slope = |_| LENGTHS.iter().map(|length| Ok((*length as f64 - mean) * time(*length)? / spread)).sum();
    (0..ROUNDS).map(slope).collect::<Result<Vec<f64>>>().map(median)
}

pub fn run() -> Result<Report> {
    let columns = ["A hop of", "Streaming", "Held whole", "`memcpy`", "Ratios to it", "Hashing", "Through the queue"];
    let (node, mut report) = (deployed()?, Report::new(&columns, "µs"));
    for (name, bytes) in SIZES {
        let calls = ((4 << 20) / bytes).clamp(5, 200);
        let in_place =
            |kind, header| hop(|length| direct(&node, &format!("{kind}-{length}?{bytes}"), (calls, bytes), header));
        let [streams, holds, hashed] =
            [in_place("streams", "x: 1")?, in_place("holds", "x: 1")?, in_place("streams", "cloister-receipt: 1")?];
        let (sealed, copy) = (hop(|length| queued(&node, &format!("streams-{length}?{bytes}"), bytes))?, copy(bytes));
        let [a, b, c, d, e] = [streams, holds, copy, hashed - streams, sealed].map(|time| format!("{time:.0} µs"));
        // A copy of less than a page says nothing.
        let ratios =
            if bytes < 4096 { String::new() } else { format!("{:.1} and {:.1}", streams / copy, holds / copy) };
        report.row(name, streams, &[a, b, c, ratios, d, format!("{e} ({:.0}×)", sealed / streams)]);
    }
    let call = direct(&node, "main/count", (1000, 0), "x: 1")?;
    let peak = |length| {
        let node = deployed()?;
        direct(&node, &format!("holds-{length}?{}", 10 << 20), (1, 10 << 20), "x: 1")?;
        anyhow::Ok(kibibytes(node.pids()?[1], "VmHWM:")? / 1024.0)
    };
    report.remark = format!(
        "A direct call takes {call:.0} µs. Holding 10 MiB, the node peaks at {:.0}, {:.0} and {:.0} MiB for 2, 5 and 10 \
         steps. Medians of {ROUNDS} rounds.",
        peak(2)?,
        peak(5)?,
        peak(10)?
    );
    Ok(report)
}
