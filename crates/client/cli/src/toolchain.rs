//! Installs what a build command needs, or says how to.

use std::path::Path;

use cloister_client::{Error, Result};
use tokio::process::Command;

use crate::output::note;

/// The programs that the templates start from. Each of those installs the rest.
const ADVICE: [(&str, &str); 4] = [
    ("cargo", "install Rust, from https://rustup.rs"),
    ("python3", "install Python 3.9 or later, from https://www.python.org"),
    ("npm", "install Node.js 20 or later, from https://nodejs.org"),
    ("go", "install Go 1.21 or later, from https://go.dev/dl"),
];

/// What a shell exits with when it does not find a program.
pub const NOT_FOUND: i32 = 127;

/// How to get a well-known program that `command` names and this machine lacks.
pub fn advice(command: &str) -> Option<&'static str> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |program| std::env::split_paths(&path).all(|folder| !folder.join(program).exists());
    let lacks = |program| command.split_whitespace().any(|word| word == program) && is_missing(program);
    ADVICE.into_iter().find(|(program, _)| lacks(*program)).map(|(_, advice)| advice)
}

/// Adds the WebAssembly target that a cargo command names, if rustup manages the toolchain and lacks it.
pub async fn add_rust_target(folder: &Path, command: &str) -> Result<()> {
    let mut words = command.split([' ', '=']).skip_while(|word| *word != "cargo");
    let Some(target) = words.find(|word| word.starts_with("wasm32-")) else { return Ok(()) };
    let installed = Command::new("rustup").args(["target", "list", "--installed"]).current_dir(folder).output().await;
    let Some(installed) = installed.ok().filter(|output| output.status.success()) else { return Ok(()) };
    if String::from_utf8_lossy(&installed.stdout).lines().any(|line| line == target) {
        return Ok(());
    }
    note(format!("Installing Rust's target {target}"));
    let mut add = Command::new("rustup");
    let added = add.args(["target", "add", target]).current_dir(folder).stdout(std::io::stderr()).status().await;
    let failed = || Error::failed(format!("cannot install {target}")).help(format!("run `rustup target add {target}`"));
    added.is_ok_and(|status| status.success()).then_some(()).ok_or_else(failed)
}
