//! Messages between workers. The network may drop, delay, replay and alter them.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cloister_crypto::{Digest, Purpose, Sealed, WriterId};
use cloister_wire::Format;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::state::Stint;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::leading::Told;
use super::{Ask, Store};
use crate::StoreError;

/// How long a leader has to answer, before the worker that asked takes its place.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// Requests of one worker that may overtake each other.
const WINDOW: usize = 1024;

/// The way to the other workers of an app.
pub trait Peers: Send + Sync {
    /// Hands `request` to [`Store::serve`] on `node`, and gives its answer, if one comes.
    fn ask(&self, node: WriterId, request: Sealed) -> BoxFuture<'static, Option<Sealed>>;

    /// Hands `notice` to [`Store::hear`] on the others, or on some of them.
    fn announce(&self, notice: Notice);
}

/// A block that has become durable. It saves its hearers from asking the host, and proves itself.
#[derive(Clone)]
pub struct Notice {
    pub(super) member: Option<Stint>,
    pub(super) position: u64,
    pub(super) block: Sealed,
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

#[derive(Serialize, Deserialize)]
struct Answer(Result<Told, Problem>);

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

    /// Takes another worker's block, and fills in from the host any that came before it.
    pub async fn hear(&self, Notice { member, position, block }: Notice) -> Result<(), StoreError> {
        self.open().await?;
        let turn = if member.is_none() { Some(self.strong_turn.lock().await) } else { None };
        let head = self.with(|it| member.map_or(Some(it.strong), |writer| it.member(writer).map(|it| it.cut)));
        let Some(head) = head.filter(|head| position <= head.next) else {
            drop(turn);
            return self.refresh().await;
        };
        let log = member.map_or_else(|| self.strong.clone(), |writer| self.member_log(writer));
        for (batch, after, bytes) in
            self.accept(&log, head, Vec::from_iter((position == head.next).then_some(block)))?
        {
            match member {
                Some(writer) => self.merge(writer, (batch, after, bytes)),
                None => self.with(|replica| replica.follow(batch, after, bytes)),
            }
        }
        self.maintain();
        Ok(())
    }

    /// Answers another worker's request, at most once. What is not authentic gets no answer.
    pub async fn serve(&self, request: Sealed) -> Option<Sealed> {
        let asked = Digest::of(request.as_bytes());
        let opened = self.key.open(Purpose::Message, &self.vault.writer_id().0, request).ok()?;
        let Request { from, number, ask } = Request::decode(&opened).ok()?;
        if !self.answered.lock().is_new(from, number) || !self.leads() {
            return None;
        }
        let answer = Answer(self.detach(|store| store.execute(ask)).await.map_err(Problem::from));
        Some(self.vault.writer.seal(&self.key, Purpose::Message, &asked.0, &[&answer.encode()]))
    }

    /// After an error, the leader may have done it all the same.
    pub(crate) async fn forward(&self, ask: Ask) -> Result<Told, StoreError> {
        let silent = || StoreError::refused(Cause::Unavailable, "the worker that leads the app's state did not answer");
        let leader = || self.with(|replica| replica.leader.map(|(node, _)| node));
        let (peers, node) = self.peers.as_ref().zip(leader()).ok_or_else(silent)?;
        let time = ANSWER_TIME.saturating_add(if let Ask::Acquire { wait, .. } = ask { wait } else { Duration::ZERO });
        let number = self.asked.fetch_add(1, Relaxed);
        let request = Request { from: self.vault.writer_id(), number, ask }.encode();
        let request = self.vault.writer.seal(&self.key, Purpose::Message, &node.0, &[&request]);
        let asked = Digest::of(request.as_bytes());

        let answer = tokio::time::timeout(time, peers.ask(node, request)).await.ok().flatten();
        let opened = answer.and_then(|answer| self.key.open(Purpose::Message, &asked.0, answer).ok());
        if let Some(Answer(told)) = opened.and_then(|bytes| Answer::decode(&bytes).ok()) {
            return told.map_err(StoreError::Refused);
        }
        self.follow_strong().await?;
        if leader() == Some(node) {
            self.lead().await?;
        }
        Err(silent())
    }
}
