//! Threads that wait for the disk, a few for each kind of work.
//!
//! One pool for all would start a thread for each request of a burst, even those that only wait for the same lock.
//! Its threads take work in turn, so a steady trickle would then keep them all alive, with their memory.

use std::io;

use cloister_wire::host::Fault;
use tokio::runtime::{Builder, Runtime};

/// Threads start when they are needed, and end after ten idle seconds. Of the runtime, only they are used.
pub(super) struct Pool(Option<Runtime>);

impl Pool {
    pub fn new(name: &str, most: usize) -> io::Result<Self> {
        Builder::new_current_thread().thread_name(name).max_blocking_threads(most).build().map(Some).map(Self)
    }

    /// The work is done even if its caller leaves, for as long as the pool lasts.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.0.as_ref().ok_or(Fault::Unavailable)?.spawn_blocking(work).await.unwrap_or(Err(Fault::Unavailable))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A plain drop waits for the threads, which async code may not do.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
