//! `cloister call`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cloister_client::body::{self, Body};
use cloister_client::{Callee, Error, Result, Target, check_answer};
use cloister_crypto::{Hasher, PublicKey};
use cloister_verify::{Expected, Policy};
use cloister_wire::AppId;
use cloister_wire::api::header;
use cloister_wire::manifest::Version;
use cloister_wire::receipt::{CallId, Receipt};
use futures::TryStreamExt;
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::Context;
use crate::output::note;

const CHUNK: usize = 256 * 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// The function or workflow, and the path that it sees
    #[arg(value_name = "APP/NAME[/PATH]")]
    target: Target,
    /// The request's body: text, a file, or @- for stdin
    #[arg(long, short, value_name = "TEXT|@FILE", allow_hyphen_values = true)]
    data: Option<OsString>,
    /// A header, as "Name: value" (may be repeated)
    #[arg(long, short = 'H', value_parser = parse_header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The method [default: GET, or POST with --data]
    #[arg(long, short = 'X')]
    method: Option<Method>,
    /// Send nothing unless the app belongs to this key
    #[arg(long, value_name = "KEY")]
    owner: Option<PublicKey>,
    /// Have the node refuse the call unless the app runs this version
    #[arg(long, value_name = "HEX")]
    version: Option<Version>,
    /// Call with this token, or JWT
    #[arg(long, env = "CLOISTER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Fetch the call's receipt, check it, and write it to this file
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Queue the call, and print its id for `cloister result`
    #[arg(long = "async", conflicts_with = "receipt")]
    queued: bool,
    /// With --async: if no node answers, leave the sealed request at this host
    #[arg(long, value_name = "URL", env = "CLOISTER_INBOX")]
    inbox: Option<String>,
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let (name, value) = text.split_once(':').ok_or("write it as \"Name: value\"")?;
    let name = name.trim().parse().map_err(|cause| format!("{cause}"))?;
    Ok((name, value.trim().parse().map_err(|cause| format!("{cause}"))?))
}

pub async fn call(context: &Context, arguments: Arguments) -> Result<()> {
    let Arguments { target, data, header: headers, method, owner, version, token, receipt, queued, inbox } = arguments;
    let method = method.unwrap_or(if data.is_some() { Method::POST } else { Method::GET });
    let sent = Arc::new(Mutex::new(receipt.as_ref().map(|_| Hasher::default())));
    let mut request = with_body(data, sent.clone()).await?;
    (*request.method_mut(), *request.uri_mut()) = (method, target.path.clone().into());
    headers.into_iter().for_each(|(name, value)| _ = request.headers_mut().append(name, value));
    for (name, value) in [
        (header::VERSION, version.map(|it| it.to_string())),
        (AUTHORIZATION, token.map(|it| format!("Bearer {}", it.trim()))),
    ] {
        let value = value.map(HeaderValue::try_from).transpose().map_err(|_| Error::usage("--token is no token"))?;
        request.headers_mut().extend(value.map(|value| (name, value)));
    }
    if queued {
        return super::queue::submit(context, &target, owner, inbox, request).await;
    }
    if let Some(path) = &receipt {
        // A call cannot be taken back, so learn first whether its receipt can be kept.
        let folder = std::path::absolute(path).ok().filter(|path| !path.is_dir());
        let folder = folder.as_deref().and_then(Path::parent).ok_or_else(|| Error::file(path, "it is a folder"))?;
        tempfile::tempfile_in(folder).map_err(|cause| Error::file(path, cause))?;
        request.headers_mut().insert(header::RECEIPT, HeaderValue::from_static("1"));
    }

    let mut callee = Callee { app: target.app.clone(), owner, open: None };
    let response = context.client()?.call(&mut callee, request, |_, _| Ok(())).await?;
    let (connection, app) = callee.open.ok_or_else(|| Error::failed("the connection has gone"))?;
    let status = response.status();
    let id = response.headers().get(header::CALL).and_then(|id| id.to_str().ok()?.parse::<CallId>().ok());
    let mut output = receipt.as_ref().map(|_| Hasher::default());
    let is_writing = response.headers().contains_key(header::WRITING);
    let delivered = deliver(response, &mut output).await;
    if is_writing && let Err(error @ Error { moved: None, .. }) = connection.renew_marks(&target.app).await {
        note(format!("warning: no mark covers what the call wrote after its headers: {error}"));
    }

    // A call that failed has a receipt too. One that was refused before it ran has none.
    if let Some(path) = receipt.filter(|_| id.is_some() || delivered.is_ok()) {
        let id = id.ok_or_else(|| Error::trust("the node gave no receipt"))?;
        // The upload can outlast the answer. It is over once the receipt exists.
        let receipt = connection.receipt(&target.app, id).await?;
        let expected = Expected {
            owner,
            version,
            input: sent.lock().take(),
            output: output.filter(|_| delivered.is_ok()),
            ..Expected::default()
        };
        check_receipt(&connection.cluster().policy, &receipt, (&target, app, id), expected)?;
        cloister_client::write_whole(&path, &receipt.encode())?;
    }
    delivered?;
    if status.is_client_error() || status.is_server_error() {
        return Err(Error::failed(format!("the function answered {status}")));
    }
    Ok(())
}

