//! The peer for witnessed state: three members of etcd, which sync each write before they answer.

use std::path::Path;

use anyhow::Result;
use cloister_rig::{Process, port, wait_for};
use tempfile::TempDir;

use super::fleet::metric;
use super::ycsb::{self, BATCH, CLIENTS, Traces};
use crate::shell::{Run, command, repository};

pub struct Etcd {
    leader: String,
    _members: Vec<Process>,
    _folder: TempDir,
}

impl Etcd {
    pub fn loaded(keys: u64) -> Result<Self> {
        let (program, folder) = (crate::cluster::kubernetes()?.join("etcd"), TempDir::new()?);
        command("go", &["build", "-C", "benches/etcd", "-o"]).arg(repository("target/peers/bin/etcd-load")).run()?;
        let urls = [(); 3].map(|()| [port(), port()].map(|port| format!("http://127.0.0.1:{port}")));
        let all = Vec::from_iter(urls.iter().enumerate().map(|(at, [_, peer])| format!("m{at}={peer}"))).join(",");
        let start = |(at, [client, peer]): (usize, &[String; 2])| {
            let (name, mut etcd) = (format!("m{at}"), command(&program, &["--initial-cluster", &all]));
            etcd.args(["--name", &name, "--listen-client-urls", client, "--advertise-client-urls", client]);
            etcd.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--log-level=error"]);
            etcd.current_dir(folder.path());
            Process::start(etcd, &folder.path().join(name))
        };
        let _members = urls.iter().enumerate().map(start).collect::<Result<_>>()?;
        let leads = |url: &&String| metric(url, "etcd_server_is_leader").is_ok_and(|it| it == 1.0);
        let leader = wait_for("etcd has a leader", || Ok(urls.iter().map(|[url, _]| url).find(leads).cloned()))?;

        let rows = folder.path().join("rows");
        std::fs::write(&rows, ycsb::lines(Vec::from_iter(ycsb::load(keys)).chunks(100)))?;
        let etcd = Self { leader, _members, _folder: folder };
        etcd.send(&rows, 0).map(|_| etcd)
    }

    /// Operations a second.
    pub fn run(&self, traces: &Traces, seconds: u32) -> Result<f64> {
        Ok(BATCH as f64 * self.send(&traces.batches(), seconds)?)
    }

    fn send(&self, batches: &Path, seconds: u32) -> Result<f64> {
        let mut load = command(repository("target/peers/bin/etcd-load"), &[&self.leader]);
        Ok(load.arg(batches).args([CLIENTS.to_string(), seconds.to_string()]).read()?.parse()?)
    }
}
