//! One appraisal of real evidence, beside the library calls beneath it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Report;
use crate::shell::{Run, cargo, repository};

const CASES: [(&str, &str); 4] = [
    ("SGX", "sgx/automata-v3"),
    ("TDX", "tdx/phala-v4"),
    ("SEV-SNP", "snp/azure-genoa-vtpm"),
    ("Nitro", "nitro/evervault-nonce"),
];

pub fn run() -> Result<Report> {
    let root = std::env::var_os("CLOISTER_EVIDENCE").map_or_else(|| repository("../shared/evidence"), PathBuf::from);
    ensure!(root.exists(), "there is no evidence from real hardware; CLOISTER_EVIDENCE names its folder");
    let mut bench = cargo(&["bench", "--locked", "--package", "cloister-verify", "--bench", "verify", "--"]);
    let times = bench.args(CASES.map(|(_, case)| root.join(case))).read()?;

    let mut report = Report::new(&["", "Cloister", "The library alone", "Ratio"], "µs");
    for ((name, _), line) in CASES.into_iter().zip(times.lines()) {
        let (bare, ours) = line.split_once(' ').context("the benchmark gave no times")?;
        let (bare, ours): (f64, f64) = (bare.parse()?, ours.parse()?);
        report.row(name, ours, &[format!("{ours} µs"), format!("{bare} µs"), format!("{:.2}", ours / bare)]);
    }
    report.remark = "Medians of 301 turns each.".into();
    Ok(report)
}
