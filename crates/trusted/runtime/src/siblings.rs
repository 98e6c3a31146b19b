//! A function's requests to other functions of its app, which never leave the node.

use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::{Label, api};
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::sync::OwnedSemaphorePermit;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::gate::Gated;
use crate::meter::{Failure, Meter};

/// A body on its way from one function to another.
pub type Flow = UnsyncBoxBody<Bytes, Failure>;

/// The other functions of an app, as one call reaches them.
pub trait Siblings: Send + Sync {
    /// Calls one. If that fails, the answer says why, as it would to any caller.
    fn call(&self, function: Label, request: Request<Flow>) -> BoxFuture<'static, Response<Flow>>;
}

/// The function that `uri` names, if it names one.
pub(crate) fn named(uri: &Uri) -> Option<&str> {
    uri.host()?.strip_suffix(api::SIBLINGS)
}

/// `slot` is held until the answer has been read or dropped.
pub(crate) async fn send(
    meter: Arc<Meter>,
    function: Label,
    request: Request<WasiBody>,
    slot: OwnedSemaphorePermit,
) -> Result<Response<WasiBody>, Error> {
    let siblings = meter.siblings.clone().ok_or(Error::HttpRequestDenied)?;
    meter.settle().await.map_err(|_| Error::ConnectionTerminated)?;
    let request = request.map(|body| Gated::new(body, meter).map_err(|_| Failure::Interrupted).boxed_unsync());
    let broken = move |_| {
        let _ = &slot;
        Error::HttpResponseIncomplete
    };
    Ok(siblings.call(function, request).await.map(|body| body.map_err(broken).boxed_unsync()))
}
