//! Messages over one byte stream, each after its length in four bytes.

use std::io;

use bytes::Bytes;
use cloister_wire::{Format, limits};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(limits::FRAME).new_codec()
}

/// Reads messages.
pub struct Reader<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> Reader<R> {
    /// Reads from `stream`.
    pub fn new(stream: R) -> Self {
        Self(FramedRead::new(stream, codec()))
    }

    /// The next message, or `None` at the stream's end. Cancelling this loses nothing.
    pub async fn next<T: Format>(&mut self) -> io::Result<Option<T>> {
        let Some(frame) = self.0.next().await.transpose()? else { return Ok(None) };
        T::decode(&frame).map(Some).map_err(io::Error::other)
    }
}

/// Writes the messages from `queue` until it closes. Those that wait together go in one write.
pub async fn write_all<T: Format>(stream: impl AsyncWrite + Unpin, mut queue: mpsc::Receiver<T>) -> io::Result<()> {
    let mut frames = FramedWrite::new(stream, codec());
    while let Some(message) = queue.recv().await {
        frames.feed(Bytes::from(message.encode())).await?;
        if queue.is_empty() {
            SinkExt::<Bytes>::flush(&mut frames).await?;
        }
    }
    Ok(())
}
