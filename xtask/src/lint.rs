//! `cargo xtask lint`.

use anyhow::Result;

use crate::build::{self, GUESTS, guest_cargo};
use crate::layers;
use crate::shell::{Run, cargo, command, need};

const FORMAT: [&str; 3] = ["fmt", "--all", "--check"];
const CLIPPY: [&str; 4] = ["clippy", "--workspace", "--all-targets", "--locked"];
const STRICT: [&str; 3] = ["--", "--deny", "warnings"];

pub fn run() -> Result<()> {
    need(&[("shellcheck", "shellcheck")])?;
    build::install_wasm_targets()?;
    layers::check(&build::metadata()?)?;
    command("shellcheck", &[".ci/run"]).run()?;
    cargo(&FORMAT).run()?;
    cargo(&CLIPPY).args(STRICT).run()?;
    for workspace in GUESTS {
        guest_cargo(workspace, &FORMAT).run()?;
        guest_cargo(workspace, &CLIPPY).args(["--release", "--target", "wasm32-wasip2"]).args(STRICT).run()?;
    }
    println!("The format, the lints and the dependency rules all hold.");
    Ok(())
}
