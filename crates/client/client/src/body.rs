//! The bodies of requests.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;

/// A request's body.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// No body.
pub fn empty() -> Body {
    Body::default()
}

/// A body that is at hand.
pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// A body that is read as it is sent.
pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

/// A node that refuses a request has let at most a few MiB of it be sent.
const REPLAYED: usize = 8 << 20;

/// A body whose start is kept, so that it can be sent again.
pub(crate) struct Replay(Arc<Mutex<Source>>);

struct Source {
    rest: Body,
    /// What has been read of it, unless that is too much.
    kept: Option<Vec<Bytes>>,
    bytes: usize,
    /// Counts the copies. Only the newest may read on.
    copies: usize,
}

struct Copy {
    source: Arc<Mutex<Source>>,
    number: usize,
    ahead: std::vec::IntoIter<Bytes>,
}

impl Replay {
    pub fn new(rest: Body) -> Self {
        Self(Arc::new(Source { rest, kept: Some(Vec::new()), bytes: 0, copies: 0 }.into()))
    }

    /// The body from its start, if that is still there.
    pub fn start(&self) -> Option<Body> {
        let source = &mut *self.0.lock();
        source.copies += 1;
        Some(
            Copy { source: self.0.clone(), number: source.copies, ahead: source.kept.clone()?.into_iter() }
                .boxed_unsync(),
        )
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.0.lock().kept = None;
    }
}

impl http_body::Body for Copy {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(chunk) = self.ahead.next() {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        let source = &mut *self.source.lock();
        if source.copies != self.number {
            return Poll::Ready(Some(Err(io::ErrorKind::Interrupted.into())));
        }
        let frame = ready!(Pin::new(&mut source.rest).poll_frame(cx));
        match &frame {
            None => source.rest = empty(),
            Some(Ok(frame)) if let Some(chunk) = frame.data_ref() => {
                source.bytes += chunk.len();
                source.kept.take_if(|_| source.bytes > REPLAYED);
                source.kept.iter_mut().for_each(|kept| kept.push(chunk.clone()));
            }
            Some(_) => source.kept = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.len() == 0 && self.source.lock().rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead: usize = self.ahead.as_slice().iter().map(Bytes::len).sum();
        self.source
            .lock()
            .rest
            .size_hint()
            .exact()
            .map(|rest| SizeHint::with_exact(rest + ahead as u64))
            .unwrap_or_default()
    }
}
