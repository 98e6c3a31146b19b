//! The handles that start-up code leaves open, and how each instance gets them back.
//!
//! A C library opens its standard streams and its folders once, and keeps their numbers in its memory. Wasmtime
//! gives out those numbers and the slots of the node's own table in the same order, so one tells the other.

use cloister_plugin::RESUME;
use cloister_wire::limits;
use serde::{Deserialize, Serialize};
use wasmtime::component::{Component, ComponentExportIndex, Instance, Resource};
use wasmtime::error::Context;
use wasmtime::{Result, Store};
use wasmtime_wasi::cli::WasiCliView;
use wasmtime_wasi::p2::bindings::cli::{stderr, stdin, stdout};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, StreamError, subscribe};

use crate::sandbox::Sandbox;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Handle {
    /// One of the folders that a call starts from.
    Folder(usize),
    Stdin,
    Stdout,
    Stderr,
    /// Tells when one of those streams takes more.
    Pollable,
}

impl Handle {
    /// The interface that has its type, and that type.
    pub fn resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Folder(_) => ("wasi:filesystem/types@", "descriptor"),
            Self::Stdin => ("wasi:io/streams@", "input-stream"),
            Self::Stdout | Self::Stderr => ("wasi:io/streams@", "output-stream"),
            Self::Pollable => ("wasi:io/poll@", "pollable"),
        }
    }

    /// The export of a snapshot that takes handles of that type.
    pub fn export(resource: &str) -> String {
        format!("cloister-adopt-{resource}")
    }
}

/// The handle for each slot, up to the last that is in use. A free slot before that gets a spare one.
pub(super) fn left_open(sandbox: &mut Sandbox) -> Result<Vec<Handle>> {
    let mut handles = Vec::new();
    for slot in 0..limits::HANDLES as u32 {
        let Ok(entry) = sandbox.table.get_any_mut(slot) else { continue };
        let handle = if entry.is::<DynPollable>() {
            Some(Handle::Pollable)
        } else if let Some(stream) = entry.downcast_mut::<DynOutputStream>() {
            sandbox.console.stream_behind(stream).map(|at| [Handle::Stdout, Handle::Stderr][at])
        } else if let Some(stream) = entry.downcast_mut::<DynInputStream>() {
            // Start-up has no input, so that stream is at its end.
            matches!(stream.read(1), Err(StreamError::Closed)).then_some(Handle::Stdin)
        } else {
            sandbox.root_in(slot).map(Handle::Folder)
        };
        handles.resize(
            slot as usize + 1,
            handle.context("it left a file or another handle open, which no snapshot holds")?,
        );
    }
    Ok(handles)
}

/// What an instance of a snapshot does before its call.
pub(crate) struct Resume {
    handles: Vec<(Handle, ComponentExportIndex)>,
    export: Option<ComponentExportIndex>,
}

impl Resume {
    pub fn new(component: &Component, handles: &[Handle]) -> Result<Self> {
        let export = |handle: &Handle| component.get_export_index(None, Handle::export(handle.resource().1).as_str());
        let handles = handles.iter().map(|handle| Some((*handle, export(handle)?))).collect::<Option<_>>();
        Ok(Self { handles: handles.context("it takes no handles")?, export: component.get_export_index(None, RESUME) })
    }

    pub async fn run(&self, store: &mut Store<Sandbox>, instance: &Instance) -> Result<()> {
        for (handle, export) in &self.handles {
            let sandbox = store.data_mut();
            match *handle {
                Handle::Folder(at) => adopt(sandbox.root(at)?, store, instance, export).await,
                Handle::Stdin => adopt(stdin::Host::get_stdin(&mut sandbox.cli())?, store, instance, export).await,
                Handle::Stdout => adopt(stdout::Host::get_stdout(&mut sandbox.cli())?, store, instance, export).await,
                Handle::Stderr => adopt(stderr::Host::get_stderr(&mut sandbox.cli())?, store, instance, export).await,
                Handle::Pollable => {
                    let stream = stdout::Host::get_stdout(&mut sandbox.cli())?;
                    adopt(subscribe(&mut sandbox.table, stream)?, store, instance, export).await
                }
            }?;
        }
        let Some(export) = self.export else { return Ok(()) };
        instance.get_typed_func::<(), ()>(&mut *store, export)?.call_async(store, ()).await
    }
}

async fn adopt<T: 'static>(
    handle: Resource<T>,
    store: &mut Store<Sandbox>,
    instance: &Instance,
    export: &ComponentExportIndex,
) -> Result<()> {
    instance.get_typed_func::<_, ()>(&mut *store, export)?.call_async(store, (handle,)).await
}
