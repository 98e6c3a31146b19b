//! The compiler's own process.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use bytes::Bytes;
use cloister_plugin::{link, sections, weight};
use cloister_wire::limits::size;
use futures::FutureExt;
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use wasm_encoder::ComponentSectionId;
use wasmparser::ComponentImport;
use wasmtime::error::Context;
use wasmtime::{Engine, Result, ensure, format_err};
use wasmtime_wizer::{ComponentInstanceState, Wizer};

use super::unroll::unroll;
use super::{COPIED, Header, INVALID, Task, adopt, prefix, unprefix};
use crate::engine::{self, CORE_INSTANCES, Flavour, INSTANCE_BYTES, Memory};

const NICENESS: i32 = 10;
const MALFORMED: &str = "it is not a valid component";
const MALFORMED_PLUGIN: &str = "a plugin of it is not a valid module";
const NO_SNAPSHOT: &str = "it has start-up code, and no snapshot can be taken of it";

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

    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let (task, wasm) = unprefix(&input).map_err(io::Error::other)?;
    let (status, output) = match compile(task, wasm, memory) {
        Ok((header, code)) => (0, [prefix(&header), code]),
        Err(cause) if cause.is::<wasmtime::OutOfMemory>() => return Err(io::ErrorKind::OutOfMemory.into()),
        Err(cause) => (INVALID, [format!("{cause:#}").into_bytes(), Vec::new()]),
    };
    let mut stdout = io::stdout();
    output.iter().try_for_each(|part| stdout.write_all(part))?;
    stdout.flush()?;
    Ok(status.into())
}

fn compile(task: Task, wasm: &[u8], memory: Memory) -> Result<(Header, Vec<u8>)> {
    let mut wizer = Wizer::new();
    wizer.keep_init_func(true);
    match task {
        Task::Plugin(flavour) => {
            let code = Engine::new(&engine::config(flavour, memory))?.precompile_module(&unrolled(wasm));
            let code = code.context(MALFORMED_PLUGIN)?;
            let weight = weight(wasm).map_err(|cause| format_err!("{MALFORMED_PLUGIN}: {cause:#}"))?;
            Ok((Header { weight, ..Header::new(flavour) }, code))
        }
        Task::Component => component(wasm, memory),
        Task::StartUp => {
            let (header, code) = component(&wizer.instrument_component(wasm).context(NO_SNAPSHOT)?.1, memory)?;
            ensure!(header.flavour == Flavour::Plain, "{NO_SNAPSHOT}: it uses WASI 0.3");
            Ok((header, code))
        }
        Task::Snapshot(values, handles) => {
            let (context, mut state) = (wizer.instrument_component(wasm)?.0, State(values));
            let snapshot = wizer.snapshot_component(&context, &mut state).now_or_never().context(NO_SNAPSHOT)??;
            drop(state);
            let (header, code) = component(&adopt::add_exports(snapshot, &handles).context(NO_SNAPSHOT)?, memory)?;
            Ok((Header { handles, ..header }, code))
        }
    }
}

fn component(wasm: &[u8], memory: Memory) -> Result<(Header, Vec<u8>)> {
    let linked = link(wasm).map_err(|cause| format_err!("{MALFORMED}: {cause:#}"))?;
    // Each instance gets a copy of these, which neither the pool nor the sandbox's limiter sees.
    let (elements, limit) =
        (linked.elements.unwrap_or(linked.most_elements * u64::from(CORE_INSTANCES)), INSTANCE_BYTES);
    ensure!(elements <= limit, "the passive element segments of its instances may pass the limit of {}", size(limit));
    // Where its instances cannot be counted, it has that limit and the pool's.
    let (weight, tuned) = (linked.weight.unwrap_or(2 * INSTANCE_BYTES), unrolled(&linked.wasm));
    let compile = |flavour| -> Result<_> {
        let code = Engine::new(&engine::config(flavour, memory))?.precompile_component(&tuned)?;
        let (plugins, instances) = (linked.plugins.clone(), linked.instances.clone());
        Ok((Header { plugins, instances, weight, initial_memory: linked.initial_memory, ..Header::new(flavour) }, code))
    };
    // The concurrent engine runs everything, and the plain one is faster.
    let uses_wasi_3 = imports(wasm).any(|import| import.contains("@0.3."));
    let plain: Option<_> = (!uses_wasi_3).then(|| compile(Flavour::Plain)).and_then(Result::ok);
    plain.map_or_else(|| compile(Flavour::Concurrent), Ok).context(MALFORMED)
}

/// Wasmtime says better what is wrong with one that is malformed.
fn unrolled(wasm: &[u8]) -> Cow<'_, [u8]> {
    unroll(wasm).map_or(wasm.into(), Cow::Owned)
}

pub(super) fn imports(component: &[u8]) -> impl Iterator<Item = &str> {
    let sections = sections(component).unwrap_or_default().into_iter().filter(|it| it.is(ComponentSectionId::Import));
    sections.flat_map(|section| section.items::<ComponentImport>().unwrap_or_default()).map(|import| import.name.name)
}

/// What the node read from an instance after its start-up: memories, and globals as their bits.
struct State(BTreeMap<String, Bytes>);

impl State {
    fn bits(&self, name: &str) -> u64 {
        self.0[name].iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
    }
}

impl ComponentInstanceState for State {
    async fn call_func_ret_list_u8(&mut self, _: &str, name: &str, contents: impl FnOnce(&[u8]) + Send) {
        contents(&self.0[name]);
    }

    async fn call_func_ret_s32(&mut self, _: &str, name: &str) -> i32 {
        self.bits(name) as i32
    }

    async fn call_func_ret_s64(&mut self, _: &str, name: &str) -> i64 {
        self.bits(name) as i64
    }

    async fn call_func_ret_f32(&mut self, _: &str, name: &str) -> u32 {
        self.bits(name) as u32
    }

    async fn call_func_ret_f64(&mut self, _: &str, name: &str) -> u64 {
        self.bits(name)
    }
}
