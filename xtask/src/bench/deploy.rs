//! From deploy to first answer, for the first function of a language and for the second.

use std::time::Instant;

use anyhow::Result;

use super::{Bench, Report, median, wasmtime};
use crate::shell::Run;

const ROUNDS: usize = 3;
const BURST: usize = 100;

fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work().map(|_kept| 1000.0 * start.elapsed().as_secs_f64())
}

pub fn run() -> Result<Report> {
    let (bench, mut report) = (Bench::new()?, Report::new(&["", "Time", "Sooner than the first"], "ms"));
    for (language, first, second, path) in
        [("Python", "python-hello", "python-sentiment", "/"), ("JavaScript", "js-hello", "js-workloads", "/auth")]
    {
        let (first, second) = (bench.function(first)?, bench.function(second)?);
        let round = |_| {
            let mut node = bench.node()?;
            let fetch = |url: String| node.curl(&[&url]).read();
            let one = milliseconds(|| fetch(node.deploy("first", &first, "")?))?;
            let two = milliseconds(|| fetch(node.deploy("second", &second, "")? + path))?;
            let peer = milliseconds(|| wasmtime(&second).and_then(|(peer, url)| Ok((fetch(url + path)?, peer))))?;

            // After a restart, nothing of the function is in memory.
            node.stop().and_then(|()| node.resume())?;
            let mut burst =
                node.curl(&["-Z", "--parallel-max", "100", "--no-progress-meter", "-o/dev/null", "-w%{time_total} "]);
            let times = burst.arg(format!("{}/first/main?[1-{BURST}]", node.url)).read()?;
            let mut times = times.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
            times.sort_by(f64::total_cmp);
            Ok([one, two, peer, 1000.0 * times[BURST * 99 / 100 - 1]])
        };
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        for (at, name) in
            ["first function", "second function", "cold wasmtime serve", "p99 of a burst"].iter().enumerate()
        {
            let (time, ratio) =
                (median(rounds.iter().map(|it| it[at])), median(rounds.iter().map(|it| it[0] / it[at])));
            let ratio = if at < 3 { format!("{ratio:.1}×") } else { String::new() };
            report.row(&format!("{language}, {name}"), time, &[format!("{time:.0} ms"), ratio]);
        }
    }
    report.remark = format!("Medians of {ROUNDS} rounds.");
    Ok(report)
}
