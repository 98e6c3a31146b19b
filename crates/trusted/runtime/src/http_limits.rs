//! Bounds the two strings of a request that Wasmtime would keep at any length.

use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi_http::{WasiHttpView, p2, p3};

use crate::sandbox::Sandbox;

/// Longer than any method, and than any DNS name with a port.
const LONGEST: usize = 1024;

macro_rules! shadow {
    ($linker:expr, $interface:literal, $name:literal, $types:path, $host:ident, $request:ident) => {{
        use $types as types;
        type Arguments<T> = (Resource<types::$request>, T);
        let mut instance = $linker.instance($interface)?;
        instance.func_wrap(
            concat!("[method]", $name, ".set-method"),
            |mut store: StoreContextMut<'_, Sandbox>, (request, method): Arguments<types::Method>| match method {
                types::Method::Other(text) if text.len() > LONGEST => Ok((Err(()),)),
                method => Ok((types::$host::set_method(&mut store.data_mut().http(), request, method)?,)),
            },
        )?;
        instance.func_wrap(
            concat!("[method]", $name, ".set-authority"),
            |mut store: StoreContextMut<'_, Sandbox>, (request, text): Arguments<Option<String>>| match text {
                Some(text) if text.len() > LONGEST => Ok((Err(()),)),
                text => Ok((types::$host::set_authority(&mut store.data_mut().http(), request, text)?,)),
            },
        )
    }};
}

pub(crate) fn add_p2(linker: &mut Linker<Sandbox>) -> Result<()> {
    shadow!(
        linker,
        "wasi:http/types@0.2.12",
        "outgoing-request",
        p2::bindings::http::types,
        HostOutgoingRequest,
        OutgoingRequest
    )
}

pub(crate) fn add_p3(linker: &mut Linker<Sandbox>) -> Result<()> {
    shadow!(linker, "wasi:http/types@0.3.0", "request", p3::bindings::http::types, HostRequest, Request)
}
