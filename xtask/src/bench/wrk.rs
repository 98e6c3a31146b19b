//! One run of `wrk`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, need};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub per_second: f64,
    pub p99_ms: f64,
}

pub fn run(url: &str, headers: &[&str], seconds: u32) -> Result<Load> {
    parse(&wrk(url, seconds)?.args(headers.iter().flat_map(|header| ["-H", header])).read()?)
}

/// With further flags, which override the usual ones.
pub fn with(url: &str, flags: &[&str], seconds: u32) -> Result<Load> {
    parse(&wrk(url, seconds)?.args(flags).read()?)
}

/// `wrk` makes its TLS handshakes one by one, and counts that against the requests that it has already sent. Here
/// each connection waits before its first, which spoils the rate.
pub fn p99_ms(url: &str, headers: &[&str], seconds: u32) -> Result<f64> {
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, "local sent = 0; function delay() sent = sent + 1; return sent <= 32 and 500 or 0 end")?;
    let mut wrk = wrk(url, seconds)?;
    Ok(parse(&wrk.args(headers.iter().flat_map(|header| ["-H", header])).arg("-s").arg(script.path()).read()?)?.p99_ms)
}

/// With a script that makes the requests, from a file.
pub fn scripted(url: &str, script: &Path, file: &Path, seconds: u32) -> Result<Load> {
    parse(&wrk(url, seconds)?.arg("-s").arg(script).arg("--").arg(file).read()?)
}

fn wrk(url: &str, seconds: u32) -> Result<Command> {
    need(&[("wrk", "wrk")])?;
    Ok(command("wrk", &["-t1", "-c32", "--latency", "--timeout", "30", "-d", &seconds.to_string(), url]))
}

fn parse(output: &str) -> Result<Load> {
    ensure!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "requests failed:\n{output}");
    let field = |name| output.lines().find_map(|line| line.trim().strip_prefix(name)).map(str::trim);
    let p99 = field("99%").context("wrk gave no latency")?;
    let units = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)];
    let p99_ms = units.iter().find_map(|(unit, ms)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * ms));
    let per_second = field("Requests/sec:").context("wrk gave no rate")?.parse()?;
    Ok(Load { per_second, p99_ms: p99_ms.context("wrk gave a latency in an unknown unit")? })
}

#[test]
fn a_run_with_failures_is_no_measurement() {
    let output = "     99%  500.00us\nRequests/sec:  12.50\n";
    assert_eq!(parse(output).unwrap(), Load { per_second: 12.5, p99_ms: 0.5 });
    assert!(parse(&format!("{output}  Non-2xx or 3xx responses: 1\n")).is_err());
}
