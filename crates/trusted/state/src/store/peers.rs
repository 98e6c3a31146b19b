//! Messages between workers. The network may drop, delay, replay and alter them.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cloister_crypto::{Digest, Purpose, Sealed, WriterId};
use cloister_wire::Format;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::host::Fault;
use cloister_wire::state::Notice;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::following::Depth;
use super::leading::Told;
use super::{Ask, Store};
use crate::StoreError;
use crate::lease::GRANTER_TERMS;

/// How long a leader that is not known to be gone has to answer, before the worker that asked takes its place.
const ANSWER_TIME: Duration = Duration::from_secs(20);
/// How long a checkpoint may take on top of that.
const CHECKPOINT_TIME: Duration = Duration::from_secs(600);
/// A call that finds the replica older than the first has it refreshed. Past the second, it waits for that.
const AGES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// Requests of one worker that may overtake each other.
const WINDOW: usize = 1024;

/// The way to the other workers of an app.
pub trait Peers: Send + Sync {
    /// Hands `request` to [`Store::serve`] on `node`, and gives its answer.
    fn ask(&self, node: WriterId, request: Sealed) -> BoxFuture<'static, Result<Sealed, Silence>>;

    /// Hands `notice` to [`Store::hear`] on the others, or on some of them. They take it as witnessed.
    fn announce(&self, notice: Notice);

    /// The term of this worker's leases.
    fn term(&self) -> Duration;

    /// Whether it may take the place of a leader that does not answer.
    fn may_lead(&self) -> bool {
        true
    }
}

/// Why a request has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// It never left this node.
    Unsent,
    /// It may have been carried out.
    Unanswered,
}

#[derive(Serialize, Deserialize)]
struct Request {
    from: WriterId,
    number: u64,
    ask: Ask,
}

impl Format for Request {
    const NAME: &'static str = "state request";
}

/// `None` comes from a worker that does not lead, and has done nothing.
#[derive(Serialize, Deserialize)]
struct Answer(Option<Result<Told, Problem>>);

impl Format for Answer {
    const NAME: &'static str = "state answer";
}

/// The newest requests that have been served, for each worker. It lasts as long as the node's run.
#[derive(Default)]
pub(super) struct Answered(HashMap<WriterId, BTreeSet<u64>>);

impl Answered {
    fn is_new(&mut self, from: WriterId, number: u64) -> bool {
        let numbers = self.0.entry(from).or_default();
        // One that is older than the whole window may have been served.
        numbers.insert(number) && (numbers.len() <= WINDOW || numbers.pop_first() != Some(number))
    }
}

impl Store {
    pub(super) fn announce(&self, notice: Notice) {
        self.peers.iter().for_each(|peers| peers.announce(notice.clone()));
    }

    /// Notes that a call needs the other workers' blocks, and makes up for notices that did not come.
    pub async fn freshen(&self) -> Result<(), StoreError> {
        let now = *self.used.lock().insert(Instant::now());
        let is_older = |age| self.refreshed.lock().is_none_or(|then| now.saturating_duration_since(then) > age);
        if is_older(AGES[1]) {
            let _turn = self.refresh_turn.lock().await;
            return if is_older(AGES[1]) { self.catch_up().await } else { Ok(()) };
        } else if is_older(AGES[0])
            && let (Ok(turn), store) = (self.refresh_turn.clone().try_lock_owned(), self.clone())
        {
            self.tasks.spawn(async move { (store.catch_up().await, turn).0 });
        }
        Ok(())
    }

    /// Whether notices are of use to this worker.
    pub fn is_listening(&self) -> bool {
        self.is_open() && (self.leads() || self.used.lock().is_some_and(|then| then.elapsed() < AGES[1]))
    }

