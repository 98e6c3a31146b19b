//! Runs other programs, and installs those that are missing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A program to run at the repository's root.
pub fn command(program: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).current_dir(repository(""));
    // Cargo describes this package in these. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

pub fn cargo(arguments: &[&str]) -> Command {
    command("cargo", arguments)
}

/// Ways to run a command that has to succeed.
pub trait Run {
    fn run(&mut self) -> Result<()>;
    /// Gives its stdout.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {}", describe(self)))?;
        ensure!(status.success(), "{} failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output =
            self.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {}", describe(self)))?;
        ensure!(output.status.success(), "{} failed ({})", describe(self), output.status);
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}

fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).exists())
}

/// Installs the Debian package of each missing program or file, given as `(program, package)`.
pub fn need(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| !is_installed(program));
    let packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let advice = || format!("install these, by Debian's names: {}", packages.join(" "));
    let is_root = command("id", &["-u"]).read()?.trim() == "0";
    let apt = |arguments: &[&str]| {
        let mut apt = command(if is_root { "env" } else { "sudo" }, &["DEBIAN_FRONTEND=noninteractive", "apt-get"]);
        apt.args(arguments).stdout(Stdio::null()).run().with_context(advice)
    };
    eprintln!("Installing {}", packages.join(" "));
    apt(&["update"])?;
    apt(&[&["install", "--yes", "--no-install-recommends"], &packages[..]].concat())
}

/// Installs Python packages into `target/tools`.
pub fn pip(packages: &[&str]) -> Result<()> {
    // Its scripts hold this path, and `target` may be a link that outlives the checkout.
    let folder = repository("target").canonicalize()?.join("tools");
    command("python3", &["-m", "venv"]).arg(&folder).run()?;
    let quiet = ["install", "--quiet", "--disable-pip-version-check"];
    command(folder.join("bin/pip"), &quiet).args(packages).run()
}

/// Installs packages of conda-forge, once, and gives their folder of programs.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let home = repository(&format!("target/peers-{name}"));
    if !home.exists() {
        let mut install = command("micromamba", &["create", "-qy", "-c", "conda-forge", "-p"]);
        install.arg(&home).args(packages).run().with_context(|| format!("{name} is installed with micromamba"))?;
    }
    Ok(home.join("bin"))
}
