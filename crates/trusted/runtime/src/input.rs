//! A request's body on its way into a function.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use parking_lot::Mutex;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::meter::{Failure, Meter};

/// What a function can take as a request's body.
pub trait Input: Body<Data = Bytes> + Send + Unpin + 'static {}

impl<B: Body<Data = Bytes> + Send + Unpin + 'static> Input for B {}

/// Counts a body, and fails the call if it is too long or breaks off. A function that ignores the
/// error thus cannot answer as if it had seen the whole request.
pub(crate) struct Metered<B> {
    pub body: B,
    pub meter: Arc<Meter>,
    pub limit: u64,
}

impl<B: Input> Body for Metered<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)) else { return Poll::Ready(None) };
        let Ok(frame) = frame else {
            self.meter.fail(Failure::Interrupted);
            return Poll::Ready(Some(Err(Error::ConnectionTerminated)));
        };
        let length = frame.data_ref().map_or(0, |bytes| bytes.len() as u64);
        if self.meter.consumed.load(Relaxed) + length > self.limit {
            self.meter.fail(Failure::InputTooLarge(self.limit));
            return Poll::Ready(Some(Err(Error::HttpRequestBodySize(Some(self.limit)))));
        }
        self.meter.consumed.fetch_add(length, Relaxed);
        Poll::Ready(Some(Ok(frame)))
    }
}

/// A body that ends with its call. An instance that lives on could otherwise hold up the connection and the receipt.
#[derive(Clone)]
pub(crate) struct Lent(Arc<Mutex<Option<WasiBody>>>);

impl Lent {
    pub fn new(body: WasiBody) -> Self {
        Self(Arc::new(Mutex::new(Some(body))))
    }

    pub fn take_back(self) {
        self.0.lock().take();
    }
}

impl Body for Lent {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let gone = Poll::Ready(Some(Err(Error::ConnectionTerminated)));
        self.0.lock().as_mut().map_or(gone, |body| Pin::new(body).poll_frame(cx))
    }
}
