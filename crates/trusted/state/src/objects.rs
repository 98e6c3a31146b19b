//! Values of any size, each stored as an object of sealed blobs.
//!
//! A blob's plaintext is `version (1) ‖ SHA-256 of the value (32) ‖ its length (8) ‖ a part of it`,
//! and its seal names its object and its number. So parts cannot be swapped, dropped or mixed.

use std::collections::HashSet;

use bytes::Bytes;
use cloister_crypto::{Digest, Name, Purpose, Ring};
use cloister_wire::host::{Object, Reply, Request};
use cloister_wire::limits;
use futures::{StreamExt, TryStreamExt, stream};

use crate::vault::{StoreError, Vault};

const VERSION: u8 = 1;
const HEADER: usize = 1 + 32 + 8;
/// Blobs of one object that are on their way at once.
const PIPELINE: usize = 4;
/// Pages of one listing, past which a host is only wasting the node's time.
const LIST_PAGES: usize = 64;

/// The objects of one space that one key seals for one purpose.
#[derive(Clone)]
pub struct Shelf {
    vault: Vault,
    key: Ring,
    purpose: Purpose,
    space: Name,
}

impl Shelf {
    /// The shelf in `space`.
    pub fn new(vault: Vault, key: impl Into<Ring>, purpose: Purpose, space: Name) -> Self {
        Self { vault, key: key.into(), purpose, space }
    }

    /// What its objects are sealed for.
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// The name of the object that `id` describes.
    pub fn name(&self, id: &[&[u8]]) -> Name {
        self.key.name("cloister object", id)
    }

    /// Stores `value` durably. The first blob goes last, so a crash leaves no new object half there.
    pub async fn put(&self, name: Name, value: &[u8]) -> Result<(), StoreError> {
        let header = [&[VERSION][..], &Digest::of(value).0, &(value.len() as u64).to_be_bytes()].concat();
        let put = async |part: u32| {
            let bytes = value.chunks(limits::BLOB).nth(part as usize).unwrap_or_default();
            let blob =
                self.vault.writer.seal(&self.key.sealing(), self.purpose, &self.place(name, part), &[&header, bytes]);
            self.vault.write(Request::Put { object: self.object(name), part, blob }).await
        };
        stream::iter(1..parts(value.len())).map(&put).buffer_unordered(PIPELINE).try_collect::<()>().await?;
        put(0).await
    }

    /// The value of an object, if the host has one of that name. Errors call it `what`.
    pub async fn get(&self, name: Name, what: &str) -> Result<Option<Bytes>, StoreError> {
        let Some(first) = self.blob(name, 0, what).await? else { return Ok(None) };
        let Some((header @ [VERSION, .., a, b, c, d, e, f, g, h], bytes)) = first.split_first_chunk::<HEADER>() else {
            return Err(self.vault.tampered(what, "it has a format version that this release cannot read"));
        };
        let length = u64::from_be_bytes([*a, *b, *c, *d, *e, *f, *g, *h]) as usize;
        let mut value = Vec::with_capacity(length);
        value.extend_from_slice(bytes);
        let mut rest = stream::iter(1..parts(length)).map(|part| self.blob(name, part, what)).buffered(PIPELINE);
        while let Some(blob) = rest.try_next().await? {
            let bytes = blob.as_deref().and_then(|blob| blob.strip_prefix(header));
            value.extend_from_slice(bytes.ok_or_else(|| self.vault.tampered(what, "a part of it is missing"))?);
        }
        Ok(Some(value.into()))
    }

    /// Whether the host has the first blob of an object.
    pub async fn has(&self, name: Name) -> Result<bool, StoreError> {
        Ok(self.vault.blob(Request::Get { object: self.object(name), part: 0 }).await?.is_some())
    }

    /// The value of an object that has to exist.
    pub async fn require(&self, name: Name, what: &str) -> Result<Bytes, StoreError> {
        self.get(name, what).await?.ok_or_else(|| self.vault.tampered(what, "it is missing"))
    }

    /// Asks the host to drop an object.
    pub async fn delete(&self, name: Name) -> Result<(), StoreError> {
        self.vault.write(Request::Delete { object: self.object(name) }).await
    }

    /// The names that the host says are in this shelf's space, whichever key sealed them.
    pub async fn list(&self) -> Result<Vec<Name>, StoreError> {
        let mut names = Vec::new();
        for _ in 0..LIST_PAGES {
            let request = Request::List { space: self.space, after: names.last().copied() };
            let pick = |reply| if let Reply::Names(page) = reply { Some(page) } else { None };
            let page = self.vault.ask(request, pick).await?;
            if page.is_empty() {
                break;
            }
            names.extend(page.into_iter().take(limits::LIST_PAGE));
        }
        Ok(names)
    }

    /// Drops every object of the space but those in `live`.
    pub async fn keep_only(&self, live: &HashSet<Name>) -> Result<(), StoreError> {
        for name in self.list().await?.into_iter().filter(|name| !live.contains(name)) {
            self.delete(name).await?;
        }
        Ok(())
    }

    async fn blob(&self, name: Name, part: u32, what: &str) -> Result<Option<Bytes>, StoreError> {
        let blob = self.vault.blob(Request::Get { object: self.object(name), part }).await?;
        let opened = blob.map(|blob| self.key.open(self.purpose, &self.place(name, part), blob));
        opened.transpose().map_err(|how| self.vault.tampered(what, how))
    }

    pub(crate) fn object(&self, name: Name) -> Object {
        Object { space: self.space, name }
    }

    fn place(&self, name: Name, part: u32) -> Vec<u8> {
        [&self.space.0[..], &name.0, &part.to_be_bytes()].concat()
    }
}

fn parts(length: usize) -> u32 {
    length.div_ceil(limits::BLOB) as u32
}
