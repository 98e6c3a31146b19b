//! Processes that end with their handles.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A free port of loopback. It is below those that the kernel hands out, so it stays free for a restart.
pub fn port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..12_000).into());
    loop {
        let port = 20_000 + NEXT.fetch_add(1, Relaxed) % 12_000;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Waits until `found` gives something.
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = found()? {
            return Ok(found);
        }
        ensure!(start.elapsed().as_secs() < 180, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A command that can be started again.
pub struct Process {
    command: Command,
    child: Option<Child>,
    log: PathBuf,
}

impl Process {
    /// Starts it, with all its output going to `log`.
    pub fn start(command: Command, log: &Path) -> Result<Self> {
        let mut process = Self { command, child: None, log: log.into() };
        process.restart().map(|()| process)
    }

    /// Kills it if it runs, and starts it anew.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = File::create(&self.log)?;
        let child = self.command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        self.child = Some(child.with_context(|| format!("cannot run {}", self.command.get_program().display()))?);
        Ok(())
    }

    /// Its id, and then those of its children.
    pub fn pids(&self) -> Vec<u32> {
        let Some(pid) = self.child.as_ref().map(Child::id) else { return Vec::new() };
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        [pid].into_iter().chain(children.split_whitespace().filter_map(|it| it.parse().ok())).collect()
    }

    /// Sends it and its children a signal, by name.
    pub fn signal(&self, name: &str) {
        let pids = self.pids().into_iter().map(|pid| pid.to_string());
        let _ = Command::new("sh").args(["-c", "kill -s $0 $@", name]).args(pids).stderr(Stdio::null()).status();
    }

    /// Kills it and its children.
    pub fn kill(&mut self) {
        self.signal("KILL");
        let _ = self.child.take().map(|mut child| child.wait());
    }

    /// Its exit code, once it has ended. A signal gives -1.
    pub fn ended(&mut self) -> Option<i32> {
        let status = self.child.as_mut()?.try_wait().ok()??;
        self.child = None;
        Some(status.code().unwrap_or(-1))
    }

    /// What it has printed since it last started.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits until `condition` holds, unless it ends first.
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) -> Result<()> {
        let waited = wait_for(what, || match self.ended() {
            Some(code) => anyhow::bail!("it ended with {code}"),
            None => Ok(condition(self).then_some(())),
        });
        waited.with_context(|| {
            let output = self.output();
            let lines = Vec::from_iter(output.lines());
            format!("while waiting until {what}:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"))
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
