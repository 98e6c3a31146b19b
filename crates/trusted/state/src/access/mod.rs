//! An app's state as one call sees it.

mod array;
mod bucket;
mod deferred;
mod lock;
mod overlay;
mod session;
mod transaction;

pub use array::Array;
pub use bucket::Bucket;
pub use lock::Lock;
pub use session::{Gate, Session};
pub use transaction::Transaction;
