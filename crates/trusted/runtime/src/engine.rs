//! Wasmtime's settings, and what all calls on a node share.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cloister_crypto::Digest;
use cloister_wire::limits::{self, KIB, MIB};
use tokio::sync::Semaphore;
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use crate::compiler::CompileLimits;
use crate::lanes::{Lanes, Turns};
use crate::meter::Pool;
use crate::sandbox::Sandbox;

/// The settings that decide what machine code looks like. The compiler's process uses them too.
pub(crate) fn config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).wasm_component_model_async(true).native_unwind_info(false);
    config
}

fn pool() -> PoolingAllocationConfig {
    let calls = limits::NODE_CALLS as u32;
    // Wiping a used page in place is cheaper than faulting it in again. Without the kernel's list
    // of used pages, all that is kept resident has to be wiped, so much less is kept.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 4 * MIB } else { 128 * KIB };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(calls)
        .total_stacks(2 * calls)
        .total_core_instances(256 * calls)
        .total_memories(4 * calls)
        .total_gc_heaps(calls)
        .total_tables(16 * calls)
        .max_core_instances_per_component(512)
        .max_memories_per_component(16)
        .max_memories_per_module(16)
        .max_tables_per_component(64)
        .max_tables_per_module(16)
        .max_core_instance_size(16 * MIB as usize)
        .max_component_instance_size(64 * MIB as usize)
        .max_memory_size(limits::MEMORY as usize)
        .table_elements(1 << 18)
        .pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(resident as usize)
        .table_keep_resident(resident as usize);
    pool
}

/// The sandbox of one node.
pub struct Runtime {
    pub(crate) engine: Engine,
    pub(crate) linker: Linker<Sandbox>,
    /// Changes with Wasmtime's version, its settings and the CPU's features.
    pub(crate) fingerprint: Digest,
    pub(crate) lanes: Lanes,
    pub(crate) memory: Pool,
    pub(crate) compile_limits: CompileLimits,
    pub(crate) compilers: Semaphore,
    pub(crate) compilations: AtomicU64,
}

/// One app's part of the node's memory and processors.
pub struct Share {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) memory: Pool,
    pub(crate) turns: Turns,
}

impl Runtime {
    /// A sandbox whose calls together hold at most `memory` bytes.
    pub fn new(memory: u64, compile_limits: CompileLimits) -> Result<Arc<Self>, String> {
        let build = || {
            let engine = Engine::new(config().allocation_strategy(InstanceAllocationStrategy::Pooling(pool())))?;
            let mut settings = Fingerprint::default();
            engine.precompile_compatibility_hash().hash(&mut settings);
            wasmtime::error::Ok(Self {
                linker: crate::imports::linker(&engine)?,
                fingerprint: settings.0.finish(),
                lanes: Lanes::start(&engine)?,
                engine,
                memory: Pool::new(memory),
                compile_limits,
                compilers: Semaphore::new(limits::COMPILERS),
                compilations: AtomicU64::new(0),
            })
        };
        build().map(Arc::new).map_err(|cause| format!("cannot set up the sandbox: {cause:#}"))
    }

    /// The share of one app. It may take half of the node's memory, so that no app can take all.
    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { runtime: self.clone(), memory: Pool::new(self.memory.limit() / 2), turns: self.lanes.turns() })
    }

    /// How many components this run has compiled.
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
