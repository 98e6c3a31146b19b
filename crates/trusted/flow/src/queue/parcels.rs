//! What a call keeps between its steps. A small parcel is the value of a row, and a large one a sealed object.

use bytes::Bytes;
use cloister_crypto::{Digest, Name, random};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::queue::{Answer, RunId};
use cloister_wire::run::Parcel;
use cloister_wire::{Format, limits, unix_millis};
use http::{Response, StatusCode};

use super::Queue;
use super::rows::{Edit, Key, fields, unreadable};
use crate::{Held, Stage};

const IN_ROW: u64 = 128 * limits::KIB;
/// What a parcel counts for beyond its bytes, which covers its call's other rows.
const OVERHEAD: u64 = limits::KIB;
/// An object that no record names by then has been left by a crash.
const ORPHAN_MS: u64 = 3_600_000;

/// A parcel that no record names yet.
pub(super) struct Packed(Parcel, Option<Bytes>);

impl Queue {
    /// Stores a large parcel now. Its row comes first, so that no crash leaves an object that nothing names.
    pub(super) async fn pack(&self, id: RunId, bytes: impl Into<Bytes>) -> Result<Packed, Problem> {
        let bytes = bytes.into();
        let parcel = Parcel { name: Name(random()), size: bytes.len() as u64 };
        if parcel.size <= IN_ROW {
            return Ok(Packed(parcel, Some(bytes)));
        }
        let (digest, edit) = (Digest::of(&bytes), self.edit().await?);
        edit.keep(id, Packed(parcel, Some(digest.0.to_vec().into()))).await?;
        edit.mark(Key::Expiry(Some((unix_millis() + ORPHAN_MS, id)))).await?;
        edit.commit().await?;
        self.shelf.put(parcel.name, &bytes).await?;
        Ok(Packed(parcel, None))
    }

    /// The caller has settled the record that names it.
    pub(super) async fn unpack(&self, id: RunId, parcel: Parcel) -> Result<Bytes, Problem> {
        let row = self.rows().bytes(Key::Parcel(id, Some(parcel))).await?;
        let row = row.ok_or_else(|| Cause::Unavailable.because("the call has ended meanwhile"))?;
        if parcel.size <= IN_ROW {
            return Ok(row);
        }
        // A retired key still opens an object, so its row holds its hash.
        let what = format!("the data of call {id}");
        let bytes = Some(self.shelf.require(parcel.name, &what).await?)
            .filter(|it| row.is_empty() || row == Digest::of(it).0[..]);
        bytes.ok_or_else(|| Cause::Tampered.because(format!("the host tampered with {what}: it has another hash")))
    }

    pub(super) async fn unpack_as<T: Format>(&self, id: RunId, parcel: Parcel) -> Result<T, Problem> {
        T::decode(&self.unpack(id, parcel).await?).map_err(unreadable)
    }

    pub(super) async fn unpack_answer(
        &self,
        stage: &dyn Stage,
        id: RunId,
        parcel: Parcel,
    ) -> Result<Response<Held>, Problem> {
        let Answer { status, headers, body, .. } = self.unpack_as(id, parcel).await?;
        let mut answer = Response::new(Held::of(body, stage.share())?);
        *answer.status_mut() = StatusCode::from_u16(status).unwrap_or_default();
        *answer.headers_mut() = headers.parse().map_err(unreadable)?;
        Ok(answer)
    }

    /// Drops parcels whose commit did not go through. Those in rows have gone with it.
    pub(super) async fn take_back(&self, id: RunId, parcels: [Parcel; 2]) -> Result<(), Problem> {
        if parcels.iter().all(|parcel| parcel.size <= IN_ROW) {
            return Ok(());
        }
        self.discard(id, |parcel| parcels.contains(&parcel)).await
    }

    /// Drops those of a call's parcels that are `unwanted`.
    pub(super) async fn discard(&self, id: RunId, unwanted: impl Fn(Parcel) -> bool) -> Result<(), Problem> {
        let (rows, mut from) = (self.rows(), Bytes::new());
        while let keys @ [.., last] = &rows.keys(Key::Parcel(id, None), from.clone(), limits::SCAN).await?[..] {
            from = [&last[..], &[0]].concat().into();
            let parcel = |key: &Bytes| {
                fields(key).map(|(name, size)| Parcel { name: Name(name), size: u64::from_be_bytes(size) })
            };
            let mut parcels = keys.iter().map(parcel).collect::<Result<Vec<_>, _>>()?;
            parcels.retain(|parcel| unwanted(*parcel));
            for parcel in parcels.iter().filter(|parcel| parcel.size > IN_ROW) {
                self.shelf.delete(parcel.name).await?;
            }
            let edit = self.edit().await?;
            for parcel in parcels {
                edit.delete(Key::Parcel(id, Some(parcel))).await?;
                edit.count(|totals| totals.bytes = totals.bytes.saturating_sub(parcel.size + OVERHEAD)).await?;
            }
            edit.commit().await?;
        }
        Ok(())
    }
}

impl Edit<'_> {
    pub async fn keep(&self, id: RunId, Packed(parcel, row): Packed) -> Result<Parcel, Problem> {
        if row.is_some() {
            self.write(Key::Parcel(id, Some(parcel)), row).await?;
            self.count(|totals| totals.bytes += parcel.size + OVERHEAD).await?;
        }
        Ok(parcel)
    }
}

pub(super) fn encode(answer: &Response<Held>, receipt: Option<Bytes>) -> Vec<u8> {
    Answer { status: answer.status().as_u16(), headers: answer.headers().into(), body: answer.body().bytes(), receipt }
        .encode()
}
