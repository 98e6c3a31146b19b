//! The host's stores as this run of the node sees them, and the ways in which they fail.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cloister_crypto::{Name, Sealed, Writer, WriterId};
use cloister_link::Host;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::{Endorsements, Evidence};
use cloister_wire::host::{Directory, Fault, Halt, Reply, Request};
use cloister_wire::limits;
use cloister_wire::roster::Genesis;
use cloister_wire::witness::Era;

use crate::Witnesses;
use crate::lease::Clock;

/// Why stored data could not be written or read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The host said that it failed.
    #[error(transparent)]
    Fault(Fault),
    /// What the host returned failed its check.
    #[error("the host tampered with {what}: {how}")]
    Tampered {
        /// The data, in words.
        what: String,
        /// The check that it failed.
        how: String,
    },
    /// The engine would not do it, or another worker could not.
    #[error(transparent)]
    Refused(Problem),
}

impl StoreError {
    pub(crate) fn refused(cause: Cause, detail: impl std::fmt::Display) -> Self {
        Self::Refused(cause.because(detail))
    }

    pub(crate) fn lost() -> Self {
        Self::refused(Cause::Unavailable, "a lock, lease or slot that the call held has been lost")
    }

    pub(crate) fn halted() -> Self {
        Self::refused(Cause::Unavailable, "the app is moving to another cluster")
    }

    pub(crate) fn unchecked() -> Self {
        Self::refused(Cause::TooLarge, "the transaction has read too much to be checked")
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(problem) => return problem,
            StoreError::Fault(Fault::Full) => Cause::DiskFull,
            StoreError::Fault(Fault::Conflict | Fault::Unavailable) => Cause::Unavailable,
            StoreError::Fault(Fault::Damaged) | StoreError::Tampered { .. } => Cause::Tampered,
        }
        .because(error)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Fault(Fault::Damaged) | StoreError::Tampered { .. } => Halt::Untrusted(error.to_string()),
            StoreError::Fault(_) | StoreError::Refused(_) => Halt::Failed(error.to_string()),
        }
    }
}

/// The host, and the one writer that seals all that this run of the node gives it.
#[derive(Clone)]
pub struct Vault {
    host: Host,
    pub(crate) writer: Arc<Writer>,
    refusals: Arc<AtomicU64>,
    clock: Clock,
    witnesses: Arc<OnceLock<Arc<dyn Witnesses>>>,
    is_inherited: bool,
}

impl Vault {
    /// Starts a new writer.
    pub fn new(host: Host) -> Self {
        let (refusals, clock, witnesses) = Default::default();
        Self { host, writer: Arc::new(Writer::generate()), refusals, clock, witnesses, is_inherited: false }
    }

    /// What a lost cluster has stored. It can only be read, and no witness speaks for it.
    pub fn inherited(&self) -> Self {
        Self { witnesses: Arc::default(), is_inherited: true, ..self.clone() }
    }

    /// From now on, a block of state counts only once most of `witnesses` have taken it.
    pub fn be_witnessed(&self, witnesses: Arc<dyn Witnesses>) {
        let _ = self.witnesses.set(witnesses);
    }

    pub(crate) fn witnesses(&self) -> Option<&dyn Witnesses> {
        self.witnesses.get().map(|witnesses| &**witnesses)
    }

    /// The era of those witnesses.
    pub fn era(&self) -> Era {
        let after_all = Era { number: u32::MAX, restart: None };
        if self.is_inherited { after_all } else { self.witnesses().map(Witnesses::era).unwrap_or_default() }
    }

    /// The node's timer for leases.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Where the host says that the other nodes are.
    pub async fn directory(&self) -> Result<Directory, StoreError> {
        let pick = |reply| if let Reply::Directory(it) = reply { Some(it) } else { None };
        let mut directory = self.ask(Request::Directory, pick).await?;
        [&mut directory.keepers, &mut directory.witnesses].into_iter().for_each(|it| it.truncate(limits::DIRECTORY));
        Ok(directory)
    }

    /// Has the host publish a cluster's birth.
    pub async fn found(&self, genesis: Genesis) -> Result<(), StoreError> {
        self.write(Request::Found(genesis)).await
    }

    /// What seals all that this run of the node gives the host.
    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// The id of this run of the node.
    pub fn writer_id(&self) -> WriterId {
        self.writer.id()
    }

    /// How many times the host's data has failed a check.
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Ordering::Relaxed)
    }

    /// Counts and describes a failed check.
    pub fn tampered(&self, what: impl ToString, how: impl ToString) -> StoreError {
        self.refusals.fetch_add(1, Ordering::Relaxed);
        StoreError::Tampered { what: what.to_string(), how: how.to_string() }
    }

    /// What the host offers as collateral for `evidence`, within the size that a verifier accepts.
    pub async fn endorse(&self, evidence: Evidence) -> Result<Endorsements, Fault> {
        let Reply::Endorsements(parts) = self.host.endorse(evidence).await? else { return Err(Fault::Unavailable) };
        let bytes: usize = parts.iter().map(|(name, bytes)| name.len() + bytes.len()).sum();
        if bytes as u64 > limits::EVIDENCE / 2 { Err(Fault::Unavailable) } else { Ok(parts) }
    }

    /// Sends a request, and picks from the answer the one kind that fits it.
    pub(crate) async fn ask<T>(
        &self,
        request: Request,
        pick: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, StoreError> {
        let request = if self.is_inherited { Request::Inherited(request.into()) } else { request };
        let reply = self.host.ask(request).await.map_err(StoreError::Fault)?;
        pick(reply).ok_or_else(|| self.tampered("an answer of its store", "it does not fit the request"))
    }

    /// A page of a log's blocks, and the position after its last block.
    pub(crate) async fn blocks(&self, log: Name, from: u64) -> Result<(Vec<Sealed>, u64), StoreError> {
        let pick = |reply| if let Reply::Blocks { blocks, end } = reply { Some((blocks, end)) } else { None };
        self.ask(Request::Read { log, from }, pick).await
    }

    pub(crate) async fn blob(&self, request: Request) -> Result<Option<Sealed>, StoreError> {
        self.ask(request, |reply| if let Reply::Blob(blob) = reply { Some(blob) } else { None }).await
    }

    pub(crate) async fn write(&self, request: Request) -> Result<(), StoreError> {
        self.ask(request, |reply| (reply == Reply::Done).then_some(())).await
    }
}
