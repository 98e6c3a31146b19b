//! A cluster of many machines for a benchmark, all on this one.

use anyhow::{Context, Result};
use cloister_rig::{Network, Servers, Shape, Tools};

use crate::server::Cluster;
use crate::shell::{Run, command};
use crate::{build, cluster};

/// Three NATS servers that sync each message, and an S3 store.
pub struct Site {
    pub servers: Servers,
    tools: Tools,
}

impl Site {
    pub fn start() -> Result<Self> {
        let tools = build::guests().and_then(|()| cluster::tools(build::release()?))?;
        Ok(Self { servers: Servers::start(&tools, 3, true, Network::default())?, tools })
    }

    /// A cluster on the default terms, and an owner who has attested its first worker.
    pub fn cluster(&self, name: &str, witnesses: usize, workers: usize) -> Result<(cloister_rig::Cluster, Cluster)> {
        let shape = Shape { keepers: 1, witnesses, workers };
        let hosts = cloister_rig::Cluster::new(&self.tools, &self.servers, name)?.start(shape, &[])?;
        let owner = Cluster::elsewhere(self.tools.cloister.clone(), &hosts.workers[0].url)?;
        owner.attest().map(|()| (hosts, owner))
    }
}

/// A figure that a server gives in Prometheus's format.
pub fn metric(server: &str, name: &str) -> Result<f64> {
    let all = command("curl", &["-sf", "--noproxy", "*", &format!("{server}/metrics")]).read()?;
    all.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).context("a metric is missing")
}
