//! The hostile host: it runs the real node, records all that passes the host interface, and lies.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::Sealed;
use cloister_host::{DataFolder, Embedded, Monitor, Node, Settings, Store};
use cloister_wire::Format;
use cloister_wire::host::{Delivery, Fault, Halt, Reply, Request, ToHost};
use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::network::Wiretap;
use crate::{RUNTIME, eventually, files_in, program};

/// One way to lie about what is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attack {
    /// Changes one bit.
    Flip,
    /// Cuts the end off a blob or a block.
    Truncate,
    /// Leaves out a blob, or a block of a log.
    Drop,
    /// Exchanges two blocks of a log.
    Reorder,
    /// Gives something else that the node once sealed.
    Replay,
    /// Answers with a reply of another kind.
    Confuse,
}

impl Attack {
    /// All of them.
    pub const ALL: [Self; 6] = [Self::Flip, Self::Truncate, Self::Drop, Self::Reorder, Self::Replay, Self::Confuse];

    /// The lie to tell in place of `reply`, if this attack has one.
    pub(crate) fn falsify(self, reply: &Reply, history: &[Sealed], rng: &mut Rng) -> Option<Reply> {
        let mut items = match reply {
            Reply::Blob(Some(blob)) => vec![blob.clone()],
            Reply::Blocks { blocks, .. } if !blocks.is_empty() => blocks.clone(),
            _ => return None,
        };
        let chosen = rng.usize(..items.len());
        let mut bytes = items[chosen].as_bytes().to_vec();
        let place = rng.usize(..bytes.len());
        match self {
            Self::Flip => {
                bytes[place] ^= 1 << rng.u8(..8);
                items[chosen] = Sealed::from_store(bytes);
            }
            Self::Truncate => items[chosen] = Sealed::from_store(bytes[..place].to_vec()),
            Self::Drop => drop(items.remove(chosen)),
            Self::Reorder if items.len() < 2 => return None,
            Self::Reorder => {
                let other = (chosen + rng.usize(1..items.len())) % items.len();
                items.swap(chosen, other);
            }
            Self::Replay => {
                let others: Vec<_> = history.iter().filter(|other| **other != items[chosen]).collect();
                items[chosen] = rng.choice(others)?.clone();
            }
            Self::Confuse => return Some(Reply::Done),
        }
        Some(match reply {
            Reply::Blocks { end, .. } => Reply::Blocks { blocks: items, end: *end },
            _ => Reply::Blob(items.pop()),
        })
    }
}

/// Decides what the node is told, given its request and the true answer.
type Liar = Box<dyn FnMut(&Request, Result<Reply, Fault>) -> Result<Reply, Fault> + Send>;

#[derive(Default)]
struct Script {
    requests: Vec<Request>,
    liar: Option<Liar>,
    refusal: Option<fn(&Request) -> Option<Fault>>,
    /// If the host keeps its queues to itself: what it has chosen to deliver.
    post: Option<VecDeque<Delivery>>,
}

struct Wrapper(Embedded, Arc<Mutex<Script>>);

impl Store for Wrapper {
    async fn handle(&self, request: Request) -> Result<Reply, Fault> {
        let refusal = self.1.lock().refusal.and_then(|refusal| refusal(&request));
        let keeps_queues = self.1.lock().post.is_some();
        let honest = match (refusal, &request) {
            (Some(fault), _) => Err(fault),
            (_, Request::Claim) if keeps_queues => {
                tokio::time::sleep(Duration::from_millis(10)).await;
                return Ok(Reply::Delivery(self.1.lock().post.as_mut().and_then(VecDeque::pop_front)));
            }
            (_, Request::Push { .. } | Request::Acknowledge { .. } | Request::Defer { .. }) if keeps_queues => {
                Ok(Reply::Done)
            }
            _ => self.0.handle(request.clone()).await,
        };
        let mut script = self.1.lock();
        let told = if let Some(liar) = &mut script.liar { liar(&request, honest) } else { honest };
        script.requests.push(request);
        told
    }
}

