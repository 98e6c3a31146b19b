//! `cloister up`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use cloister_client::project::{parse_size, parse_time};
use cloister_client::{Error, Result};
use cloister_crypto::PublicKey;
use cloister_host::{Settings, serve_metrics};
use cloister_wire::limits;
use cloister_wire::roster::Platform;
use tokio::net::TcpListener;

use crate::local::{self, halted};
use crate::output::{line, note};

#[derive(clap::Args)]
pub struct Arguments {
    /// The platform: sim, snp, tdx, sgx or nitro
    #[arg(long, value_name = "PLATFORM")]
    tee: Platform,
    /// The folder for the node's sealed data
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Where the node accepts calls. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443", value_parser = local::parse_address)]
    listen: SocketAddr,
    /// Make a new cluster for this one owner
    #[arg(long, value_name = "KEY")]
    owner: Option<PublicKey>,
    /// Let this owner deploy (may be repeated) [default: anyone on loopback, and nobody elsewhere]
    #[arg(long, value_name = "KEY")]
    admit: Vec<PublicKey>,
    /// The address by which callers know the node, if it stands behind address translation
    #[arg(long, value_name = "IP")]
    public_ip: Option<IpAddr>,
    /// Where the host serves /healthz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = local::parse_address)]
    metrics: SocketAddr,
    /// Memory for all calls together [default: three quarters of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Time for compiling one component [default: 90s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    compile_timeout: Option<Duration>,
    /// Memory for compiling one component [default: 3GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    compile_memory: Option<u64>,
}

pub async fn up(arguments: Arguments) -> Result<()> {
    let settings = Settings {
        program: local::node_program()?,
        platform: arguments.tee,
        listen: arguments.listen,
        public_ip: arguments.public_ip,
        owner: arguments.owner,
        admit: arguments.admit,
        memory: arguments.memory,
        compile_time: arguments.compile_timeout.unwrap_or(limits::COMPILE_TIME),
        compile_memory: arguments.compile_memory.unwrap_or(limits::COMPILE_MEMORY),
    };
    let unusable = |cause| Error::usage(format!("cannot serve metrics at {}: {cause}", arguments.metrics));
    let metrics = TcpListener::bind(arguments.metrics).await.map_err(unusable)?;
    let stop = local::stop_signal()?;
    let node = local::start(&arguments.data, &settings).await?;

    if settings.platform == Platform::Sim {
        note("warning: `sim` protects nothing: whoever controls this machine can read and change all that runs on it");
    }
    if !settings.listen.ip().is_loopback() && settings.admit.is_empty() && settings.owner.is_none() {
        note("warning: no owner is admitted\nhelp: pass --admit KEY for each; `cloister whoami` prints their key");
    }
    note(format!("Health and metrics: http://{}/metrics", metrics.local_addr().map_err(unusable)?));
    tokio::spawn(serve_metrics(metrics, node.monitor()));
    line(format!("ready https://{}", node.address()))?;
    node.run_until(stop).await.map_err(halted)
}
