//! Compute kernels in C, as they time themselves.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Bench, Report, TIME_LIMIT, conda, median};
use crate::shell::{Run, command, repository};

const KERNELS: [&str; 8] =
    ["gemm", "syrk", "atax", "cholesky", "covariance", "jacobi-2d", "seidel-2d", "floyd-warshall"];
const ROUNDS: usize = 5;

pub fn run() -> Result<Report> {
    let bench = Bench::new()?;
    let (node, wasmer) = (bench.node()?, conda("wasmer", &["wasmer"])?.join("wasmer"));
    let [wasm, native, by_llvm, input] =
        ["kernels.wasm", "kernels", "kernels.wasmu", "input"].map(|name| node.file(name));
    for (target, output) in [("wasm32-wasi", &wasm), ("x86_64-linux-musl", &native)] {
        command("sh", &["templates/c/cc.sh", "-O3", "-s", "benches/kernels.c", "-o"])
            .arg(output)
            .env("TARGET", target)
            .run()?;
    }
    command(&wasmer, &["compile", "--llvm", "-o"]).args([&by_llvm, &wasm]).read()?;
    node.deploy("kernels", &wasm, "")?;

    let mut contenders = [
        command(repository("target/peers/bin/wasmtime"), &["run"]),
        command(repository("target/peers/bin/wasmtime"), &["run", TIME_LIMIT]),
        node.cloister(&["call", "kernels/main", "--data", "@-"]),
        command(&native, &[]),
        command(&wasmer, &["run", "--llvm"]),
    ];
    contenders[0].arg(&wasm);
    contenders[1].arg(&wasm);
    contenders[4].arg(&by_llvm);
    let columns =
        ["", "Time in Cloister", "÷ `wasmtime run`", "÷ that with a time limit", "÷ native", "÷ Wasmer, LLVM"];
    let (mut report, mut products) = (Report::new(&columns, "ms"), [1.0_f64; 5]);
    for kernel in KERNELS {
        std::fs::write(&input, kernel)?;
        let mut sums = Vec::new();
        let mut time = |contender: &mut Command| {
            let output = contender.stdin(std::fs::File::open(&input)?).read()?;
            let (seconds, sum) = output.split_once(' ').context("a kernel gave no time")?;
            sums.push(sum.to_owned());
            Ok(1000.0 * seconds.parse::<f64>()?)
        };
        let rounds =
            (0..ROUNDS).map(|_| contenders.iter_mut().map(&mut time).collect()).collect::<Result<Vec<Vec<_>>>>()?;
        ensure!(sums.iter().all(|sum| *sum == sums[0]), "the results of {kernel} differ");
        let ratio = |at: usize| median(rounds.iter().map(|round| round[2] / round[at]));
        let figures = [median(rounds.iter().map(|round| round[2])), ratio(0), ratio(1), ratio(3), ratio(4)];
        products = std::array::from_fn(|at| products[at] * figures[at]);
        row(&mut report, kernel, figures);
    }
    row(&mut report, "Geometric mean", products.map(|product| product.powf(1.0 / KERNELS.len() as f64)));
    report.remark = format!("Medians of {ROUNDS} rounds.");
    Ok(report)
}

fn row(report: &mut Report, name: &str, [time, ratios @ ..]: [f64; 5]) {
    let cells = [format!("{time:.0} ms")].into_iter().chain(ratios.map(|ratio| format!("{ratio:.2}")));
    report.row(name, time, &cells.collect::<Vec<_>>());
}
