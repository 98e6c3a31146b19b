//! The memory of many functions: sixteen in Python under load, and ten thousand small ones.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Bench, Report, wasmtime};
use crate::server::Cluster;
use crate::shell::Run;

const FUNCTIONS: u8 = 16;
const CALLS_EACH: usize = 4;
const APPS: usize = 40;
const SMALL_FUNCTIONS: usize = 250;

/// What processes hold, in MiB: their part of each page, and their files in memory, whether mapped or not.
fn held(pids: impl IntoIterator<Item = u32>) -> Result<f64> {
    let (mut kibibytes, mut files) = (0, HashMap::new());
    for pid in pids {
        for line in fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?.lines() {
            if let ["Pss_Anon:" | "Pss_File:", size, "kB"] = line.split_whitespace().collect::<Vec<_>>()[..] {
                kibibytes += size.parse::<u64>()?;
            }
        }
        let open = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path());
        let in_memory =
            open.filter(|path| path.read_link().is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:")));
        files.extend(in_memory.flat_map(|path| path.metadata()).map(|file| (file.ino(), file.blocks() / 2)));
    }
    Ok((kibibytes + files.values().sum::<u64>()) as f64 / 1024.0)
}

/// The same, while each function has its calls asleep.
fn held_under_load(node: &Cluster, urls: &[String], pids: Vec<u32>) -> Result<f64> {
    let mut curl = node.curl(&["-Z", "--parallel-immediate", "--parallel-max", "100", "--no-progress-meter"]);
    curl.args(urls.iter().map(|url| format!("{url}/?sleep=6&[1-{CALLS_EACH}]")));
    let calls = curl.stdout(Stdio::piped()).spawn()?;
    std::thread::sleep(Duration::from_secs(4));
    let (held, answers) = (held(pids), String::from_utf8(calls.wait_with_output()?.stdout)?);
    ensure!(answers.matches("Hello").count() == urls.len() * CALLS_EACH, "calls failed");
    held
}

pub fn python() -> Result<Report> {
    let bench = Bench::new()?;
    let (node, component) = (bench.node()?, fs::read(bench.function("python-hello")?)?);
    let (mut ours, mut theirs, mut peers) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..FUNCTIONS {
        // A custom section makes it another component, of which only the plugins are shared.
        let file = node.file(&format!("{number}.wasm"));
        fs::write(&file, [&component[..], &[0, 3, 1, b'n', number]].concat())?;
        ours.push(node.deploy(&format!("app{number}"), &file, "")?);
        let (peer, url) = wasmtime(&file)?;
        peers.push(peer);
        theirs.push(url);
    }
    let peer = held_under_load(&node, &theirs, peers.iter().map(|peer| peer.0.id()).collect())?;
    let ours = held_under_load(&node, &ours, node.pids()?.into())?;

    let mut report = Report::new(&["", "Memory", "Ratio to the peer"], "MiB");
    for (name, mebibytes) in [("16 of wasmtime serve, tuned", peer), ("Cloister, host and node", ours)] {
        report.row(name, mebibytes, &[format!("{mebibytes:.0} MiB"), format!("{:.2}", mebibytes / peer)]);
    }
    report.remark = "One run.".into();
    Ok(report)
}

pub fn density() -> Result<Report> {
    let bench = Bench::new()?;
    let (node, component) = (bench.node()?, fs::read(&bench.hello)?);
    let place = component.windows(6).position(|bytes| bytes == b"world!").context("the function greets no world")?;
    let empty = held(node.pids()?)?;
    let deploy = |app: usize| {
        let (folder, mut manifest) = (tempfile::tempdir()?, format!("name = 'app{app}'\naccess = 'public'\n"));
        for function in 0..SMALL_FUNCTIONS {
            let mut component = component.clone();
            component[place..place + 5].copy_from_slice(format!("{app:02}{function:03}").as_bytes());
            fs::write(folder.path().join(format!("{function}.wasm")), component)?;
            manifest += &format!("[function.f{function}]\nsource = '{function}.wasm'\n");
        }
        fs::write(folder.path().join("cloister.toml"), manifest)?;
        node.cloister(&["deploy"]).arg(folder.path()).read().map(drop)
    };
    std::thread::scope(|scope| {
        let halves = [0, 1].map(|first| scope.spawn(move || (first..APPS).step_by(2).try_for_each(deploy)));
        halves.into_iter().try_for_each(|half| half.join().ok().context("a deploy panicked")?)
    })?;

    let answers = node.curl(&[&format!("{}/app[0-{}]/f[0-{}]", node.url, APPS - 1, SMALL_FUNCTIONS - 1)]).read()?;
    let expected = (0..APPS).flat_map(|app| (0..SMALL_FUNCTIONS).map(move |at| format!("Hello, {app:02}{at:03}!")));
    ensure!(answers.lines().filter(|line| line.starts_with("Hello")).eq(expected), "a function gave another's answer");
    let (count, full) = (APPS * SMALL_FUNCTIONS, held(node.pids()?)?);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pids()?[1]))?.count();
    ensure!(descriptors > count, "functions were evicted; raise the limit on open files");

    let (peer, _) = wasmtime(&bench.hello)?;
    let mut report = Report::new(&["", "Memory for each function"], "KiB");
    for (name, each) in
        [("A wasmtime serve for each", held([peer.0.id()])?), ("Cloister", (full - empty) / count as f64)]
    {
        report.row(name, 1024.0 * each, &[format!("{each:.2} MiB")]);
    }
    report.remark = format!("The {count} functions take {full:.0} MiB in all.");
    Ok(report)
}
