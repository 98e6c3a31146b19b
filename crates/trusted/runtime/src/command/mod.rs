//! Runs a WASI command for one request: the body on stdin, and the answer from stdout.

mod stdin;
mod stdout;

use std::pin::pin;
use std::time::Duration;

use cloister_wire::api::shared_header::IDEMPOTENCY_KEY;
use cloister_wire::stdio::Channel;
use futures::future::{Either, select};
use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use stdin::Stdin;
use stdout::Pipe;
use wasmtime::{Result, Store};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use crate::call::Job;
use crate::code::{Code, Entry};
use crate::instance::{conclude, exit_code};
use crate::meter::Failure;
use crate::sandbox::Sandbox;
use crate::spares::Warm;

/// How long a command's first output is held back, so that a prompt failure is still a 500.
const HOLD: Duration = Duration::from_millis(250);
/// What a shell reports for a program that aborted, and `wasmtime run` for a trap.
const TRAPPED: u8 = 134;

pub(crate) async fn run(Job { function, meter, console, request, head }: Job, stdio: bool) -> Option<Warm> {
    let pipe = Pipe::default();
    let mut wasi = WasiCtxBuilder::new();
    // The little that a command learns of the request, under CGI's names (RFC 3875).
    wasi.env("REQUEST_METHOD", request.method().as_str()).env("PATH_INFO", request.uri().path());
    wasi.env("QUERY_STRING", request.uri().query().unwrap_or_default());
    let identity = ["REMOTE_USER", "HTTP_CLOISTER_SUBJECT", "HTTP_CLOISTER_CLAIMS"]
        .into_iter()
        .zip(cloister_wire::api::header::IDENTITY);
    for (variable, header) in
        identity.chain([("CONTENT_TYPE", CONTENT_TYPE), ("HTTP_IDEMPOTENCY_KEY", IDEMPOTENCY_KEY)])
    {
        if let Some(value) = request.headers().get(header).and_then(|value| value.to_str().ok()) {
            wasi.env(variable, value);
        }
    }
    if stdio {
        wasi = WasiCtxBuilder::new();
        wasi.stdout(pipe.writer(Some(Channel::Stdout))).stderr(pipe.writer(Some(Channel::Stderr)));
    } else {
        wasi.stdout(pipe.writer(None)).stderr(console.stderr());
    }
    wasi.stdin(Stdin::new(request.into_body()));
    let mut store = Sandbox::store(function.clone(), meter.clone(), console, wasi);

    let mut head = Some(head);
    let mut answer = || head.take().map(|head| head.send(Response::new(pipe.body().boxed_unsync())));
    let worth_sending = async {
        if !stdio {
            pipe.started().await;
            let _ = tokio::time::timeout(HOLD, pipe.filled()).await;
        }
    };
    let mut result = match select(pin!(main(&mut store, &function.code)), pin!(worth_sending)).await {
        Either::Left((result, _)) => result,
        Either::Right(((), main)) => {
            answer();
            main.await
        }
    };
    if stdio && meter.failure().is_none() {
        let code = result.as_ref().map_or_else(exit_code, |()| Some(0));
        if let (None, Err(trap)) = (code, &result) {
            pipe.push(Some(Channel::Stderr), format!("error: {trap:#}\n").as_bytes());
        }
        pipe.push(Some(Channel::Exit), &[code.unwrap_or(TRAPPED)]);
        result = Ok(());
    }
    conclude(&store, result);
    answer();
    None
}

async fn main(store: &mut Store<Sandbox>, code: &Code) -> Result<()> {
    let instance = code.instantiate(store).await?;
    let status = match &code.entry {
        Entry::CommandP2(exports) => exports.load(&mut *store, &instance)?.wasi_cli_run().call_run(store).await?,
        Entry::CommandP3(exports) => {
            let instance = exports.load(&mut *store, &instance)?;
            store.run_concurrent(async |store| instance.wasi_cli_run().call_run(store).await).await??
        }
        Entry::HandlerP2(_) | Entry::HandlerP3(_) => return Err(Failure::NoAnswer.into()),
    };
    status.map_err(|()| I32Exit(1).into())
}
