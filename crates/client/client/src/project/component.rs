//! Makes a component of a WebAssembly file.
//!
//! A node runs only components. A preview 1 module is wrapped here, so that the code for that stays
//! out of what everyone must trust.

use std::path::Path;

use cloister_wire::limits;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as PREVIEW1, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER as ADAPTER,
};
use wit_component::ComponentEncoder;

use super::read_file;
use crate::{Error, Result};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let wasm = read_file(path, limits::ARTIFACT)?;
    match wasm[..] {
        // After the magic number and the version comes the layer: 0 for a module, 1 for a component.
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(wasm),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => ComponentEncoder::default()
            .module(&wasm)
            .and_then(|encoder| encoder.adapter(PREVIEW1, ADAPTER)?.encode())
            .map_err(|cause| Error::file(path, format!("this module cannot run as a WASI command: {cause:#}"))),
        _ => Err(Error::file(path, "it is not a WebAssembly file")
            .help("build it for the target wasm32-wasip2, or wasm32-wasip1 for a command")),
    }
}
