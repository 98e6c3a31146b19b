//! Wasmtime's settings, and what all calls on a node share.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cloister_crypto::Digest;
use cloister_wire::Format;
use cloister_wire::limits::{self, KIB, MIB};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use crate::compiler::{CompileLimits, Header};
use crate::lanes::Lanes;
use crate::load::Loaded;
#[cfg(feature = "programs")]
use crate::program::Containers;
use crate::sandbox::Sandbox;
use crate::share::Budget;
use crate::stacks::STACK_BYTES;

/// The pool's linear memories. With each come [`TABLES_PER_SLOT`] tables.
pub(crate) const SLOTS: u32 = SLOTS_PER_CALL * limits::NODE_CALLS as u32;
/// The least that a call counts for, which is enough for all but large compositions.
pub(crate) const SLOTS_PER_CALL: u32 = 4;
pub(crate) const TABLES_PER_SLOT: u32 = 4;
/// The stacks that come with that.
pub(crate) const STACKS_PER_CALL: u32 = 2;
/// Instances of core modules in one component.
pub(crate) const CORE_INSTANCES: u32 = 512;
/// Bytes in those instances besides memories and tables: for a component's own modules, and again for its plugins.
pub(crate) const INSTANCE_BYTES: u64 = 8 * MIB;

/// Which WASI an engine serves. The machinery for 0.3's concurrency slows every call, so components
/// that have no use for it run on an engine without it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Flavour {
    Plain,
    Concurrent,
}

impl Flavour {
    pub const ALL: [Self; 2] = [Self::Plain, Self::Concurrent];
}

/// How an instance gets its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// From a pool of large reservations, copy-on-write from its image.
    Mapped,
    /// Allocated to size and copied in, with each access checked. SGX allows nothing else.
    Copied,
}

/// The settings that decide what machine code looks like. The compiler's process uses them too.
pub(crate) fn config(flavour: Flavour, memory: Memory) -> Config {
    let (mut config, concurrent) = (Config::new(), flavour == Flavour::Concurrent);
    config.epoch_interruption(true).native_unwind_info(false).max_wasm_stack(STACK_BYTES as usize);
    config.wasm_component_model_async(concurrent).concurrency_support(concurrent);
    // A snapshot may be sparse, and is still to be mapped and not copied.
    config.memory_guaranteed_dense_image_size(64 * MIB);
    if memory == Memory::Copied {
        config.memory_init_cow(false).signals_based_traps(false).memory_guard_size(0);
        config.memory_reservation(0).memory_reservation_for_growth(16 * MIB);
    }
    config
}

fn pool(flavour: Flavour) -> PoolingAllocationConfig {
    let calls = limits::NODE_CALLS as u32;
    // Wiping a used page in place is cheaper than faulting it in again. Without the kernel's list
    // of used pages, all that is kept resident has to be wiped, so much less is kept.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 4 * MIB } else { 128 * KIB };
    // With WASI 0.3, Wasmtime may keep one more for its own work. Each costs the node two mappings.
    let stacks = if flavour == Flavour::Concurrent { STACKS_PER_CALL + 1 } else { 1 };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(calls)
        .total_stacks(stacks * calls)
        .total_core_instances(CORE_INSTANCES * calls)
        // A GC heap takes a memory too. Wasmtime does not tell who needs one, and a call has at most one.
        .total_memories(SLOTS + calls)
        .total_gc_heaps(calls)
        .total_tables(TABLES_PER_SLOT * SLOTS)
        .max_core_instances_per_component(CORE_INSTANCES)
        .max_memories_per_component(16)
        .max_memories_per_module(16)
        .max_tables_per_component(64)
        .max_tables_per_module(16)
        .max_core_instance_size(INSTANCE_BYTES as usize)
        .max_component_instance_size(INSTANCE_BYTES as usize)
        .max_memory_size(limits::MEMORY as usize)
        .table_elements(1 << 18)
        .pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(resident as usize)
        .table_keep_resident(resident as usize);
    pool
}

/// The sandbox of one node.
pub struct Runtime {
    /// One for each [`Flavour`], with its engine.
    linkers: [Linker<Sandbox>; 2],
    pub(crate) memory: Memory,
    /// Changes with Wasmtime's version, its settings, the CPU's features and the format of a [`Header`].
    pub(crate) fingerprint: Digest,
    pub(crate) lanes: Lanes,
    pub(crate) budget: Budget,
    pub(crate) loaded: Loaded,
    pub(crate) compile_limits: CompileLimits,
    pub(crate) compilers: Semaphore,
    pub(crate) compilations: AtomicU64,
    #[cfg(feature = "programs")]
    pub(crate) containers: Containers,
}

impl Runtime {
    /// A sandbox whose apps together hold at most `bytes` of memory, and should hold at most `code` of that as
    /// code and files. It runs Linux programs unless `no_programs` says why not.
    pub fn new(
        bytes: u64,
        code: u64,
        memory: Memory,
        compile_limits: CompileLimits,
        no_programs: Option<&'static str>,
    ) -> Result<Arc<Self>, String> {
        let linker = |flavour| {
            let mut config = config(flavour, memory);
            if memory == Memory::Mapped {
                config.allocation_strategy(InstanceAllocationStrategy::Pooling(pool(flavour)));
            }
            crate::imports::linker(&Engine::new(&config)?, flavour)
        };
        let build = || {
            let linkers = [linker(Flavour::Plain)?, linker(Flavour::Concurrent)?];
            let (engines, mut settings) = (linkers.each_ref().map(|it| it.engine().clone()), Fingerprint::default());
            engines.iter().for_each(|engine| engine.precompile_compatibility_hash().hash(&mut settings));
            Header::VERSION.hash(&mut settings);
            wasmtime::error::Ok(Self {
                linkers,
                memory,
                fingerprint: settings.0.finish(),
                lanes: Lanes::start(engines)?,
                budget: Budget::new(bytes, 4),
                loaded: Loaded::new(code),
                compile_limits,
                compilers: Semaphore::new(limits::COMPILERS),
                compilations: AtomicU64::new(0),
                #[cfg(feature = "programs")]
                containers: Containers::new(bytes / 2, no_programs),
            })
        };
        build().map(Arc::new).map_err(|cause| format!("cannot set up the sandbox: {cause:#}"))
    }

    /// Ends if it can run no more programs, because their warden has died.
    pub async fn broken(&self) {
        #[cfg(feature = "programs")]
        self.containers.broken.cancelled().await;
        #[cfg(not(feature = "programs"))]
        std::future::pending().await
    }

    pub(crate) fn linker(&self, flavour: Flavour) -> &Linker<Sandbox> {
        &self.linkers[flavour as usize]
    }

    /// Bytes of code and files in memory.
    pub fn loaded_bytes(&self) -> u64 {
        self.loaded.bytes()
    }

    /// Whether idle functions should leave memory.
    pub fn is_over_budget(&self) -> bool {
        self.loaded.is_over_budget()
    }

    /// How many components and plugins this run has compiled.
    pub fn compilations(&self) -> u64 {
        self.compilations.load(Ordering::Relaxed)
    }
}

/// Feeds a `Hash` into SHA-256.
#[derive(Default)]
struct Fingerprint(cloister_crypto::Hasher);

impl Hasher for Fingerprint {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finish().0.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
}