/// A host with a disk of its own, behind an address that stays the same across restarts.
pub struct Hostile {
    running: Option<Running>,
    script: Arc<Mutex<Script>>,
    data: TempDir,
    /// The network between callers and the node.
    pub network: Wiretap,
}

struct Running {
    address: SocketAddr,
    store: Embedded,
    monitor: Monitor,
    stop: oneshot::Sender<()>,
    ended: JoinHandle<Result<(), Halt>>,
}

impl Hostile {
    /// A new cluster, running.
    pub fn found() -> Self {
        let mut host = Self::on(TempDir::new().unwrap(), Vec::new());
        host.start().unwrap();
        host
    }

    fn on(data: TempDir, requests: Vec<Request>) -> Self {
        Self {
            running: None,
            script: Arc::new(Script { requests, ..Script::default() }.into()),
            data,
            network: Wiretap::new(),
        }
    }

    /// Starts the node.
    pub fn start(&mut self) -> Result<(), Halt> {
        let folder = DataFolder::open(self.data.path())?;
        let store = Embedded::open(&folder)?;
        self.start_on(folder, store)
    }

    fn start_on(&mut self, folder: DataFolder, store: Embedded) -> Result<(), Halt> {
        // With so small a cache, a mebibyte of writes makes a checkpoint.
        let settings = Settings { cache: 1 << 20, ..Settings::sim(program("cloister-node").into()) };
        let node = RUNTIME.block_on(Node::start(folder, Wrapper(store.clone(), self.script.clone()), &settings))?;
        let ((stop, stopped), address, monitor) = (oneshot::channel(), node.address(), node.monitor());
        let ended = RUNTIME.spawn(node.run_until(async { _ = stopped.await }));
        self.network.lead_to(address);
        self.running = Some(Running { address, store, monitor, stop, ended });
        Ok(())
    }

    /// Drains the node, if it runs.
    pub fn stop(&mut self) {
        if let Some(Running { stop, ended, .. }) = self.running.take() {
            drop(stop);
            RUNTIME.block_on(ended).unwrap().unwrap();
        }
    }

    /// Stops the node, and gives a host with a copy of its disk: a fork, or a day to roll back to.
    pub fn fork(&mut self) -> Self {
        self.stop();
        let copy = TempDir::new().unwrap();
        for file in files_in(self.data.path()) {
            let to = copy.path().join(file.strip_prefix(self.data.path()).unwrap());
            std::fs::create_dir_all(to.parent().unwrap()).and_then(|()| std::fs::copy(file, to)).unwrap();
        }
        self.like_this(copy)
    }

    /// Starts a second node on the store that this one is using.
    pub fn twin(&self) -> Self {
        let data = TempDir::new().unwrap();
        for file in ["roster", "sim-sealing.key"] {
            std::fs::copy(self.data.path().join(file), data.path().join(file)).unwrap();
        }
        let (folder, mut twin) = (DataFolder::open(data.path()).unwrap(), self.like_this(data));
        twin.start_on(folder, self.running.as_ref().unwrap().store.clone()).unwrap();
        twin
    }

    fn like_this(&self, data: TempDir) -> Self {
        let other = Self::on(data, self.requests());
        other.script.lock().post = self.script.lock().post.as_ref().map(|_| VecDeque::new());
        other
    }

    /// A new cluster, whose host delivers only what [`Hostile::post`] is given.
    pub fn keeping_queues() -> Self {
        let mut host = Self::on(TempDir::new().unwrap(), Vec::new());
        host.script.lock().post = Some(VecDeque::new());
        host.start().unwrap();
        host
    }

    /// The envelope that the node has pushed last.
    pub fn last_envelope(&self) -> Delivery {
        let pushed =
            |request| if let Request::Push { queue, envelope } = request { Some((queue, envelope)) } else { None };
        let (queue, first) = self.requests().into_iter().filter_map(pushed).next_back().unwrap();
        Delivery { queue, ticket: 0, is_submission: false, parts: 1, first }
    }

