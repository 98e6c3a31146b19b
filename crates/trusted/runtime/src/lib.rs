//! The WebAssembly sandbox. This is the only crate that names Wasmtime.
//!
//! A [`Library`] turns an app's components into [`Code`]. A [`Function`] is code with its settings
//! and rights, and each [`Function::call`] runs in a new instance of it.
//!
//! Internal to Cloister: this crate's interface changes without notice.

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
mod handler;
mod http_limits;
mod imports;
mod input;
mod lanes;
mod meter;
mod sandbox;
mod share;
mod state;

pub use answer::Answer;
pub use call::{Call, Report};
pub use code::{Code, CodeError, Library};
pub use compiler::{CompileLimits, compiler_main};
pub use console::LogSink;
pub use engine::{Memory, Runtime};
pub use files::Snapshot;
pub use function::{Function, Grants};
pub use input::Input;
pub use meter::Failure;
pub use share::{Budget, Share};
