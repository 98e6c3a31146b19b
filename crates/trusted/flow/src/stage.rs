//! What a run needs of its worker.

use std::sync::Arc;

use cloister_crypto::{PublicKey, WriterId};
use cloister_runtime::{Function, Share};
use cloister_state::{Lock, Store};
use cloister_wire::Label;
use cloister_wire::api::Problem;
use cloister_wire::manifest::{Manifest, Version};
use cloister_wire::receipt::{Claims, Opening, Receipt};
use cloister_wire::rules::Right;
use futures::future::BoxFuture;
use http::HeaderMap;

/// A right to run, which ends when this is dropped.
pub type Seat = Box<dyn Send + Sync>;

/// A function, the right to call it once, and in a cluster the slot that this rests on.
pub type Entered = (Arc<Function>, Seat, Option<Lock>);

/// One version of an app, on this worker.
pub trait Stage: Send + Sync {
    /// The version, and its manifest.
    fn current(&self) -> (Version, &Manifest);

    /// Its owner's first key.
    fn owner(&self) -> PublicKey;

    /// Whether `key` has that right on it.
    fn may(&self, key: PublicKey, right: Right) -> bool;

    /// Checks a request that `signer` has queued, and leaves of the platform's headers only who that is, and a pinned version.
    fn authorise<'a>(&'a self, signer: PublicKey, headers: &'a mut HeaderMap) -> BoxFuture<'a, Result<(), Problem>>;

    /// The app's state.
    fn state(&self) -> &Store;

    /// The app's share of the node.
    fn share(&self) -> &Arc<Share>;

    /// The same app as it is now: at that version, or else at its current one.
    fn at(&self, version: Option<Version>) -> Result<Arc<dyn Stage>, Problem>;

    /// Waits for room for a run that has so many sandboxes at once.
    fn admit(&self, sandboxes: usize) -> BoxFuture<'_, Result<Seat, Problem>>;

    /// Brings a function into memory.
    fn load<'a>(&'a self, function: &'a Label) -> BoxFuture<'a, Result<Arc<Function>, Problem>>;

    /// Readies one call within such a run.
    fn enter<'a>(&'a self, function: &'a Label) -> BoxFuture<'a, Result<Entered, Problem>>;

    /// Whether the worker that claimed a step at that time, which is not this one, is likely to be at work still.
    fn may_live(&self, node: WriterId, claimed_ms: u64) -> bool;

    /// Whether a worker that lives leads the app's state.
    fn is_led(&self) -> bool;

    /// Adds a line to the app's log.
    fn log(&self, target: &str, text: &str);

    /// Makes a receipt.
    fn sign(&self, claims: &Claims, opening: Opening) -> Receipt;
}
