//! Launches a node, and serves the host interface to it.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::PublicKey;
use cloister_link::frame::{self, Reader};
use cloister_wire::host::{Counters, Halt, Launch, Owners, ToHost, ToNode};
use cloister_wire::limits;
use cloister_wire::roster::{Platform, Roster};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::folder::DataFolder;
use crate::store::Store;

const PROBE_TIME: Duration = Duration::from_secs(2);

/// What the operator chooses.
#[derive(Clone)]
pub struct Settings {
    /// The `cloister-node` program.
    pub program: PathBuf,
    /// The platform.
    pub platform: Platform,
    /// Where the node accepts connections.
    pub listen: SocketAddr,
    /// The address by which callers know it, if that is another.
    pub public_ip: Option<IpAddr>,
    /// The only owner of a new cluster.
    pub owner: Option<PublicKey>,
    /// The owners who may deploy. With none, anyone may on loopback, and nobody elsewhere.
    pub admit: Vec<PublicKey>,
    /// Bytes of memory for all calls together; by default three quarters of the machine's.
    pub memory: Option<u64>,
    /// Time for one compilation.
    pub compile_time: Duration,
    /// Bytes of memory for one compilation.
    pub compile_memory: u64,
}

impl Settings {
    /// A `sim` node on a free port of loopback, with the default limits.
    pub fn sim(program: PathBuf) -> Self {
        Self {
            program,
            platform: Platform::Sim,
            listen: ([127, 0, 0, 1], 0).into(),
            public_ip: None,
            owner: None,
            admit: Vec::new(),
            memory: None,
            compile_time: limits::COMPILE_TIME,
            compile_memory: limits::COMPILE_MEMORY,
        }
    }

    /// What to tell the node, given the roster that its folder holds.
    pub fn launch(&self, stored: Option<Roster>) -> Result<Launch, Halt> {
        if self.platform != Platform::Sim {
            return Err(Halt::Misconfigured(format!("this release has no node for `{}`", self.platform)));
        }
        if stored.as_ref().is_some_and(|roster| self.owner.is_some() && roster.owner != self.owner) {
            return Err(Halt::Misconfigured(
                "this folder holds a cluster that was not made for that owner; `--owner` needs a new folder".into(),
            ));
        }
        let open = self.admit.is_empty() && self.listen.ip().is_loopback();
        let machine = rustix::system::sysinfo();
        Ok(Launch {
            new: stored.is_none(),
            roster: stored.unwrap_or_else(|| Roster::sim(self.owner)),
            listen: self.listen,
            public_ip: self.public_ip,
            owners: if open { Owners::Any } else { Owners::Only(self.admit.clone()) },
            memory: self.memory.unwrap_or(machine.totalram * u64::from(machine.mem_unit) / 4 * 3),
            compile_ms: self.compile_time.as_millis().try_into().unwrap_or(u64::MAX),
            compile_memory: self.compile_memory,
        })
    }
}

/// A running node. Dropping this kills it.
pub struct Node {
    address: SocketAddr,
    monitor: Monitor,
    process: Process,
    _folder: DataFolder,
}

struct Process {
    child: Child,
    /// Ends when the node closes the host interface, with the reason that it gave.
    serving: JoinHandle<Option<Halt>>,
}

/// Asks a node how it is.
#[derive(Clone)]
pub struct Monitor {
    outbox: mpsc::Sender<ToNode>,
    counters: watch::Receiver<Counters>,
}

impl Node {
    /// Starts a node on `store`, and returns once it serves.
    pub async fn start(folder: DataFolder, store: impl Store, settings: &Settings) -> Result<Self, Halt> {
        let launch = settings.launch(folder.roster()?)?;
        let (child, stream) = spawn(settings, &folder)
            .map_err(|cause| Halt::Misconfigured(format!("cannot start {}: {cause}", settings.program.display())))?;
        let (outbox, queue) = mpsc::channel(limits::HOST_REQUESTS);
        let _ = outbox.try_send(ToNode::Launch(launch.clone()));
        let (ready, address) = oneshot::channel();
        let (report, counters) = watch::channel(Counters::default());
        let serving = tokio::spawn(serve(stream, store, (outbox.clone(), queue), ready, report));
        let mut process = Process { child, serving };
        let Ok(address) = address.await else {
            process.wait().await?;
            return Err(Halt::Failed("the node stopped before it was ready".into()));
        };
        if launch.new {
            folder.save_roster(&launch.roster)?;
        }
        Ok(Self { address, monitor: Monitor { outbox, counters }, process, _folder: folder })
    }

