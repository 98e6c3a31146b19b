//! Rows, and the two places that hold them in order: tables in memory, and runs on the host.

mod builder;
mod cache;
mod merge;
mod page;
mod row;
mod table;

pub(crate) use builder::Builder;
pub use cache::Cache;
pub(crate) use cache::{PageId, Pages};
pub(crate) use merge::{Merge, newest};
pub(crate) use page::Page;
pub(crate) use row::{Entry, Row};
pub(crate) use table::{Key, Table};
