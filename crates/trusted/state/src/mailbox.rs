//! The host's queues. It may deliver what it likes, as often as it likes, to any node.

use std::time::Duration;

use cloister_crypto::{Name, Purpose, Ring, Sealed};
use cloister_wire::host::{Delivery, Fault, Reply, Request};
use cloister_wire::run::Envelope;
use cloister_wire::{Format, limits};

use crate::{StoreError, Vault};

/// The queue of one app.
pub struct Mailbox {
    vault: Vault,
    key: Ring,
    queue: Name,
}

impl Mailbox {
    /// The queue that the host calls `queue`, whose envelopes `key` seals.
    pub fn new(vault: Vault, key: Ring, queue: Name) -> Self {
        Self { vault, key, queue }
    }

    /// Seals an envelope, and has the host keep it.
    pub async fn push(&self, envelope: &Envelope) -> Result<(), StoreError> {
        let envelope =
            self.vault.writer.seal(&self.key.sealing(), Purpose::Envelope, &self.queue.0, &[&envelope.encode()]);
        self.vault.write(Request::Push { queue: self.queue, envelope }).await
    }

    /// The envelope, if a node sealed it for this queue.
    pub fn open(&self, sealed: Sealed) -> Option<Envelope> {
        Envelope::decode(&self.key.open(Purpose::Envelope, &self.queue.0, sealed).ok()?).ok()
    }
}

impl Vault {
    /// The next message of any queue, unless none comes for a while.
    pub async fn claim(&self) -> Result<Option<Delivery>, StoreError> {
        self.ask(Request::Claim, |reply| if let Reply::Delivery(it) = reply { Some(it) } else { None }).await
    }

    /// All parts of a message, joined. The caller has bounded their number.
    pub async fn whole(&self, Delivery { ticket, parts, first, .. }: &Delivery) -> Result<Sealed, StoreError> {
        let mut all = vec![first.clone()];
        for part in 1..*parts {
            let blob = self.blob(Request::Part { ticket: *ticket, part }).await?;
            all.push(
                blob.filter(|it| it.as_bytes().len() <= limits::BLOB).ok_or(StoreError::Fault(Fault::Unavailable))?,
            );
        }
        Ok(Sealed::join(&all))
    }

    /// Is done with a message, or asks to get it `again` after a time. If that fails, it comes again anyway.
    pub async fn answer(&self, ticket: u64, again: Option<Duration>) {
        let defer = |time: Duration| Request::Defer { ticket, delay_ms: time.as_millis() as u64 };
        let _ = self.write(again.map_or(Request::Acknowledge { ticket }, defer)).await;
    }
}
