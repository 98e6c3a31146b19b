//! From an app's components to code that can run, by way of the sealed cache.

use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::{Digest, Name, Purpose};
use cloister_state::{Shelf, StoreError};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::limits::size;
use wasmtime::Engine;
use wasmtime::component::{Component, Linker};
use wasmtime_wasi::{p2, p3};
use wasmtime_wasi_http as http;

use crate::compiler::Compiled;
use crate::engine::{SLOTS_PER_CALL, TABLES_PER_SLOT};
use crate::sandbox::Sandbox;
use crate::share::{Lease, Share};
use crate::state;

const WASM_PAGE: u64 = 64 << 10;

/// Why there is no code to run.
#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    /// The component is at fault.
    #[error("{0}")]
    Invalid(String),
    /// The node is.
    #[error("{0}")]
    Busy(String),
    /// The host is.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl CodeError {
    /// The problem to report for the function called `function`.
    pub fn about(self, function: impl std::fmt::Display) -> Problem {
        match self {
            Self::Invalid(cause) => Cause::Invalid.because(format!("function `{function}`: {cause}")),
            Self::Busy(cause) => Cause::Unavailable.because(cause),
            Self::Store(cause) => cause.into(),
        }
    }
}

/// A component that is compiled and linked.
pub struct Code {
    pub(crate) entry: Entry,
    pub(crate) engine: Engine,
    /// What one instance takes of the pool.
    pub(crate) slots: u32,
    initial_memory: u64,
    _memory: Lease,
}

/// Counts code or files against an app's share, for as long as they are loaded.
pub(crate) fn hold(share: &Arc<Share>, bytes: usize) -> Result<Lease, CodeError> {
    let full = || CodeError::Busy("the app's code and files do not fit in its share of the node's memory".into());
    share.lease(|budget| &budget.memory, bytes as u64).ok_or_else(full)
}

/// What a component exports.
pub(crate) enum Entry {
    HandlerP2(http::p2::bindings::ProxyPre<Sandbox>),
    HandlerP3(http::p3::bindings::ServicePre<Sandbox>),
    CommandP2(p2::bindings::CommandPre<Sandbox>),
    CommandP3(p3::bindings::CommandPre<Sandbox>),
}

impl Code {
    /// Checks that an instance can start within `memory` bytes.
    pub fn fits(&self, memory: u64) -> Result<(), CodeError> {
        if self.initial_memory <= memory {
            return Ok(());
        }
        let (needed, memory) = (size(self.initial_memory), size(memory));
        Err(CodeError::Invalid(format!("it starts with {needed} of memory, and its `memory` is {memory}")))
    }

    pub(crate) fn is_command(&self) -> bool {
        matches!(self.entry, Entry::CommandP2(_) | Entry::CommandP3(_))
    }
}

/// The only two origins from which bytes become machine code.
enum Trusted {
    Compiled(Arc<Compiled>),
    /// Opened from a shelf for machine code, on which only [`Library::compile`] puts anything.
    Cached(Bytes),
}

/// The machine code of one app.
pub struct Library {
    share: Arc<Share>,
    cache: Shelf,
}

impl Library {
    /// The library that caches on `cache`.
    ///
    /// # Panics
    /// If the shelf is sealed for anything but machine code.
    pub fn new(share: Arc<Share>, cache: Shelf) -> Self {
        assert!(matches!(cache.purpose(), Purpose::MachineCode));
        Self { share, cache }
    }

    /// The cached code of a component, if this engine on this kind of CPU has compiled it before.
    pub async fn cached(&self, component: Digest, what: &str) -> Result<Option<Code>, CodeError> {
        let Some(bytes) = self.cache.get(self.name(component), what).await? else { return Ok(None) };
        self.link(Trusted::Cached(bytes)).await.map(Some)
    }

