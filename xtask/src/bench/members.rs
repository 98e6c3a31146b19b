//! Workers that come and go, and what their leases cost.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cloister_rig::wait_for;

use super::fleet::{Site, metric};
use super::ycsb::{self, Loaded};
use super::{Report, median, wrk};
use crate::apps;
use crate::shell::{Run, cargo, repository};

const ROUNDS: usize = 5;

pub fn takeover() -> Result<Report> {
    let (site, mut report) = (Site::start()?, Report::new(&["", "Until a write is taken", "Longest"], "ms"));
    let (mut hosts, owner) = site.cluster("takeover", 3, 2)?;
    let loaded = Loaded::on(owner, ycsb::KEYS / 10, "strong")?;
    let batch = ycsb::lines([&Vec::from_iter(ycsb::load(ycsb::BATCH as u64))[..]]);
    // A request that went to the dead worker may hang, so a caller tries again.
    let write = |url: &str| {
        let mut curl = loaded.0.curl(&["--max-time", "0.5", "--data", &batch, &format!("{url}/ycsb/main")]);
        wait_for("a write is taken", || Ok(curl.output()?.status.success().then_some(())))
    };
    for (signal, name) in [("KILL", "Its process is killed"), ("STOP", "It falls silent")] {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            // The other worker has passed this on, so the first one leads.
            let forwarded = || metric(&hosts.workers[1].metrics, "cloister_forwarded_total");
            let before = forwarded()?;
            write(&hosts.workers[1].url)?;
            ensure!(forwarded()? > before, "the wrong worker leads");
            let start = Instant::now();
            hosts.workers[0].process.signal(signal);
            write(&hosts.workers[1].url)?;
            times.push(1000.0 * start.elapsed().as_secs_f64());
            hosts.workers[0].process.restart().and_then(|()| hosts.workers[0].wait())?;
            hosts.workers.swap(0, 1);
        }
        let (longest, time) = (times.iter().copied().fold(0.0, f64::max), median(times));
        report.row(name, time, &[format!("{time:.0} ms"), format!("{longest:.0} ms")]);
    }
    report.remark = format!("Medians of {ROUNDS} rounds.");
    Ok(report)
}

/// Runs `work`, and gives the time for which the process had a child meanwhile.
fn time_of_children<T: Send>(pid: u32, work: impl FnOnce() -> Result<T> + Send) -> Result<Duration> {
    std::thread::scope(|scope| {
        let (work, mut total) = (scope.spawn(work), Duration::ZERO);
        while !work.is_finished() {
            let (start, mut threads) = (Instant::now(), std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten());
            let has_child = threads.any(|it| std::fs::read(it.path().join("children")).is_ok_and(|it| !it.is_empty()));
            std::thread::sleep(Duration::from_millis(10));
            total += if has_child { start.elapsed() } else { Duration::ZERO };
        }
        work.join().map_err(|_| anyhow!("a deploy has panicked"))?.map(|_| total)
    })
}

pub fn newcomer() -> Result<Report> {
    let (site, mut report) = (Site::start()?, Report::new(&["", "From the sealed cache", "Compiling", "Sooner"], "ms"));
    let (hosts, owner) = site.cluster("newcomer", 3, 1)?;
    let template = |name: &str| apps::build(&hosts.program, name, &apps::files(&repository("benches").join(name))?);
    for (name, wasm) in [("python", template("python-hello")?), ("js", template("js-hello")?)] {
        let node = *hosts.workers[0].process.pids().last().context("the worker has ended")?;
        let compiling = 1000.0 * time_of_children(node, || owner.deploy(name, &wasm, ""))?.as_secs_f64();
        let round = |_| {
            let mut worker = hosts.launch("worker", &[], &[])?;
            worker.wait()?;
            let url = format!("{}/{name}/main", worker.url);
            let time: f64 = owner.curl(&["-o/dev/null", "-w%{time_total}", &url]).read()?.parse()?;
            ensure!(metric(&worker.metrics, "cloister_compilations_total")? == 0.0, "the new worker has compiled");
            worker.process.signal("TERM");
            wait_for("the worker has left", || Ok(worker.process.ended())).map(|_| 1000.0 * time)
        };
        let time = median((0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?);
        let cells = [format!("{time:.0} ms"), format!("{compiling:.0} ms"), format!("{:.1}×", compiling / time)];
        report.row(if name == "js" { "JavaScript" } else { "Python" }, time, &cells);
    }
    report.remark = format!("Medians of {ROUNDS} new workers.");
    Ok(report)
}

pub fn lease() -> Result<Report> {
    let checks = cargo(&["bench", "--locked", "--package", "cloister-state", "--bench", "lease"]).read()?;
    let (site, mut report) = (Site::start()?, Report::new(&["", "Time", "Share of a call"], "ns"));
    let (hosts, owner) = site.cluster("lease", 3, 1)?;
    let url = owner.deploy("hello", &repository("target/guests/wasm32-wasip2/release/hello.wasm"), "")?;
    let rounds = (0..ROUNDS).map(|_| wrk::run(&url, &[], 2).map(|load| 1e9 / load.per_second));
    let call = median(rounds.collect::<Result<Vec<_>>>()?);
    for (name, time) in ["A check on a busy worker", "A check that measures the clock"].iter().zip(checks.lines()) {
        let time: f64 = time.parse()?;
        report.row(name, time, &[format!("{time:.0} ns"), format!("{:.2}%", 100.0 * time / call)]);
    }
    let [lapses, calls] =
        ["lease_lapses", "calls"].map(|it| metric(&hosts.workers[0].metrics, &format!("cloister_{it}_total")));
    report.remark = format!(
        "The worker answered a call every {:.0} µs. Of {} calls, {} found the lease lapsed, and asked the witnesses.",
        call / 1000.0,
        calls?,
        lapses?
    );
    Ok(report)
}
