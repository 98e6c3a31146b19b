//! The node's cache of pages. A page never changes, so whatever is evicted, no read goes back.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cloister_crypto::Name;
use cloister_wire::limits;
use cloister_wire::state::Span;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::Page;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PageId {
    pub run: Name,
    pub span: Span,
}

impl PageId {
    /// What its seal binds it to. A run's name is used once, so the report's root vouches for each page.
    pub fn place(run: Name, part: u32, offset: u32) -> Vec<u8> {
        [&run.0[..], &part.to_be_bytes(), &offset.to_be_bytes()].concat()
    }
}

impl Hash for PageId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from_ne_bytes(self.run.0.as_chunks().0[0]));
        state.write_u64(u64::from(self.span.part) << 32 | u64::from(self.span.offset));
    }
}

struct Cached {
    page: Arc<Page>,
    /// Then it goes to the back once more. That costs a read less than moving it there each time.
    was_used: bool,
}

/// The memory that all the stores of a node share.
pub struct Cache {
    pub(crate) capacity: usize,
    /// The next to go first, and their bytes.
    pages: Mutex<(LinkedHashMap<PageId, Cached>, usize)>,
    /// The memory of all tables. Past half the capacity, stores make checkpoints early.
    pub(crate) tables: AtomicUsize,
    /// The pages that large operations hold, cached or not.
    pinned: AtomicUsize,
}

impl Cache {
    /// A cache of so many bytes.
    pub fn new(capacity: u64) -> Arc<Self> {
        Arc::new(Self { capacity: capacity as usize, pages: Mutex::default(), tables: 0.into(), pinned: 0.into() })
    }

    pub(crate) fn insert(&self, id: PageId, page: Arc<Page>) {
        let (pages, bytes) = &mut *self.pages.lock();
        *bytes += page.memory();
        *bytes -= pages.insert(id, Cached { page, was_used: false }).map_or(0, |old| old.page.memory());
        while *bytes > self.capacity
            && let Some((id, Cached { page, was_used })) = pages.pop_front()
        {
            if was_used {
                pages.insert(id, Cached { page, was_used: false });
            } else {
                *bytes -= page.memory();
            }
        }
    }

    fn get(&self, id: PageId) -> Option<Arc<Page>> {
        let (pages, _) = &mut *self.pages.lock();
        let cached = pages.get_mut(&id)?;
        cached.was_used = true;
        Some(cached.page.clone())
    }

    pub(crate) fn forget(&self, runs: &[Name]) {
        let (pages, bytes) = &mut *self.pages.lock();
        pages.retain(|id, _| !runs.contains(&id.run));
        *bytes = pages.values().map(|it| it.page.memory()).sum();
    }
}

/// Pages as one operation gets them, with no I/O. It notes those that are missing, and is run again with them.
pub struct Pages<'a> {
    cache: &'a Cache,
    pub fetched: HashMap<PageId, Arc<Page>>,
    pub missing: Vec<PageId>,
    /// Bytes of the rows that the scans of this attempt have passed.
    pub scanned: usize,
    pinned: usize,
}

impl<'a> Pages<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, fetched: HashMap::new(), missing: Vec::new(), scanned: 0, pinned: 0 }
    }

    /// Declares that it is about to hold `bytes`, and tells whether the node has room. A small read always fits.
    pub fn pin(&mut self, bytes: usize) -> bool {
        let bytes = bytes.saturating_sub(limits::MIB as usize);
        let more = bytes.wrapping_sub(std::mem::replace(&mut self.pinned, bytes));
        let all = self.cache.pinned.fetch_add(more, Relaxed).wrapping_add(more);
        bytes == 0 || all <= limits::PINNED_IN_ALL
    }

    pub fn get(&mut self, run: Name, span: Span) -> Option<Arc<Page>> {
        let id = PageId { run, span };
        let page = self.fetched.get(&id).cloned().or_else(|| self.cache.get(id));
        self.missing.extend(page.is_none().then_some(id));
        page
    }
}

impl Drop for Pages<'_> {
    fn drop(&mut self) {
        if self.pinned > 0 {
            self.pin(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_reads_share_one_allowance_and_small_ones_need_none() {
        let cache = Cache::new(0);
        let mut large: Vec<_> = (0..4).map(|_| Pages::new(&cache)).collect();
        assert!(large.iter_mut().all(|pages| pages.pin(limits::PINNED)));
        assert!(!Pages::new(&cache).pin(limits::PINNED) && Pages::new(&cache).pin(100_000));
        large.pop();
        assert!(Pages::new(&cache).pin(limits::PINNED));
    }
}