    /// Compiles a component and caches the result. The code can run even if the host did not take it.
    pub async fn compile(&self, component: &[u8]) -> Result<(Code, Result<(), StoreError>), CodeError> {
        let compiled = Arc::new(self.share.runtime.compile(component).await?);
        let code = self.link(Trusted::Compiled(compiled.clone())).await?;
        let name = self.name(Digest::of(component));
        let stored = async {
            self.cache.delete(name).await?;
            self.cache.put(name, compiled.bytes()).await
        };
        Ok((code, stored.await))
    }

    /// Drops from the cache all but the code of `components`.
    pub async fn keep_only(&self, components: impl Iterator<Item = Digest>) -> Result<(), StoreError> {
        self.cache.keep_only(&components.map(|component| self.name(component)).collect()).await
    }

    fn name(&self, component: Digest) -> Name {
        self.cache.name(&[&component.0, &self.share.runtime.fingerprint.0])
    }

    async fn link(&self, code: Trusted) -> Result<Code, CodeError> {
        let share = self.share.clone();
        let linked = tokio::task::spawn_blocking(move || link(&share, &code)).await;
        linked.map_err(|_| CodeError::Busy("the node could not load the code".into()))?
    }
}

fn link(share: &Arc<Share>, code: &Trusted) -> Result<Code, CodeError> {
    let invalid = |what: &str, cause: wasmtime::Error| CodeError::Invalid(format!("{what}: {cause:#}"));
    let bytes = match code {
        Trusted::Compiled(compiled) => compiled.bytes(),
        Trusted::Cached(bytes) => bytes,
    };
    let (runtime, memory) = (&share.runtime, hold(share, bytes.len())?);
    #[expect(unsafe_code)]
    // SAFETY: the bytes must be what Wasmtime's compiler wrote. They come either from this node's
    // compiler, or from a seal that only a node of this cluster can make, and that one makes only
    // over its compiler's output. The seal's place names the component and the engine's settings.
    let load = |linker: &Linker<Sandbox>| unsafe { Component::deserialize(linker.engine(), bytes) };
    // An engine refuses code that was compiled for the other.
    let [plain, concurrent] = &runtime.linkers;
    let loaded = load(plain).map(|code| (code, plain)).or_else(|_| load(concurrent).map(|code| (code, concurrent)));
    let (component, linker) = loaded.map_err(|cause| invalid("it does not fit the sandbox", cause))?;
    let linked = linker.instantiate_pre(&component).or_else(|cause| {
        state::other_draft(linker).and_then(|linker| linker.instantiate_pre(&component)).map_err(|_| cause)
    });
    let linked = linked.map_err(|cause| invalid("it has an import that this node does not offer", cause))?;
    let entry = (http::p3::bindings::ServicePre::new(linked.clone()).map(Entry::HandlerP3))
        .or_else(|_| http::p2::bindings::ProxyPre::new(linked.clone()).map(Entry::HandlerP2))
        .or_else(|_| p3::bindings::CommandPre::new(linked.clone()).map(Entry::CommandP3))
        .or_else(|_| p2::bindings::CommandPre::new(linked).map(Entry::CommandP2))
        .map_err(|_| {
            CodeError::Invalid("it exports neither a `wasi:http` handler nor `wasi:cli/run`, of WASI 0.2 or 0.3".into())
        })?;
    component
        .initialize_copy_on_write_image()
        .map_err(|cause| CodeError::Busy(format!("cannot map the code: {cause:#}")))?;
    let needs = component.resources_required();
    let slots = needs.as_ref().map_or(0, |needs| needs.num_memories.max(needs.num_tables.div_ceil(TABLES_PER_SLOT)));
    let initial_memory = needs.and_then(|needs| needs.max_initial_memory_size).unwrap_or(0).saturating_mul(WASM_PAGE);
    Ok(Code {
        entry,
        engine: linker.engine().clone(),
        slots: slots.max(SLOTS_PER_CALL),
        initial_memory,
        _memory: memory,
    })
}
