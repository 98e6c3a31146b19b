//! Turns rows that come in order into a run: sealed pages, joined into blobs.

use std::sync::Arc;

use cloister_crypto::{Name, Purpose, Sealed, SecretKey, Writer};
use cloister_wire::limits;
use cloister_wire::state::{Run, Span};

use super::page::{hash, pointer};
use super::{Cache, Page, PageId, Row};

pub struct Builder<'a> {
    name: Name,
    writer: &'a Writer,
    key: &'a SecretKey,
    /// Bytes past which a page ends.
    page_size: usize,
    /// Where its pages go too, so that the run starts warm.
    cache: Option<&'a Cache>,
    /// The unfinished page of each level, the leaf first, and how many rows it has.
    levels: Vec<(Vec<u8>, usize)>,
    hashes: Vec<u64>,
    blob: Vec<Sealed>,
    /// The newest page.
    last: Span,
    bytes: u64,
    time: u64,
    /// Finished blobs with their numbers, for the caller to take.
    pub blobs: Vec<(u32, Sealed)>,
}

impl<'a> Builder<'a> {
    pub fn new(name: Name, writer: &'a Writer, key: &'a SecretKey, page_size: usize, cache: Option<&'a Cache>) -> Self {
        let (last, levels) = (Span { part: 0, offset: 0, length: 0 }, vec![Default::default()]);
        let (hashes, blob, blobs) = Default::default();
        Self { name, writer, key, page_size, cache, levels, hashes, blob, last, bytes: 0, time: 0, blobs }
    }

    pub fn push(&mut self, row: Row) {
        (self.bytes, self.time) = (self.bytes + row.size() as u64, self.time.max(row.time));
        self.hashes.push(hash(row.key));
        self.add(0, row);
    }

    /// The run, unless it has no rows. Its last blob is then in `blobs`.
    pub fn finish(&mut self) -> Option<Run> {
        let mut level = 0;
        while level + 1 < self.levels.len() {
            self.end_page(level);
            level += 1;
        }
        let top = Some(std::mem::take(&mut self.levels[level].0)).filter(|top| !top.is_empty())?;
        let root = self.seal(top);
        self.blobs.push((root.part, Sealed::join(&self.blob)));
        Some(Run { name: self.name, root, depth: level as u8, bytes: self.bytes, time: self.time })
    }

    fn add(&mut self, level: usize, row: Row) {
        self.levels.resize(self.levels.len().max(level + 1), Default::default());
        let (page, rows) = &mut self.levels[level];
        row.pack(page);
        *rows += 1;
        // An upper page with one row would make the tree no narrower.
        if page.len() >= self.page_size && (level == 0 || *rows > 1) {
            self.end_page(level);
        }
    }

    fn end_page(&mut self, level: usize) {
        let (page, _) = std::mem::replace(&mut self.levels[level], (Vec::with_capacity(self.page_size * 9 / 8), 0));
        let Some(first) = Row::unpack(&page).map(|row| row.key.to_vec()) else { return };
        let value = pointer(self.seal(page), &self.hashes);
        self.hashes.clear();
        self.add(level + 1, Row { key: &first, time: 0, value: Some(&value) });
    }

    fn seal(&mut self, mut page: Vec<u8>) -> Span {
        let (mut part, mut offset) = (self.last.part, self.last.offset + self.last.length);
        if offset > 0 && offset as usize + page.len() > limits::BLOB {
            self.blobs.push((part, Sealed::join(&std::mem::take(&mut self.blob))));
            (part, offset) = (part + 1, 0);
        }
        let sealed = self.writer.seal(self.key, Purpose::Page, &PageId::place(self.name, part, offset), &[&page]);
        self.last = Span { part, offset, length: sealed.as_bytes().len() as u32 };
        self.blob.push(sealed);
        if let Some(cache) = self.cache {
            page.shrink_to_fit();
            cache.insert(PageId { run: self.name, span: self.last }, Arc::new(Page::new(page.into())));
        }
        self.last
    }
}
