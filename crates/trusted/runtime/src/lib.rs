//! Runs one call of a function: in the WebAssembly sandbox, in a container, or as a graph of elements. Only this
//! crate names Wasmtime.
//!
//! A [`Loader`] brings a function's code and files from their [`Depot`]s into memory. A [`Function`] is those with
//! its settings and rights, and each [`Function::call`] runs in a new instance of it, unless it asks for reuse.
//!
//! Internal to Cloister: this crate's interface changes without notice.

// Some of what all kinds of function share is of use only to the optional ones.
#![cfg_attr(not(all(feature = "programs", feature = "packets")), allow(unused, irrefutable_let_patterns))]

mod answer;
mod call;
mod code;
mod command;
mod compiler;
mod console;
mod egress;
mod engine;
mod files;
mod function;
mod gate;
#[cfg(feature = "packets")]
mod graph;
mod handler;
mod http_limits;
mod imports;
mod input;
mod instance;
mod journal;
mod lanes;
mod load;
mod meter;
#[cfg(feature = "programs")]
mod program;
mod sandbox;
mod services;
mod share;
mod siblings;
mod snapshot;
mod spares;
mod stacks;
mod state;

pub use answer::Answer;
pub use call::{Call, Part};
#[cfg(feature = "programs")]
pub use cloister_process::warden_main;
pub use code::CodeError;
pub use compiler::{CompileLimits, compiler_main};
pub use console::LogSink;
pub use egress::connector;
pub use engine::{Memory, Runtime};
pub use function::{Function, Grants, Ports};
pub use input::Input;
pub use instance::Report;
pub use journal::Journal;
pub use load::{Depot, Loader, Parts};
pub use meter::Failure;
pub use services::Services;
pub use share::{Budget, Lease, Share, Tally};
pub use siblings::{Flow, Siblings};
pub use spares::Spares;