    /// Hands the node a message. What this gives waits until the node has dealt with it, and tells whether for good.
    pub fn post(&self, message: &Delivery) -> impl FnOnce() -> bool {
        let wanted = fastrand::u64(..);
        self.script.lock().post.as_mut().unwrap().push_back(Delivery { ticket: wanted, ..message.clone() });
        let verdict = move || {
            self.script.lock().requests.iter().rev().find_map(|request| match *request {
                Request::Acknowledge { ticket } if ticket == wanted => Some(true),
                Request::Defer { ticket, .. } if ticket == wanted => Some(false),
                _ => None,
            })
        };
        move || {
            eventually("the node dealt with a message", || verdict().is_some());
            verdict().unwrap()
        }
    }

    /// Where the node itself listens.
    pub fn address(&self) -> SocketAddr {
        self.running.as_ref().unwrap().address
    }

    /// The node's counters.
    pub fn counters(&self) -> cloister_wire::host::Counters {
        RUNTIME.block_on(self.running.as_ref().unwrap().monitor.probe()).unwrap()
    }

    /// Every request that the node has made.
    pub fn requests(&self) -> Vec<Request> {
        self.script.lock().requests.clone()
    }

    /// Those requests, as the bytes that were sent.
    pub fn transcript(&self) -> Vec<u8> {
        self.requests().into_iter().flat_map(|request| ToHost::Request(0, request).encode()).collect()
    }

    /// From now on, has `liar` decide each answer.
    pub fn lie(&self, liar: impl FnMut(&Request, Result<Reply, Fault>) -> Result<Reply, Fault> + Send + 'static) {
        self.script.lock().liar = Some(Box::new(liar));
    }

    /// From now on, does not carry out the requests for which `refusal` gives a fault.
    pub fn refuse(&self, refusal: fn(&Request) -> Option<Fault>) {
        self.script.lock().refusal = Some(refusal);
    }

    /// From now on, tells the truth.
    pub fn repent(&self) {
        self.script.lock().liar = None;
    }

    /// Kills the node once its `nth` write from now has landed. What this gives calls that off, and tells if it is too late.
    pub fn crash_at(&self, nth: usize) -> impl FnOnce() -> bool + use<> {
        let (left, node) = (Arc::new(Mutex::new(nth)), self.running.as_ref().unwrap().ended.abort_handle());
        let (counter, script) = (left.clone(), self.script.clone());
        self.lie(move |request, honest| {
            let is_write = matches!(request, Request::Append { .. } | Request::Delete { .. } | Request::Trim { .. })
                || matches!(request, Request::Put { part: 0, .. });
            let left = &mut *counter.lock();
            *left = left.saturating_sub(is_write.into());
            if *left > 0 { honest } else { (node.abort(), Err(Fault::Unavailable)).1 }
        });
        move || script.lock().liar.take_if(|_| *left.lock() > 0).is_none()
    }

    /// Starts the node again after that.
    pub fn reboot(&mut self) {
        let _ = RUNTIME.block_on(self.running.take().unwrap().ended);
        self.repent();
        self.start().unwrap();
    }

    /// Tells one lie, at the `nth` chance that `attack` has. The counter shows the chances so far.
    pub fn strike(&self, attack: Attack, nth: usize, seed: u64) -> Arc<Mutex<usize>> {
        let requests = self.requests();
        let (mut rng, chances) = (Rng::with_seed(seed), Arc::new(Mutex::new(0)));
        let counter = chances.clone();
        self.lie(move |asked, honest| {
            let sealed = |request: &Request| match request {
                // Code that was withheld is compiled and sealed again, and to give the first seal is no lie.
                Request::Put { object, part, .. } if *asked == (Request::Get { object: *object, part: *part }) => None,
                Request::Put { blob, .. } | Request::Append { block: blob, .. } => Some(blob.clone()),
                _ => None,
            };
            let (honest, history) = (honest?, Vec::from_iter(requests.iter().filter_map(sealed)));
            let Some(lie) = attack.falsify(&honest, &history, &mut rng) else { return Ok(honest) };
            *chances.lock() += 1;
            Ok(if *chances.lock() - 1 == nth { lie } else { honest })
        });
        counter
    }
}
