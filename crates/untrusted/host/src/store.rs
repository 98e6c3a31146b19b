//! What a host needs of its storage.

use cloister_wire::host::{Fault, Reply, Request};

/// Keeps a node's blobs, logs and queues.
pub trait Store: Send + Sync + 'static {
    /// Carries out one request. A write is durable when this returns; several may run at once.
    fn handle(&self, request: Request) -> impl Future<Output = Result<Reply, Fault>> + Send;
}
