//! State on NATS: what witnesses cost, what more workers give, and what the death of a server does.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::etcd::Etcd;
use super::fleet::{Site, metric};
use super::ycsb::{BATCH, CLIENTS, KEYS, Loaded, Traces};
use super::{Report, median};

const ROUNDS: usize = 3;
const SECONDS: u32 = 6;

pub fn witnesses() -> Result<Report> {
    let (site, peer) = (Site::start()?, Etcd::loaded(KEYS)?);
    let ((_bare, bare), (_witnessed, witnessed)) = (site.cluster("bare", 0, 1)?, site.cluster("witnessed", 3, 1)?);
    let (bare, witnessed) = (Loaded::on(bare, KEYS, "strong")?, Loaded::on(witnessed, KEYS, "strong")?);
    let mut report = Report::new(&["", "Operations a second", "Ratio to no witnesses", "Ratio to etcd"], "a second");
    for writes in [50, 100] {
        let traces = Traces::new(KEYS, writes)?;
        let round =
            |_| Ok([peer.run(&traces, SECONDS)?, bare.calls(&traces, SECONDS)?, witnessed.calls(&traces, SECONDS)?]);
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        for (at, name) in ["etcd", "No witnesses", "Three witnesses"].into_iter().enumerate() {
            let rate = median(rounds.iter().map(|it| it[at]));
            let [bare, peer] = [1, 0].map(|to| format!("{:.2}", median(rounds.iter().map(|it| it[at] / it[to]))));
            report.row(&format!("{name}, {writes}% writes"), rate, &[format!("{rate:.0}"), bare, peer]);
        }
    }
    report.remark = format!("Medians of {ROUNDS} rounds of {SECONDS} s.");
    Ok(report)
}

pub fn workers() -> Result<Report> {
    let (site, traces) = (Site::start()?, Traces::new(KEYS, 50)?);
    let mut report = Report::new(&["", "Operations a second", "Ratio to one worker"], "a second");
    for consistency in ["strong", "eventual"] {
        let mut rates = Vec::new();
        for count in 1..=3 {
            let (hosts, owner) = site.cluster(&format!("{consistency}{count}"), 3, count)?;
            let (loaded, urls) =
                (Loaded::on(owner, KEYS, consistency)?, hosts.workers.iter().map(|it| it.url.as_str()));
            let urls = Vec::from_iter(urls);
            let rounds = (0..ROUNDS).map(|_| loaded.spread(&urls, &traces, CLIENTS, "", SECONDS));
            let rate = median(rounds.collect::<Result<Vec<_>>>()?);
            rates.push(rate);
            let cells = [format!("{rate:.0}"), format!("{:.2}", rate / rates[0])];
            report.row(
                &format!("{count} on {} {consistency} bucket", if consistency == "strong" { "a" } else { "an" }),
                rate,
                &cells,
            );
        }
    }
    report.remark = format!("Medians of {ROUNDS} runs of {SECONDS} s.");
    Ok(report)
}

pub fn outage() -> Result<Report> {
    const STEP: u32 = 2;
    const STEPS: u32 = 16;
    let (mut site, traces) = (Site::start()?, Traces::new(KEYS, 50)?);
    let (hosts, owner) = site.cluster("outage", 3, 1)?;
    let (loaded, mut report) =
        (Loaded::on(owner, KEYS, "strong")?, Report::new(&["", "Operations a second"], "a second"));
    let leader = site.servers.leader_of(&hosts.stream()).context("the stream has no leader")?;
    let sample =
        || Ok::<_, anyhow::Error>((metric(&hosts.workers[0].metrics, "cloister_calls_total")?, Instant::now()));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| loaded.calls(&traces, STEP * STEPS + 2));
        std::thread::sleep(Duration::from_secs(1));
        let mut before = sample()?;
        for step in 0..STEPS {
            let server = &mut site.servers.nats[leader];
            let event = match step {
                3 => (server.kill(), ": the stream's leader is killed").1,
                10 => server.restart().map(|()| ": it starts again")?,
                _ => "",
            };
            std::thread::sleep(Duration::from_secs(STEP.into()));
            let after = sample()?;
            let rate = BATCH as f64 * (after.0 - before.0) / (after.1 - before.1).as_secs_f64();
            report.row(&format!("{} s{event}", step * STEP), rate, &[format!("{rate:.0}")]);
            before = after;
        }
        load.join().map_err(|_| anyhow!("the load has panicked"))?
    })?;
    report.remark = "One run, in which no call failed.".into();
    Ok(report)
}
