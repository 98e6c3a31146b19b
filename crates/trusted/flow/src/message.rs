//! What one step hands to the next: a stream, or bytes that the node holds. Neither is copied on the way.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use cloister_crypto::{Digest, Hasher};
use cloister_runtime::{Failure, Flow, Lease, Share};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::limits;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

/// What a chunk costs in memory beyond its bytes.
const OVERHEAD: u64 = 96;

pub(crate) type Message = Response<Flow>;

/// A whole body. It counts against its app's memory until the last clone has been read.
#[derive(Clone, Default)]
pub struct Held {
    chunks: VecDeque<Bytes>,
    length: u64,
    leases: Vec<Arc<Lease>>,
}

pub(crate) fn no_room() -> Problem {
    Cause::Unavailable.because("the app has no memory left to hold a body")
}

impl Held {
    /// Reads a body of up to `limit` bytes.
    pub async fn read(
        body: impl Body<Data = Bytes, Error = Failure>,
        limit: u64,
        share: &Arc<Share>,
    ) -> Result<Self, Problem> {
        let (mut held, mut lease, mut body) =
            (Self::default(), share.hold(0).ok_or_else(no_room)?, std::pin::pin!(body));
        loop {
            if held.length.saturating_add(body.size_hint().lower()) > limit {
                let limit = limits::size(limit);
                return Err(Cause::TooLarge.because(format!("a body that has to be held is over the limit of {limit}")));
            }
            let Some(frame) = body.frame().await else { break };
            frame?.into_data().into_iter().for_each(|chunk| held.push(chunk));
            lease.raise_to(held.length + OVERHEAD * held.chunks.len() as u64).then_some(()).ok_or_else(no_room)?;
        }
        held.leases.push(Arc::new(lease));
        Ok(held)
    }

    /// Holds bytes that are in memory already.
    pub(crate) fn of(bytes: Bytes, share: &Arc<Share>) -> Result<Self, Problem> {
        let mut held =
            Self { leases: vec![share.hold(bytes.len() as u64).ok_or_else(no_room)?.into()], ..Self::default() };
        held.push(bytes);
        Ok(held)
    }

    pub(crate) fn push(&mut self, chunk: impl Into<Bytes>) {
        let chunk = chunk.into();
        self.length += chunk.len() as u64;
        self.chunks.extend((!chunk.is_empty()).then_some(chunk));
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.length += other.length;
        self.chunks.extend(other.chunks);
        self.leases.extend(other.leases);
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        self.chunks.iter().for_each(|chunk| hasher.update(chunk));
        hasher.finish()
    }

    /// Its bytes, in one piece.
    pub fn bytes(&self) -> Bytes {
        match self.chunks.as_slices() {
            ([only], []) => only.clone(),
            (front, back) => [front, back].concat().concat().into(),
        }
    }
}

impl Body for Held {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let chunk = self.chunks.pop_front();
        self.length -= chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.chunks.is_empty() {
            self.leases.clear();
        }
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunks.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length)
    }
}