    /// Takes another worker's block, and fills in from the host any that came before it.
    pub async fn hear(&self, Notice { member, position, block }: Notice) -> Result<(), StoreError> {
        self.open().await?;
        let turn = if member.is_none() { Some(self.strong_turn.lock().await) } else { None };
        let Some((_, head)) = self.applied(member).filter(|(_, head)| position <= head.next) else {
            drop(turn);
            return self.catch_up().await;
        };
        let next = Vec::from_iter((position == head.next).then_some(block));
        self.accept(&self.chain(member), head, next)?.into_iter().for_each(|block| self.apply(member, block));
        self.maintain();
        Ok(())
    }

    /// Answers another worker's request, at most once. What is not authentic gets no answer.
    pub async fn serve(&self, request: Sealed) -> Option<Sealed> {
        let asked = Digest::of(request.as_bytes());
        let opened = self.key.open(Purpose::Message, &self.vault.writer_id().0, request).ok()?;
        let Request { from, number, ask } = Request::decode(&opened).ok()?;
        if !self.answered.lock().is_new(from, number) {
            return None;
        }
        if !self.leads() {
            // It may have appended its first block, and be waiting to land it.
            drop(self.strong_turn.lock().await);
        }
        let told = if self.leads() { Some(self.detach(|store| store.execute(ask)).await) } else { None };
        let answer = Answer(told.map(|told| told.map_err(Problem::from)));
        Some(self.vault.writer.seal(&self.key.sealing(), Purpose::Message, &asked.0, &[&answer.encode()]))
    }

    /// `None` means that it may be asked again, of another leader. After an error, it may have been done all the same.
    pub(super) async fn forward(&self, ask: &Ask) -> Result<Option<Told>, StoreError> {
        let silent = || StoreError::refused(Cause::Unavailable, "the worker that leads the app's state did not answer");
        let (peers, leader) = (self.peers.as_ref().filter(|peers| peers.may_lead()).ok_or_else(silent)?, self.leader());
        *self.used.lock() = Some(Instant::now());
        let answer =
            if let Some(node) = leader { self.exchange(&**peers, node, ask).await } else { Err(Silence::Unsent) };
        let is_in_doubt = match answer {
            Ok(Some(told)) => return told.map(Some).map_err(StoreError::Refused),
            Ok(None) | Err(Silence::Unsent) => false,
            Err(Silence::Unanswered) => !matches!(ask, Ask::Read(_) | Ask::Hold { .. } | Ask::Alive(_)),
        };
        self.detach(move |store| store.succeed(leader)).await?;
        if is_in_doubt { Err(silent()) } else { Ok(None) }
    }

    async fn exchange(
        &self,
        peers: &dyn Peers,
        node: WriterId,
        ask: &Ask,
    ) -> Result<Option<Result<Told, Problem>>, Silence> {
        let time = (ANSWER_TIME + GRANTER_TERMS * peers.term()).saturating_add(match ask {
            Ask::Acquire(claim) => claim.wait,
            Ask::Checkpoint { .. } | Ask::Rewrite => CHECKPOINT_TIME,
            _ => Duration::ZERO,
        });
        let number = self.asked.fetch_add(1, Relaxed);
        let request = Request { from: self.vault.writer_id(), number, ask: ask.clone() }.encode();
        let request = self.vault.writer.seal(&self.key.sealing(), Purpose::Message, &node.0, &[&request]);
        let asked = Digest::of(request.as_bytes());
        let answer = tokio::time::timeout(time, peers.ask(node, request)).await.unwrap_or(Err(Silence::Unanswered))?;
        let opened = self.key.open(Purpose::Message, &asked.0, answer).ok();
        opened.and_then(|bytes| Answer::decode(&bytes).ok()).map(|Answer(told)| told).ok_or(Silence::Unanswered)
    }

    /// Takes the place of `leader`, unless another worker has.
    async fn succeed(self, leader: Option<WriterId>) -> Result<(), StoreError> {
        let _turn = self.lead_turn.lock().await;
        if self.leader() == leader {
            self.follow_strong(Depth::Stored).await?;
        }
        match if self.leader() == leader { self.lead().await } else { Ok(()) } {
            Err(StoreError::Fault(Fault::Conflict)) => Ok(()),
            led => led,
        }
    }
}
