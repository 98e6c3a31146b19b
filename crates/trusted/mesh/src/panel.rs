//! The witnesses as a keeper or a worker uses them. The votes of all stores share each request.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cloister_crypto::{Digest, PublicKey};
use cloister_state::{Count, Witnesses};
use cloister_wire::Origin;
use cloister_wire::peer::ToWitness;
use cloister_wire::roster::Genesis;
use cloister_wire::witness::{Era, Head, Retirement, Vote};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Line, Link, Mesh, Sighting};

const ANSWER_TIME: Duration = Duration::from_secs(3);
/// A vote is put again for so long, which outlasts a hand-over.
const VOTE_TIME: Duration = Duration::from_secs(8);
const AFTER_FAILURE: Duration = Duration::from_millis(100);
/// Votes that wait for one witness.
const WAITING: usize = 16_384;

enum Job {
    Vote(Vote, mpsc::UnboundedSender<Head>),
    Retire(Retirement),
}

/// One set, and a queue for each of its members.
struct Seats {
    line: Line,
    queues: Vec<mpsc::Sender<Job>>,
}

/// The witnesses of one era.
pub struct Panel {
    this: Weak<Self>,
    mesh: Arc<Mesh>,
    genesis: Genesis,
    seats: Mutex<Arc<Seats>>,
    addresses: Mutex<HashMap<PublicKey, Origin>>,
    searching: Arc<tokio::sync::Mutex<()>>,
    /// Is cancelled once a later era has begun. What this node has read may not be part of that.
    pub superseded: CancellationToken,
}

impl Panel {
    /// Starts from that set, and follows its hand-overs.
    pub async fn new(mesh: Arc<Mesh>, genesis: Genesis, line: Line) -> Arc<Self> {
        let seats = Arc::new(Seats { line: line.clone(), queues: Vec::new() }).into();
        let (addresses, searching, superseded) = Default::default();
        let panel =
            Arc::new_cyclic(|this| Self { this: this.clone(), mesh, genesis, seats, addresses, searching, superseded });
        panel.seat(&line);
        panel.survey().await;
        panel
    }

    /// The newest set that it knows.
    pub fn line(&self) -> Line {
        self.seats.lock().line.clone()
    }

    /// Looks for the witnesses, and learns of hand-overs.
    pub async fn survey(self: &Arc<Self>) -> Vec<Sighting> {
        let sightings = self.mesh.survey(Some(&self.genesis)).await;
        self.seat(self.line().latest(&sightings));
        let (line, mut addresses) = (self.line(), self.addresses.lock());
        addresses.retain(|key, _| line.set.keys.contains(key));
        addresses.extend(sightings.iter().map(|it| (it.key(), it.address.clone())));
        sightings
    }

    fn seat(self: &Arc<Self>, line: &Line) {
        let mut seats = self.seats.lock();
        if line.set.era != seats.line.set.era {
            self.superseded.cancel();
        } else if seats.queues.is_empty() || line.set.follows(&seats.line.set) {
            let start = |key: &PublicKey| {
                let (queue, jobs) = mpsc::channel(WAITING);
                tokio::spawn(self.clone().carry(*key, line.id, jobs));
                queue
            };
            *seats = Arc::new(Seats { line: line.clone(), queues: line.set.keys.iter().map(start).collect() });
        }
    }

    /// Has a survey made in the background, unless one was a moment ago.
    fn search(self: &Arc<Self>) {
        let (Ok(turn), panel) = (self.searching.clone().try_lock_owned(), self.clone()) else { return };
        tokio::spawn(async move {
            panel.survey().await;
            sleep(3 * AFTER_FAILURE).await;
            drop(turn);
        });
    }

    async fn link(&self, key: PublicKey) -> Option<Link> {
        let address = self.addresses.lock().get(&key)?.clone();
        self.mesh.link(&address).await.ok().filter(|link| link.card().key == key)
    }

    /// Takes to one witness whatever has gathered while its last answer was on the way.
    async fn carry(self: Arc<Self>, key: PublicKey, set: Digest, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, WAITING).await > 0 {
            let (mut votes, mut askers, mut retirements) = (Vec::new(), Vec::new(), Vec::new());
            for job in jobs.drain(..) {
                match job {
                    Job::Vote(vote, asker) => _ = (votes.push(vote), askers.push(asker)),
                    Job::Retire(retirement) => retirements.push(retirement),
                }
            }
            let advance = ToWitness::Advance { set, votes, retirements };
            let heads = async { self.link(key).await?.ask::<Vec<Option<Head>>>(&advance, ANSWER_TIME).await.ok() };
            let heads = heads.await.unwrap_or_default();
            let answered = askers.into_iter().zip(heads).filter_map(|(asker, head)| Some(asker.send(head?))).count();
            if answered == 0 && matches!(advance, ToWitness::Advance { votes, .. } if !votes.is_empty()) {
                self.search();
                sleep(AFTER_FAILURE).await;
            }
        }
    }

    /// All answers of one round are from one set.
    async fn round(&self, vote: Vote) -> Option<Count> {
        let (seats, (asker, mut heads), mut answers) =
            (self.seats.lock().clone(), mpsc::unbounded_channel(), Vec::new());
        seats.queues.iter().for_each(|queue| drop(queue.try_send(Job::Vote(vote, asker.clone()))));
        drop(asker);
        loop {
            answers.push(heads.recv().await?);
            if let Some(count) = Count::of(vote.head, &answers, seats.queues.len()) {
                return Some(count);
            }
        }
    }

    /// Asks for the keeper's lease, or with no term gives it back. Tells whether a majority agreed within `time`.
    pub async fn lease(&self, term: Option<Duration>, time: Duration) -> bool {
        let Line { set, id, .. } = self.line();
        let lease = &ToWitness::Lease { set: id, term_ms: term.map(|term| term.as_millis() as u64) };
        let ask = |key| async move { self.link(key).await?.ask::<bool>(lease, time).await.ok().filter(|it| *it) };
        let grants = set.keys.iter().copied().map(ask).collect::<FuturesUnordered<_>>().filter_map(std::future::ready);
        timeout(time, grants.take(set.majority()).count()).await == Ok(set.majority())
    }
}

impl Witnesses for Panel {
    fn era(&self) -> Era {
        self.seats.lock().line.set.era
    }

    fn vote(&self, vote: Vote) -> BoxFuture<'static, Option<Count>> {
        let panel = self.this.upgrade();
        let persist = async move {
            loop {
                match panel.as_ref()?.round(vote).await {
                    None => sleep(AFTER_FAILURE).await,
                    count => return count,
                }
            }
        };
        Box::pin(async { timeout(VOTE_TIME, persist).await.ok()? })
    }

    fn retire(&self, retirement: Retirement) {
        self.seats.lock().queues.iter().for_each(|queue| drop(queue.try_send(Job::Retire(retirement.clone()))));
    }
}
