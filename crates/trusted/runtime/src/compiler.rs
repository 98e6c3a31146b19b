//! Compiles a component in a child process, since Cranelift can be neither interrupted nor bounded.
//!
//! The child is this same measured program. It reads the component on stdin, and writes on stdout
//! either machine code, or with exit code [`INVALID`] what is wrong with the component.

use std::io::{self, Read, Write};
use std::process::{ExitCode, Stdio};
use std::sync::atomic::Ordering;
use std::time::Duration;

use cloister_wire::limits::{self, size};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::code::CodeError;
use crate::engine::{self, Flavour, Memory, Runtime};

const INVALID: u8 = 2;
const COPIED: &str = "copied";
const NICENESS: i32 = 10;

/// What one compilation may use.
#[derive(Clone, Copy)]
pub struct CompileLimits {
    /// Time.
    pub time: Duration,
    /// Bytes of memory.
    pub memory: u64,
}

/// What this node's own compiler wrote. Nothing else can make one.
pub(crate) struct Compiled(Vec<u8>);

impl Compiled {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Runtime {
    pub(crate) async fn compile(&self, component: &[u8]) -> Result<Compiled, CodeError> {
        let CompileLimits { time, memory } = self.compile_limits;
        let _turn = self.compilers.acquire().await;
        self.compilations.fetch_add(1, Ordering::Relaxed);
        let stopped = |why| CodeError::Invalid(format!("the compiler was stopped: {why}"));
        match tokio::time::timeout(time, run_child(component, memory, self.memory)).await {
            Ok(Ok((Some(0), code))) => Ok(Compiled(code)),
            Ok(Ok((Some(status), cause))) if status == i32::from(INVALID) => {
                Err(CodeError::Invalid(format!("it is not a valid component: {}", String::from_utf8_lossy(&cause))))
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

async fn run_child(component: &[u8], limit: u64, memory: Memory) -> io::Result<(Option<i32>, Vec<u8>)> {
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
    let _ = stdin.write_all(component).await;
    drop(stdin);
    let mut output = Vec::new();
    if stdout.take(limits::MACHINE_CODE + 1).read_to_end(&mut output).await? as u64 > limits::MACHINE_CODE {
        return Ok((None, Vec::new()));
    }
    Ok((child.wait().await?.code(), output))
}

/// The child's `main`, with the two arguments that follow `compile`.
pub fn compiler_main(limit: &str, memory: &str) -> io::Result<ExitCode> {
    let limit = Some(limit.parse().map_err(io::Error::other)?);
    let memory = if memory == COPIED { Memory::Copied } else { Memory::Mapped };
    // An enclave has none of these, and its size is the limit there.
    if memory == Memory::Mapped {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;
        rustix::process::nice(NICENESS)?;
    }

    let mut component = Vec::new();
    io::stdin().read_to_end(&mut component)?;
    let compile = |flavour| wasmtime::Engine::new(&engine::config(flavour, memory))?.precompile_component(&component);
    // A wrong guess costs only speed: the concurrent engine runs everything.
    let may_use_wasi_3 = component.windows(5).any(|bytes| bytes == b"@0.3.");
    let plain = (!may_use_wasi_3).then(|| compile(Flavour::Plain).ok()).flatten();
    let (status, output) = match plain.map_or_else(|| compile(Flavour::Concurrent), Ok) {
        Ok(code) => (0, code),
        Err(cause) if cause.is::<wasmtime::OutOfMemory>() => return Err(io::ErrorKind::OutOfMemory.into()),
        Err(cause) => (INVALID, format!("{cause:#}").into_bytes()),
    };
    let mut stdout = io::stdout();
    stdout.write_all(&output)?;
    stdout.flush()?;
    Ok(status.into())
}
