//! A node's life: open the cluster, serve, drain.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use cloister_keeper::Keeper;
use cloister_link::net::Listener;
use cloister_link::{Host, Order};
use cloister_state::Vault;
use cloister_tee::{Sim, Tee};
use cloister_wire::host::{Halt, Launch, ToHost};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use crate::gateway::Gateway;
use crate::worker::Worker;

/// How long a node that cannot start waits for the host to read why.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub fn main(key_file: PathBuf) -> io::Result<ExitCode> {
    let tee = Arc::new(Sim::new(key_file)?);
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("gateway").enable_all().build()?;
    let status = runtime.block_on(run(tee));
    runtime.shutdown_background();
    status
}

async fn run(tee: Arc<dyn Tee>) -> io::Result<ExitCode> {
    let stream = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    stream.set_nonblocking(true)?;
    let (host, launch, mut orders) = Host::connect(UnixStream::from_std(stream)?).await?;
    let gateway = match start(tee, &host, &launch).await {
        Ok(gateway) => gateway,
        Err(halt) => {
            host.tell(ToHost::Halt(halt)).await;
            let _ = tokio::time::timeout(LAST_WORDS, async { while orders.recv().await.is_some() {} }).await;
            return Ok(ExitCode::FAILURE);
        }
    };

    let mut terminate = signal(SignalKind::terminate())?;
    let mut order = tokio::select! {
        order = next_order(&host, &mut orders, &gateway) => order,
        _ = terminate.recv() => Order::Drain,
    };
    let mut drained = std::pin::pin!(gateway.drain());
    while matches!(order, Order::Drain) {
        tokio::select! {
            () = &mut drained => return Ok(ExitCode::SUCCESS),
            next = next_order(&host, &mut orders, &gateway) => order = next,
        }
    }
    Err(io::Error::other("the host has gone"))
}

async fn start(tee: Arc<dyn Tee>, host: &Host, launch: &Launch) -> Result<Arc<Gateway>, Halt> {
    let unusable = |cause| Halt::Misconfigured(format!("cannot listen on {}: {cause}", launch.listen));
    let listener = Listener::bind(launch.listen).map_err(unusable)?;
    let address = listener.address().map_err(unusable)?;
    let vault = Vault::new(host.clone());
    let keeper = Arc::new(Keeper::open(tee, vault.clone(), launch).await?);
    let worker = Worker::start(keeper.clone(), vault, launch)?;
    let gateway = Gateway::start(listener, keeper, worker, launch.public_ip)?;
    host.tell(ToHost::Ready(address)).await;
    Ok(gateway)
}

/// Answers probes until another order comes.
async fn next_order(host: &Host, orders: &mut Receiver<Order>, gateway: &Gateway) -> Order {
    loop {
        match orders.recv().await {
            Some(Order::Probe) => host.tell(ToHost::Counters(gateway.counters())).await,
            order => return order.unwrap_or(Order::Lost),
        }
    }
}
