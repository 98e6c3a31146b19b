//! PSL's shared array: numbers that are read and written by range, and stored in chunks.

use std::ops::Range;

use bytes::Bytes;
use cloister_wire::api::Cause;
use cloister_wire::limits;
use cloister_wire::state::{CHUNK, Read, Section};

use super::bucket::within;
use crate::{Bucket, StoreError, Transaction};

/// An array in a bucket. Each of its numbers is 0 until it is written.
#[derive(Clone)]
pub struct Array {
    bucket: Bucket,
    prefix: Bytes,
}

impl Array {
    /// The array of that name.
    pub fn new(bucket: Bucket, name: &str) -> Result<Self, StoreError> {
        within("the array's name", name.len(), limits::KEY)?;
        Ok(Self { prefix: Section::Arrays.key(&bucket.name, name.as_bytes()), bucket })
    }

    /// Some numbers. Each chunk is read at a moment of its own.
    pub async fn read(&self, start: u64, count: u64) -> Result<Vec<f64>, StoreError> {
        let mut numbers = Vec::new();
        for (key, range) in self.chunks(start, count)? {
            let mut found = self.bucket.session.read(self.bucket.kind, &Read::Key(key)).await?;
            numbers.extend(&decode(found.entries.pop().map(|(_, chunk)| chunk))[range]);
        }
        Ok(numbers)
    }

    /// Replaces each number from `start` on by what `combine` makes of it and one of `values`, all at once.
    pub async fn update(&self, start: u64, values: &[f64], combine: fn(f64, f64) -> f64) -> Result<(), StoreError> {
        loop {
            let (mut transaction, mut rest) = (Transaction::new(self.bucket.clone()), values.iter());
            for (key, range) in self.chunks(start, values.len() as u64)? {
                let mut chunk = decode(transaction.get_row(key.clone()).await?);
                chunk[range].iter_mut().zip(&mut rest).for_each(|(old, new)| *old = combine(*old, *new));
                let bytes = chunk.map(f64::to_le_bytes).concat();
                transaction.set_row(key, bytes.iter().any(|byte| *byte != 0).then(|| bytes.into()))?;
            }
            if transaction.commit().await? {
                return Ok(());
            }
            tokio::task::yield_now().await;
        }
    }

    /// The key of each chunk that a range touches, and the part of the chunk that it covers.
    fn chunks(&self, start: u64, count: u64) -> Result<Vec<(Bytes, Range<usize>)>, StoreError> {
        let refuse = |limit| Err(StoreError::refused(Cause::TooLarge, limit));
        let (end, size) = (start.saturating_add(count), CHUNK as u64);
        if count > limits::ARRAY_RANGE {
            return refuse(format!("one operation covers at most {} numbers", limits::ARRAY_RANGE));
        } else if end > limits::ARRAY {
            return refuse(format!("an array ends at {} numbers", limits::ARRAY));
        }
        let chunk = |number: u64| {
            let [from, to] = [start, end].map(|index| index.saturating_sub(number * size).min(size) as usize);
            ([&self.prefix[..], &(number as u32).to_be_bytes()].concat().into(), from..to)
        };
        Ok((start / size..end.div_ceil(size)).map(chunk).collect())
    }
}

fn decode(chunk: Option<Bytes>) -> [f64; CHUNK] {
    let (stored, _) = chunk.as_deref().unwrap_or_default().as_chunks();
    std::array::from_fn(|index| stored.get(index).copied().map_or(0.0, f64::from_le_bytes))
}