    /// Where it serves.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its process id, until it has ended.
    pub fn pid(&self) -> Option<u32> {
        self.process.child.id()
    }

    /// A way to ask it how it is.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Serves until the node ends by itself, or until `stop` comes and the node has drained.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Halt> {
        let overdue = async {
            stop.await;
            let drain = async {
                let _ = self.monitor.outbox.send(ToNode::Drain).await;
                std::future::pending::<()>().await;
            };
            let _ = tokio::time::timeout(limits::DRAIN_TIME + limits::HOST_TIME, drain).await;
        };
        tokio::select! {
            ended = self.process.wait() => ended,
            () = overdue => Err(Halt::Failed("the node did not stop in time, and was killed".into())),
        }
    }
}

impl Process {
    async fn wait(&mut self) -> Result<(), Halt> {
        if let Ok(Some(halt)) = (&mut self.serving).await {
            let _ = self.child.kill().await;
            return Err(halt);
        }
        match self.child.wait().await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(Halt::Failed(format!("the node ended ({status})"))),
            Err(cause) => Err(Halt::Failed(format!("lost track of the node: {cause}"))),
        }
    }
}

impl Monitor {
    /// The node's counters, if it answers in time.
    pub async fn probe(&self) -> Option<Counters> {
        let mut counters = self.counters.clone();
        counters.mark_unchanged();
        let exchange = async {
            self.outbox.send(ToNode::Probe).await.ok()?;
            counters.changed().await.ok()?;
            Some(counters.borrow().clone())
        };
        tokio::time::timeout(PROBE_TIME, exchange).await.ok().flatten()
    }
}

/// The host interface is the node's standard input, so the node ends whenever the host does.
fn spawn(settings: &Settings, folder: &DataFolder) -> std::io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new(&settings.program)
        .args(["serve", "sim"])
        .arg(folder.path().join("sim-sealing.key"))
        .stdin(OwnedFd::from(theirs.into_std()?))
        .stdout(Stdio::null())
        // Ctrl-C at a terminal is for the host, which then drains the node.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    Ok((child, ours))
}

async fn serve(
    stream: UnixStream,
    store: impl Store,
    (outbox, queue): (mpsc::Sender<ToNode>, mpsc::Receiver<ToNode>),
    ready: oneshot::Sender<SocketAddr>,
    report: watch::Sender<Counters>,
) -> Option<Halt> {
    let (read, write) = stream.into_split();
    let (mut reader, mut ready, mut halt) = (Reader::new(read), Some(ready), None);
    let writer = tokio::spawn(frame::write_all(write, queue));
    let (store, slots, mut requests) =
        (Arc::new(store), Arc::new(Semaphore::new(limits::HOST_REQUESTS)), JoinSet::new());
    while let Ok(Some(message)) = reader.next().await {
        match message {
            ToHost::Request(number, request) => {
                let (store, outbox, slot) = (store.clone(), outbox.clone(), slots.clone().acquire_owned().await);
                while requests.try_join_next().is_some() {}
                requests.spawn(async move {
                    let _ = outbox.send(ToNode::Reply(number, store.handle(request).await)).await;
                    drop(slot);
                });
            }
            ToHost::Ready(address) => drop(ready.take().map(|ready| ready.send(address))),
            ToHost::Counters(counters) => drop(report.send_replace(counters)),
            ToHost::Halt(reason) => {
                halt = Some(reason);
                break;
            }
        }
    }
    // The store is closed before the folder's lock is let go.
    writer.abort();
    requests.join_all().await;
    halt
}
