//! An answer's body on its way out of a function.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame, SizeHint};
use wasmtime_wasi_http::WasiBody;

use crate::gate::Gated;
use crate::meter::{Failure, Meter};
use crate::spares::Turn;

/// The body of a function's answer. It ends in an error unless the function's did end properly.
pub struct Answer {
    /// Bytes that the function had written when the headers left.
    gathered: Bytes,
    trailers: Option<Frame<Bytes>>,
    /// `None` once it has ended.
    rest: Option<Gated>,
    meter: Arc<Meter>,
    length: u64,
    limit: u64,
    _turn: Turn,
}

impl Answer {
    /// Most functions have `finished` by now. Their answer leaves in one piece with its length, and
    /// their failure as a status rather than as a broken stream.
    pub(crate) fn start(
        response: Response<WasiBody>,
        meter: Arc<Meter>,
        limit: u64,
        finished: bool,
    ) -> Result<Response<Self>, Failure> {
        let declared =
            response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        if declared.is_some_and(|length| length > limit) {
            meter.fail(Failure::OutputTooLarge(limit));
        }
        if response.status().is_informational() {
            meter.fail(Failure::NoAnswer);
        }
        if let Some(failure) = meter.failure() {
            return Err(failure);
        }
        let mut response = response.map(|rest| Self {
            gathered: Bytes::new(),
            trailers: None,
            rest: Some(Gated::new(rest, meter.clone())),
            meter,
            length: 0,
            limit,
            _turn: None,
        });
        if finished {
            response.body_mut().gather()?;
        }
        Ok(response)
    }

    /// Keeps the instance from another call for as long as this may read from it.
    pub(crate) fn holding(self, turn: Turn) -> Self {
        Self { _turn: turn.filter(|_| self.rest.is_some()), ..self }
    }

    fn gather(&mut self) -> Result<(), Failure> {
        while let Poll::Ready(Some(frame)) = self.poll_rest(&mut Context::from_waker(Waker::noop())) {
            match frame?.into_data() {
                Ok(bytes) if self.gathered.is_empty() => self.gathered = bytes,
                Ok(bytes) => {
                    let mut joined = BytesMut::from(std::mem::take(&mut self.gathered));
                    joined.extend_from_slice(&bytes);
                    self.gathered = joined.freeze();
                }
                Err(trailers) => self.trailers = Some(trailers),
            }
        }
        Ok(())
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let failure = match ready!(Pin::new(rest).poll_frame(cx)) {
            Some(Ok(frame)) => {
                self.length += frame.data_ref().map_or(0, |bytes| bytes.len() as u64);
                if self.length <= self.limit {
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(self.meter.fail(Failure::OutputTooLarge(self.limit)))
            }
            Some(Err(_)) => Some(self.meter.fail(Failure::NoAnswer)),
            None => self.meter.failure(),
        };
        self.rest = None;
        Poll::Ready(failure.map(Err))
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if !self.gathered.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.gathered)))));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Some(Ok(trailers))),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.gathered.is_empty() && self.trailers.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let whole = self.trailers.is_none() && self.rest.is_none();
        if whole { SizeHint::with_exact(self.gathered.len() as u64) } else { SizeHint::default() }
    }
}
