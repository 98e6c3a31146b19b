//! Compiles in a child process, since Cranelift can be neither interrupted nor bounded.
//!
//! The child is this same measured program. It reads a [`Task`] and WebAssembly on stdin. It writes on stdout
//! either a [`Header`] and machine code, or with exit code [`INVALID`] what is wrong with its input.

mod adopt;
mod child;
mod unroll;

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
pub use child::compiler_main;
use cloister_crypto::Digest;
use cloister_wire::limits::{self, size};
use cloister_wire::{Format, Malformed};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::code::CodeError;
use crate::engine::{Flavour, Memory, Runtime};
use crate::snapshot::Handle;

const INVALID: u8 = 2;
const COPIED: &str = "copied";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Component,
    /// A core module, for the components of one engine.
    Plugin(Flavour),
    /// A component, with the exports through which Wizer reads its state.
    StartUp,
    /// A component whose instances begin with what those exports gave, and with these handles.
    Snapshot(BTreeMap<String, Bytes>, Vec<Handle>),
}

impl Format for Task {
    const NAME: &'static str = "compiler's task";
}

/// What has to be known of machine code before it is loaded.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Header {
    pub flavour: Flavour,
    pub plugins: Vec<Digest>,
    /// How many instances a component makes of each of those.
    pub instances: Vec<u64>,
    /// The [`cloister_plugin::weight`] of a plugin, or of the instances of a component's own modules.
    pub weight: u64,
    pub initial_memory: u64,
    pub handles: Vec<Handle>,
}

impl Header {
    fn new(flavour: Flavour) -> Self {
        Self { flavour, plugins: Vec::new(), instances: Vec::new(), weight: 0, initial_memory: 0, handles: Vec::new() }
    }
}

impl Format for Header {
    const NAME: &'static str = "machine code";
    const VERSION: u8 = 3;
}

/// `length (8, big-endian) ‖ value`, which the bulk of the bytes follows.
fn prefix(value: &impl Format) -> Vec<u8> {
    let encoded = value.encode();
    [&(encoded.len() as u64).to_be_bytes()[..], &encoded].concat()
}

pub(crate) fn unprefix<T: Format>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    let parts = bytes
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u64::from_be_bytes(*length) as usize));
    let (value, rest) = parts.ok_or(Malformed::Shape(T::NAME))?;
    Ok((T::decode(value)?, rest))
}

/// What one compilation may use.
#[derive(Clone, Copy)]
pub struct CompileLimits {
    /// Time.
    pub time: Duration,
    /// Bytes of memory.
    pub memory: u64,
}

/// What this node's own compiler wrote. Nothing else can make one.
pub(crate) struct Compiled(Bytes);

impl Compiled {
    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}

impl Runtime {
    pub(crate) async fn compile(&self, task: Task, wasm: &[u8]) -> Result<Compiled, CodeError> {
        let CompileLimits { time, memory } = self.compile_limits;
        let _turn = self.compilers.acquire().await;
        self.compilations.fetch_add(1, Ordering::Relaxed);
        let stopped = |why| CodeError::Invalid(format!("the compiler was stopped: {why}"));
        match tokio::time::timeout(time, run_child([&prefix(&task), wasm], memory, self.memory)).await {
            Ok(Ok((Some(0), code))) => Ok(Compiled(code.into())),
            Ok(Ok((Some(status), cause))) if status == i32::from(INVALID) => {
                Err(CodeError::Invalid(String::from_utf8_lossy(&cause).into()))
            }
            Ok(Ok(_)) => Err(stopped(format!(
                "it needs more than the node's limit of {} of memory or {} of machine code",
                size(memory),
                size(limits::MACHINE_CODE)
            ))),
            Ok(Err(cause)) => Err(CodeError::Busy(format!("cannot run the compiler: {cause}"))),
            Err(_) => Err(stopped(format!("it ran past the node's limit of {time:?}"))),
        }
    }
}

async fn run_child(input: [&[u8]; 2], limit: u64, memory: Memory) -> io::Result<(Option<i32>, Vec<u8>)> {
    let mut child = Command::new("/proc/self/exe")
        .args(["compile", &limit.to_string(), if memory == Memory::Copied { COPIED } else { "mapped" }])
        .env_clear()
        // Or the memory that the allocator only reserves would count against the limit.
        .env("MIMALLOC_ARENA_EAGER_COMMIT", "0")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // The node's stderr is the host's to read, and a compiler's panic quotes the code.
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    // A child that died early shows in its exit status.
    for part in input {
        let _ = stdin.write_all(part).await;
    }
    drop(stdin);
    let mut output = Vec::new();
    if stdout.take(limits::MACHINE_CODE + 1).read_to_end(&mut output).await? as u64 > limits::MACHINE_CODE {
        return Ok((None, Vec::new()));
    }
    Ok((child.wait().await?.code(), output))
}
