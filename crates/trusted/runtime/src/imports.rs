//! Everything that a component may import.

use wasmtime::component::{ComponentType, Lift, Linker, Lower, WasmStr};
use wasmtime::{Engine, Result, StoreContextMut};
use wasmtime_wasi::p2::bindings::random::random::{self, Host};
use wasmtime_wasi::random::WasiRandomView;

use crate::engine::Flavour;
use crate::sandbox::Sandbox;
use crate::{files, http_limits, state};

/// Drafts are not compatible by their version numbers, so each one in use is named.
const CONFIG: [&str; 4] = [
    "wasi:config/store@0.2.0-rc.1",
    "wasi:config/store@0.2.0-draft-2024-09-27",
    "wasi:config/store@0.2.0-draft",
    "wasi:config/runtime@0.2.0-draft",
];
const LOGGING: [&str; 2] = ["wasi:logging/logging@0.1.0-draft", "wasi:logging/logging"];

type Caller<'a> = StoreContextMut<'a, Sandbox>;

pub(crate) fn linker(engine: &Engine, flavour: Flavour) -> Result<Linker<Sandbox>> {
    let mut linker = Linker::new(engine);
    // Sockets are linked because language runtimes import them; the sandbox refuses every use.
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    // Wasmtime's own file system is the machine's. Ours, in memory, takes its place.
    linker.allow_shadowing(true);
    files::add_p2(&mut linker)?;
    http_limits::add_p2(&mut linker)?;
    add_random(&mut linker)?;
    if flavour == Flavour::Concurrent {
        wasmtime_wasi::p3::add_to_linker(&mut linker)?;
        wasmtime_wasi_http::p3::add_to_linker(&mut linker)?;
        files::add_p3(&mut linker)?;
        http_limits::add_p3(&mut linker)?;
    }
    linker.allow_shadowing(false);
    state::add(&mut linker)?;

    for name in CONFIG {
        let mut config = linker.instance(name)?;
        config.func_wrap("get", |store: Caller<'_>, (key,): (String,)| {
            Ok((Ok::<_, ConfigError>(store.data().function.config.get(&key).cloned()),))
        })?;
        config.func_wrap("get-all", |store: Caller<'_>, (): ()| {
            Ok((Ok::<Vec<_>, ConfigError>(store.data().function.config.clone().into_iter().collect()),))
        })?;
    }
    for name in LOGGING {
        linker.instance(name)?.func_wrap(
            "log",
            |store: Caller<'_>, (level, context, message): (Level, WasmStr, WasmStr)| {
                store.data().console.log(level.name(), &context.to_str(&store)?, &message.to_str(&store)?);
                Ok(())
            },
        )?;
    }
    Ok(linker)
}

/// Wasmtime's own generator, with a note that it was used: a snapshot must not hold what came of that.
fn add_random(linker: &mut Linker<Sandbox>) -> Result<()> {
    fn generator<'a>(store: &'a mut Caller<'_>) -> &'a mut impl random::Host {
        store.data_mut().has_drawn = true;
        store.data_mut().random()
    }
    for (interface, kind) in [("random", "random"), ("insecure", "insecure-random")] {
        let mut instance = linker.instance(&format!("wasi:random/{interface}@0.2.12"))?;
        instance.func_wrap(&format!("get-{kind}-bytes"), |mut store: Caller<'_>, (length,): (u64,)| {
            Ok((generator(&mut store).get_random_bytes(length)?,))
        })?;
        instance.func_wrap(&format!("get-{kind}-u64"), |mut store: Caller<'_>, (): ()| {
            Ok((generator(&mut store).get_random_u64()?,))
        })?;
    }
    Ok(())
}

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(dead_code, reason = "the interface has an error type, but reading a map cannot fail")]
enum ConfigError {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    Io(String),
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "values are made by the instance")]
enum Level {
    #[component(name = "trace")]
    Trace,
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
    #[component(name = "critical")]
    Critical,
}

impl Level {
    fn name(self) -> &'static str {
        ["trace", "debug", "info", "warn", "error", "critical"][self as usize]
    }
}
