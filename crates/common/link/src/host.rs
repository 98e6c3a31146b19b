//! A node's end of the host interface.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cloister_wire::attestation::Evidence;
use cloister_wire::host::{Fault, Launch, Reply, Request, ToHost, ToNode};
use cloister_wire::limits;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

use crate::frame::{self, Reader};

type Waiting = Mutex<HashMap<u64, oneshot::Sender<Result<Reply, Fault>>>>;

/// What the host asks of a running node.
#[derive(Debug)]
pub enum Order {
    /// Report the counters.
    Probe,
    /// Finish the calls and stop.
    Drain,
    /// The host has gone, or broke the protocol.
    Lost,
}

/// The node's one door to storage. Requests are pipelined, and every answer is unauthenticated.
#[derive(Clone)]
pub struct Host {
    outbox: mpsc::Sender<ToHost>,
    waiting: Arc<Waiting>,
    next: Arc<AtomicU64>,
}

impl Host {
    /// Greets the host, waits for its first message, then serves the stream in the background.
    pub async fn connect(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> io::Result<(Self, Launch, mpsc::Receiver<Order>)> {
        let (read, write) = tokio::io::split(stream);
        let mut reader = Reader::new(read);
        let (outbox, queue) = mpsc::channel(limits::HOST_REQUESTS);
        tokio::spawn(frame::write_all(write, queue));
        let _ = outbox.try_send(ToHost::Hello);
        let Some(ToNode::Launch(launch)) = reader.next().await? else {
            return Err(io::Error::other("the host did not say how to launch"));
        };
        let host = Self { outbox, waiting: Arc::default(), next: Arc::default() };
        let (orders, received) = mpsc::channel(16);
        tokio::spawn(dispatch(reader, host.waiting.clone(), orders));
        Ok((host, *launch, received))
    }

    /// Sends a request, and waits a bounded time. After a fault, a write may still have happened.
    pub async fn ask(&self, request: Request) -> Result<Reply, Fault> {
        self.exchange(|number| ToHost::Request(number, request)).await
    }

    /// Asks for the collateral of some evidence.
    pub async fn endorse(&self, evidence: Evidence) -> Result<Reply, Fault> {
        self.exchange(|number| ToHost::Endorse(number, evidence)).await
    }

    async fn exchange(&self, message: impl FnOnce(u64) -> ToHost) -> Result<Reply, Fault> {
        let (sender, reply) = oneshot::channel();
        let ticket = Ticket { number: self.next.fetch_add(1, Ordering::Relaxed), waiting: &self.waiting };
        self.waiting.lock().insert(ticket.number, sender);
        let exchange = async {
            self.outbox.send(message(ticket.number)).await.ok()?;
            reply.await.ok()
        };
        tokio::time::timeout(limits::HOST_TIME, exchange).await.ok().flatten().unwrap_or(Err(Fault::Unavailable))
    }

    /// Sends a message that has no answer, unless the host has stopped reading.
    pub async fn tell(&self, message: ToHost) {
        let _ = self.outbox.send_timeout(message, limits::HOST_TIME).await;
    }
}

/// Forgets a request however its wait ends.
struct Ticket<'a> {
    number: u64,
    waiting: &'a Waiting,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.number);
    }
}

async fn dispatch(mut reader: Reader<impl AsyncRead + Unpin>, waiting: Arc<Waiting>, orders: mpsc::Sender<Order>) {
    while let Ok(Some(message)) = reader.next().await {
        match message {
            ToNode::Reply(number, reply) => {
                if let Some(sender) = waiting.lock().remove(&number) {
                    let _ = sender.send(reply);
                }
            }
            // A probe that finds the queue full is dropped, so that it cannot hold up replies.
            ToNode::Probe => drop(orders.try_send(Order::Probe)),
            ToNode::Drain => drop(orders.send(Order::Drain).await),
            ToNode::Launch(_) => break,
        }
    }
    waiting.lock().clear();
    let _ = orders.send(Order::Lost).await;
}