/// A request whose body is read as it is sent, and hashed on the way if `sent` holds a hasher.
async fn with_body(data: Option<OsString>, sent: Arc<Mutex<Option<Hasher>>>) -> Result<Request<Body>> {
    let Some(data) = data.map(OsString::into_vec) else { return Ok(Request::new(body::empty())) };
    let (reader, length): (Box<dyn AsyncRead + Send + Unpin>, _) = match data.strip_prefix(b"@") {
        None => (Box::new(std::io::Cursor::new(data.clone())), Some(data.len() as u64)),
        Some(b"-") => (Box::new(tokio::io::stdin()), None),
        Some(path) => {
            let path = PathBuf::from(OsString::from_vec(path.into()));
            let file = tokio::fs::File::open(&path).await.map_err(|cause| Error::file(&path, cause))?;
            let metadata = file.metadata().await.map_err(|cause| Error::file(&path, cause))?;
            if metadata.is_dir() {
                return Err(Error::file(&path, "it is a folder"));
            }
            // Pipes, and the files of /proc, report no length.
            (Box::new(file), Some(metadata.len()).filter(|length| *length > 0))
        }
    };
    let hash = move |chunk: &Bytes| sent.lock().iter_mut().for_each(|hasher| hasher.update(chunk));
    let mut request = Request::new(body::streamed(ReaderStream::with_capacity(reader, CHUNK).inspect_ok(hash)));
    request.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    Ok(request)
}

/// Copies the function's answer to stdout.
async fn deliver(response: Response<Incoming>, hasher: &mut Option<Hasher>) -> Result<()> {
    let (mut chunks, mut stdout) = (check_answer(response).await?.into_data_stream(), tokio::io::stdout());
    let cut_short = |cause| Error::broken(cause).help("the output is incomplete; the app's log may say why");
    while let Some(chunk) = chunks.try_next().await.map_err(cut_short)? {
        hasher.iter_mut().for_each(|hasher| hasher.update(&chunk));
        let written = stdout.write_all(&chunk).await.and(stdout.flush().await);
        written.map_err(|cause| Error::failed(format!("cannot write to stdout: {cause}")))?;
    }
    Ok(())
}

fn check_receipt(
    policy: &Policy,
    receipt: &Receipt,
    (target, app, call): (&Target, AppId, CallId),
    mut expected: Expected,
) -> Result<()> {
    let stated = policy.verify_receipt(receipt, Expected::default())?;
    if (stated.app, stated.claims.call, &stated.claims.function) != (app, call.digest(), &target.function) {
        return Err(Error::trust("the node gave the receipt of another call"));
    }
    if !stated.claims.input.whole {
        note(format!("warning: the receipt covers only the first {} bytes of the input", stated.claims.input.bytes));
        expected.input = None;
    }
    policy.verify_receipt(receipt, expected)?;
    Ok(())
}
