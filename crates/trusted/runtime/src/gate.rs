//! The output gate for a body: each part waits until all that the call had read and written by then is durable.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use cloister_state::Gate;
use http_body::{Body, Frame, SizeHint};
use wasmtime_wasi_http::{Error, WasiBody};

use crate::meter::{Failure, Meter};

type Part = Option<Result<Frame<Bytes>, Error>>;

pub(crate) struct Gated {
    body: WasiBody,
    meter: Arc<Meter>,
    /// The body's end waits too, since it says that the rest was all.
    held: Option<(Gate, Part)>,
}

impl Gated {
    pub fn new(body: WasiBody, meter: Arc<Meter>) -> Self {
        Self { body, meter, held: None }
    }
}

impl Body for Gated {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Part> {
        loop {
            if let Some((gate, _)) = &mut self.held {
                let opened = ready!(gate.as_mut().poll(cx));
                let part = self.held.take().and_then(|(_, part)| part);
                if opened.is_err() {
                    self.meter.fail(Failure::State);
                    return Poll::Ready(Some(Err(Error::ConnectionTerminated)));
                }
                return Poll::Ready(part);
            }
            let part = ready!(Pin::new(&mut self.body).poll_frame(cx));
            let Some(gate) = self.meter.gate() else { return Poll::Ready(part) };
            self.held = Some((gate, part));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.held.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }
}
