//! A command's output, error output and exit code in one stream, for `cloister run`.
//!
//! Each frame is `version (1) ‖ channel (1) ‖ length (4, big-endian) ‖ bytes`.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::Malformed;

const VERSION: u8 = 1;
const HEADER: usize = 6;

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Standard output.
    Stdout = 1,
    /// Standard error.
    Stderr = 2,
    /// One byte, the exit code. It is the last frame.
    Exit = 3,
}

/// Adds one frame to `stream`.
pub fn write(stream: &mut BytesMut, channel: Channel, bytes: &[u8]) {
    stream.put_slice(&[VERSION, channel as u8]);
    stream.put_u32(bytes.len() as u32);
    stream.put_slice(bytes);
}

/// Takes one frame from `stream`, if it holds a whole one.
pub fn read(stream: &mut BytesMut) -> Result<Option<(Channel, Bytes)>, Malformed> {
    let Some(&[version, channel, length @ ..]) = stream.first_chunk::<HEADER>() else { return Ok(None) };
    let known = [Channel::Stdout, Channel::Stderr, Channel::Exit].into_iter().find(|known| *known as u8 == channel);
    let channel = known.filter(|_| version == VERSION).ok_or(Malformed::Shape("stream of output"))?;
    let length = u32::from_be_bytes(length) as usize;
    if stream.len() - HEADER < length {
        return Ok(None);
    }
    stream.advance(HEADER);
    Ok(Some((channel, stream.split_to(length).freeze())))
}
