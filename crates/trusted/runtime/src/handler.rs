//! Runs a `wasi:http` component for one request.

use std::future::poll_fn;
use std::sync::Arc;

use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wasmtime::{Result, Store};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::p3::bindings::ServicePre;
use wasmtime_wasi_http::{WasiBody, WasiHttpView, p3};

use crate::call::{Head, Job, conclude};
use crate::code::Entry;
use crate::meter::Failure;
use crate::sandbox::Sandbox;

pub(crate) async fn run(Job { function, meter, console, request, head }: Job) {
    let mut wasi = WasiCtxBuilder::new();
    wasi.stdout(console.stdout()).stderr(console.stderr());
    let mut store = Sandbox::store(function.clone(), meter, console, wasi);
    let result = match &function.code.entry {
        Entry::HandlerP2(code) => run_p2(&mut store, code, request, head).await,
        // Boxed, so that the common case need not make room for it.
        Entry::HandlerP3(code) => Box::pin(run_p3(&mut store, code, request, head)).await,
        Entry::CommandP2(_) | Entry::CommandP3(_) => Err(Failure::NoAnswer.into()),
    };
    conclude(&store, result);
}

async fn run_p2(
    store: &mut Store<Sandbox>,
    code: &ProxyPre<Sandbox>,
    request: Request<WasiBody>,
    head: Head,
) -> Result<()> {
    let console = store.data().console.clone();
    let answered = Arc::new(Mutex::new(false));
    let request = store.data_mut().http().new_incoming_request(Scheme::Https, request)?;
    let response = store.data_mut().http().new_response_outparam_from_callback({
        let answered = answered.clone();
        move |response| match response {
            Ok(response) => *answered.lock() = head.send(response).is_ok(),
            Err(code) => console.log("node", "the function answered with an error", &code.to_string()),
        }
    })?;
    let instance = code.instantiate_async(&mut *store).await?;
    instance.wasi_http_incoming_handler().call_handle(&mut *store, request, response).await?;
    if *answered.lock() { Ok(()) } else { Err(Failure::NoAnswer.into()) }
}

async fn run_p3(
    store: &mut Store<Sandbox>,
    code: &ServicePre<Sandbox>,
    request: Request<WasiBody>,
    head: Head,
) -> Result<()> {
    let (request, request_read) = p3::Request::from_http(store.data_mut().http().hooks, request);
    let instance = code.instantiate_async(&mut *store).await?;
    let call = store.run_concurrent(async |store| {
        let response = instance.handle(store, request).await?;
        let response = response.map_err(|code| wasmtime::Error::new(code).context(Failure::NoAnswer))?;
        let response = store.with(|store| response.into_http(store, request_read))?;
        // The store moves the body's bytes, so it has to run for as long as the body exists.
        let (alive, dropped) = oneshot::channel::<()>();
        let _ = head.send(response.map(|body| {
            let hold = move |error| {
                let _ = &alive;
                error
            };
            body.map_err(hold).boxed_unsync()
        }));
        let _ = dropped.await;
        poll_fn(|cx| store.poll_no_interesting_tasks(cx)).await;
        Ok(())
    });
    call.await?
}
