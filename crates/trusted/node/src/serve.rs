//! A node's life: meet the host, open the cluster, serve, drain.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use cloister_keeper::Keeper;
use cloister_link::net::{CALLER_PORT, Door, Listener};
use cloister_link::{Host, Order};
use cloister_state::Vault;
use cloister_tee::Devices;
use cloister_wire::host::{ALLOW_SIM, Halt, Launch, ToHost};
use cloister_wire::limits;
use cloister_wire::roster::Platform;
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

use crate::gateway::Gateway;
use crate::worker::Worker;

/// How long a node that ends waits for the host to read why.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// `CLOISTER_DOOR` says where to wait for the host. Without it, the host is on standard input.
pub fn main(devices: Arc<dyn Devices>) -> io::Result<ExitCode> {
    let door = std::env::var("CLOISTER_DOOR").ok().map(|door| door.parse()).transpose().map_err(io::Error::other)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("gateway").enable_all().build()?;
    let status = runtime.block_on(run(devices, door));
    runtime.shutdown_background();
    status
}

async fn run(devices: Arc<dyn Devices>, door: Option<Door>) -> io::Result<ExitCode> {
    let (host, launch, mut orders) = meet_host(door.as_ref()).await?;
    let (last_words, status) = match start(devices, &host, &launch, door).await {
        Ok(gateway) => serve(&host, &mut orders, &gateway).await.map(|()| (ToHost::Drained, ExitCode::SUCCESS))?,
        Err(halt) => (ToHost::Halt(halt), ExitCode::FAILURE),
    };
    host.tell(last_words).await;
    let _ = timeout(LAST_WORDS, async { while orders.recv().await.is_some() {} }).await;
    Ok(status)
}

/// Whoever comes first is the host. It is trusted with nothing, so it proves nothing.
async fn meet_host(door: Option<&Door>) -> io::Result<(Host, Launch, Receiver<Order>)> {
    let Some(door) = door else {
        let stream = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        stream.set_nonblocking(true)?;
        return Host::connect(UnixStream::from_std(stream)?).await;
    };
    let listener = door.listen()?;
    loop {
        if let Ok((stream, _)) = listener.accept().await
            && let Ok(Ok(met)) = timeout(limits::HANDSHAKE_TIME, Host::connect(stream)).await
        {
            return Ok(met);
        }
    }
}

async fn start(
    devices: Arc<dyn Devices>,
    host: &Host,
    launch: &Launch,
    door: Option<Door>,
) -> Result<Arc<Gateway>, Halt> {
    // On `sim` the host holds the keys, and so can forge machine code. In a TEE, that code would run
    // under the node's true measurement. So the choice is not the host's: an environment is measured.
    if launch.platform == Platform::Sim && std::env::var_os(ALLOW_SIM).is_none() {
        return Err(Halt::Misconfigured("this node was started for hardware, and refuses `sim`".into()));
    }
    let absent = |cause| Halt::Misconfigured(format!("the node is not on `{}`: {cause}", launch.platform));
    let tee = cloister_tee::open(launch.platform, devices, &launch.sim_key).map_err(absent)?;
    let listener = listen(launch.listen, door);
    let listener =
        listener.map_err(|cause| Halt::Misconfigured(format!("cannot listen on {}: {cause}", launch.listen)))?;
    let port = listener.address().map_or(0, |address| address.port());

    let vault = Vault::new(host.clone());
    let keeper = Arc::new(Keeper::open(tee, vault.clone(), launch).await?);
    let roster = keeper.cluster().roster().clone();
    let worker = Worker::start(keeper.clone(), vault, launch).await?;
    let gateway = Gateway::start(listener, keeper, worker, launch.public_ip)?;
    host.tell(ToHost::Ready(port, roster)).await;
    Ok(gateway)
}

fn listen(address: SocketAddr, door: Option<Door>) -> io::Result<Listener> {
    let Some(Door::Relayed(channels)) = door else { return Listener::bind(address) };
    channels.clone().relay_egress();
    channels.listen(CALLER_PORT)
}

/// Ends once the node has drained, or with an error once the host has gone.
async fn serve(host: &Host, orders: &mut Receiver<Order>, gateway: &Gateway) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut order = tokio::select! {
        order = next_order(host, orders, gateway) => order,
        _ = terminate.recv() => Order::Drain,
    };
    let mut drained = std::pin::pin!(gateway.drain());
    while matches!(order, Order::Drain) {
        tokio::select! {
            () = &mut drained => return Ok(()),
            next = next_order(host, orders, gateway) => order = next,
        }
    }
    Err(io::Error::other("the host has gone"))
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
