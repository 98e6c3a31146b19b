//! Machine code, linked against the node's imports and its plugins.

use std::borrow::Cow;
use std::sync::Arc;

use cloister_plugin::import_name;
use cloister_state::StoreError;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::limits::size;
use wasmtime::component::{Component, Instance, InstancePre, Linker};
use wasmtime::{Module, Store};
use wasmtime_wasi::{p2, p3};
use wasmtime_wasi_http as http;

use crate::compiler::Header;
use crate::engine::{Flavour, INSTANCE_BYTES, Runtime, SLOTS_PER_CALL, TABLES_PER_SLOT};
use crate::load::Mapped;
use crate::sandbox::Sandbox;
use crate::snapshot::Resume;
use crate::state;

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
pub(crate) struct Code {
    pub pre: InstancePre<Sandbox>,
    pub entry: Entry,
    pub flavour: Flavour,
    /// What one instance takes of the pool.
    pub slots: u32,
    /// The most that it takes of the node's memory, besides its memories and tables.
    pub weight: u64,
    resume: Option<Resume>,
    initial_memory: u64,
    _held: (Mapped<Component>, Vec<Arc<Mapped<Module>>>),
}

/// What a component exports.
pub(crate) enum Entry {
    HandlerP2(http::p2::bindings::ProxyIndices),
    HandlerP3(http::p3::bindings::ServiceIndices),
    CommandP2(p2::bindings::CommandIndices),
    CommandP3(p3::bindings::CommandIndices),
}

impl Code {
    /// `plugins` are those of `header`, in its order.
    pub fn link(
        runtime: &Runtime,
        header: &Header,
        component: Mapped<Component>,
        plugins: Vec<Arc<Mapped<Module>>>,
        is_snapshot: bool,
    ) -> Result<Self, CodeError> {
        // The pool weighs only the modules that a component defines. A stub's word is not taken for its plugin.
        let weights = header.instances.iter().zip(&plugins).map(|(count, plugin)| count.saturating_mul(plugin.weight));
        let weight = weights.fold(0, u64::saturating_add);
        if weight > INSTANCE_BYTES {
            let (weight, limit) = (size(weight), size(INSTANCE_BYTES));
            return Err(CodeError::Invalid(format!(
                "the instances of its plugins need {weight} for their functions, globals and segments, \
                 which is over the limit of {limit}; instantiate fewer or smaller modules"
            )));
        }
        let invalid = |what: &str, cause: wasmtime::Error| CodeError::Invalid(format!("{what}: {cause:#}"));
        let link = |mut linker: Cow<Linker<Sandbox>>| {
            for (digest, plugin) in header.plugins.iter().zip(&plugins) {
                linker.to_mut().root().module(&import_name(*digest), &plugin.code)?;
            }
            linker.instantiate_pre(&component.code)
        };
        let linker = runtime.linker(header.flavour);
        let pre = link(Cow::Borrowed(linker))
            .or_else(|cause| state::other_draft(linker).and_then(|other| link(Cow::Owned(other))).map_err(|_| cause))
            .map_err(|cause| invalid("it has an import that this node does not offer", cause))?;
        let entry = (http::p3::bindings::ServiceIndices::new(&pre).map(Entry::HandlerP3))
            .or_else(|_| http::p2::bindings::ProxyIndices::new(&pre).map(Entry::HandlerP2))
            .or_else(|_| p3::bindings::CommandIndices::new(&pre).map(Entry::CommandP3))
            .or_else(|_| p2::bindings::CommandIndices::new(&pre).map(Entry::CommandP2))
            .map_err(|_| {
                CodeError::Invalid(
                    "it exports neither a `wasi:http` handler nor `wasi:cli/run`, of WASI 0.2 or 0.3".into(),
                )
            })?;
        let mapped = component.code.initialize_copy_on_write_image();
        mapped.map_err(|cause| CodeError::Busy(format!("cannot map the code: {cause:#}")))?;
        let resume = is_snapshot.then(|| Resume::new(&component.code, &header.handles)).transpose();
        // With plugins this is not known, and the sandbox holds an instance to the least.
        let needs = component.code.resources_required();
        let slots = needs.map_or(0, |needs| needs.num_memories.max(needs.num_tables.div_ceil(TABLES_PER_SLOT)));
        Ok(Self {
            pre,
            entry,
            flavour: header.flavour,
            slots: slots.max(SLOTS_PER_CALL),
            weight: weight.saturating_add(header.weight),
            resume: resume.map_err(|cause| invalid("its snapshot is not usable", cause))?,
            initial_memory: header.initial_memory,
            _held: (component, plugins),
        })
    }

    /// Checks that an instance can start within `memory` bytes.
    pub fn fits(&self, memory: u64) -> Result<(), CodeError> {
        if self.initial_memory <= memory {
            return Ok(());
        }
        let (needed, memory) = (size(self.initial_memory), size(memory));
        Err(CodeError::Invalid(format!("it starts with {needed} of memory, and its `memory` is {memory}")))
    }

    pub fn is_command(&self) -> bool {
        matches!(self.entry, Entry::CommandP2(_) | Entry::CommandP3(_))
    }

    /// An instance that is ready for its call.
    pub async fn instantiate(&self, store: &mut Store<Sandbox>) -> wasmtime::Result<Instance> {
        let instance = self.pre.instantiate_async(&mut *store).await?;
        if let Some(resume) = &self.resume {
            Box::pin(resume.run(store, &instance)).await?;
        }
        Ok(instance)
    }
}
