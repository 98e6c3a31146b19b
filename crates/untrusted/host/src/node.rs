//! Serves the host interface to a node, for as long as it runs.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_link::frame::{self, Reader};
use cloister_link::net::Stream;
use cloister_wire::attestation::{Evidence, part};
use cloister_wire::host::{Counters, Fault, Halt, Reply, Request, ToHost, ToNode};
use cloister_wire::limits;
use cloister_wire::roster::Roster;
use tokio::io::ReadHalf;
use tokio::process::Child;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::collateral::Collateral;
use crate::folder::DataFolder;
use crate::launch::{self, Started};
use crate::settings::Settings;
use crate::store::Store;

const PROBE_TIME: Duration = Duration::from_secs(2);

/// A running node. Dropping this kills it, if it is ours.
pub struct Node {
    address: SocketAddr,
    monitor: Monitor,
    child: Option<Child>,
    /// Ends when the node has said its last, or has gone.
    serving: JoinHandle<Result<(), Halt>>,
    _relays: JoinSet<()>,
    _folder: DataFolder,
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
        let mut launch = settings.launch(&folder)?;
        let started = launch::start(settings, &mut launch).await;
        let Started { reader, writer, child, mut address, relays } =
            started.map_err(|cause| Halt::Misconfigured(format!("cannot start the node: {cause}")))?;

        let (is_new, (outbox, queue)) = (launch.roster.is_none(), mpsc::channel(limits::HOST_REQUESTS));
        let _ = outbox.try_send(ToNode::Launch(launch.into()));
        let ((ready, is_ready), (report, counters)) = (oneshot::channel(), watch::channel(Counters::default()));
        let collateral = Collateral::new(folder.path().join("collateral"), settings.mirror.as_deref());
        let services =
            Services { store, collateral, release: settings.release.clone(), outbox: outbox.clone(), report };
        let serving = tokio::spawn(async move {
            let writing = tokio::spawn(frame::write_all(writer, queue));
            let (ended, requests) = Arc::new(services).serve(reader, ready).await;
            // The store is closed before the folder's lock is let go.
            writing.abort();
            requests.join_all().await;
            ended
        });
        let Ok((port, roster)) = is_ready.await else {
            let ended = serving.await.ok().and_then(Result::err);
            return Err(ended.unwrap_or_else(|| Halt::Failed("the node stopped before it was ready".into())));
        };
        roster.iter().filter(|_| is_new).try_for_each(|roster| folder.save_roster(roster))?;
        address.set_port(if address.port() == 0 { port } else { address.port() });
        Ok(Self { address, monitor: Monitor { outbox, counters }, child, serving, _relays: relays, _folder: folder })
    }

    /// Where it serves.
    pub fn address(&self) -> SocketAddr {
        self.address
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
        let ended = tokio::select! {
            ended = &mut self.serving => ended.unwrap_or_else(|cause| Err(Halt::Failed(cause.to_string()))),
            () = overdue => Err(Halt::Failed("the node did not stop in time".into())),
        };
        if let Some(child) = &mut self.child {
            let _ = child.kill().await;
        }
        ended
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

/// All that a node may ask of its host.
struct Services<S> {
    store: S,
    collateral: Collateral,
    release: Option<Bytes>,
    outbox: mpsc::Sender<ToNode>,
    report: watch::Sender<Counters>,
}

impl<S: Store> Services<S> {
    /// Gives how the node ended, and the requests that are still at work.
    async fn serve(
        self: Arc<Self>,
        mut reader: Reader<ReadHalf<Stream>>,
        ready: oneshot::Sender<(u16, Option<Roster>)>,
    ) -> (Result<(), Halt>, JoinSet<()>) {
        let (mut ready, slots, mut requests) =
            (Some(ready), Arc::new(Semaphore::new(limits::HOST_REQUESTS)), JoinSet::new());
        // These only wait, and end with the node.
        let mut claims = JoinSet::new();
        let ended = loop {
            while requests.try_join_next().or_else(|| claims.try_join_next()).is_some() {}
            let services = self.clone();
            match reader.next().await {
                Ok(Some(ToHost::Request(number, request))) => {
                    let slot = slots.clone().acquire_owned().await;
                    if request == Request::Claim { &mut claims } else { &mut requests }.spawn(async move {
                        let _ = services.outbox.send(ToNode::Reply(number, services.store.handle(request).await)).await;
                        drop(slot);
                    });
                }
                // It takes no slot, so that a slow vendor holds up no write.
                Ok(Some(ToHost::Endorse(number, evidence))) => drop(requests.spawn_blocking(move || {
                    let _ = services.outbox.blocking_send(ToNode::Reply(number, services.endorse(&evidence)));
                })),
                Ok(Some(ToHost::Ready(port, roster))) => drop(ready.take().map(|ready| ready.send((port, roster)))),
                Ok(Some(ToHost::Counters(counters))) => drop(self.report.send_replace(counters)),
                Ok(Some(ToHost::Drained)) => break Ok(()),
                Ok(Some(ToHost::Halt(halt))) => break Err(halt),
                Ok(Some(ToHost::Hello) | None) | Err(_) => break Err(Halt::Failed("the node has gone".into())),
            }
        };
        claims.shutdown().await;
        (ended, requests)
    }

    fn endorse(&self, evidence: &Evidence) -> Result<Reply, Fault> {
        let mut parts = self.collateral.fetch(evidence).map_err(|cause| {
            eprintln!("warning: cannot get collateral: {cause}");
            Fault::Unavailable
        })?;
        parts.extend(self.release.clone().map(|release| (part::RELEASE.into(), release)));
        Ok(Reply::Endorsements(parts))
    }
}
