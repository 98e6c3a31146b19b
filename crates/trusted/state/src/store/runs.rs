//! Fetches pages of runs, and stores new runs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cloister_crypto::{Name, Purpose, Sealed};
use cloister_wire::api::Cause;
use cloister_wire::host::{Fault, Request};
use cloister_wire::limits;
use cloister_wire::state::Run;
use futures::{StreamExt, stream};

use super::Store;
use super::following::Depth;
use crate::StoreError;
use crate::replica::Replica;
use crate::tree::{Builder, Merge, Page, PageId, Pages, Table};

/// Pages that one operation has on their way at once.
const PIPELINE: usize = 16;
/// Rows that a merge handles before it lets other work run.
const ROWS_PER_TURN: usize = 512;

impl Store {
    /// Runs `step` until it has all the pages that it needs. Each attempt sees one state of the replica.
    pub(crate) async fn attempt<T>(
        &self,
        mut step: impl FnMut(&mut Replica, &mut Pages) -> Option<T>,
    ) -> Result<T, StoreError> {
        let mut pages = Pages::new(&self.cache);
        loop {
            match self.with(|replica| step(replica, &mut pages)) {
                Some(result) => return Ok(result),
                None => Box::pin(self.fetch_missing(&mut pages)).await?,
            }
        }
    }

    async fn fetch_missing(&self, pages: &mut Pages<'_>) -> Result<(), StoreError> {
        let mut distinct = HashSet::new();
        let missing: Vec<_> = pages.missing.drain(..).filter(|id| distinct.insert(*id)).collect();
        let bytes: usize = missing.iter().chain(pages.fetched.keys()).map(|id| id.span.length as usize).sum();
        if bytes > limits::PINNED {
            return Err(StoreError::unchecked());
        } else if !pages.pin(bytes) {
            return Err(StoreError::refused(Cause::Unavailable, "the node has too many large reads at present"));
        }
        pages.scanned = 0;
        let fetch = |id: PageId| async move {
            (id, self.vault.blob(Request::Slice { object: self.shelf.object(id.run), span: id.span }).await)
        };
        let mut fetches = stream::iter(missing).map(fetch).buffered(PIPELINE);
        while let Some((id, sealed)) = fetches.next().await {
            let sealed = sealed?;
            // A merge deletes the runs that it replaces. Then the next attempt looks elsewhere.
            if sealed.is_none() && !self.is_live(id.run).await? {
                pages.fetched.clear();
                break;
            }
            let page = self.open_page(id, sealed)?;
            self.cache.insert(id, page.clone());
            pages.fetched.insert(id, page);
        }
        Ok(())
    }

    async fn is_live(&self, run: Name) -> Result<bool, StoreError> {
        if self.with(|replica| replica.removed) {
            return Err(StoreError::refused(Cause::NotFound, "the app has been deleted"));
        }
        self.follow_strong(Depth::Stored).await?;
        Ok(self.with(|replica| replica.report.runs.iter().any(|live| live.name == run)))
    }

    fn open_page(&self, id: PageId, sealed: Option<Sealed>) -> Result<Arc<Page>, StoreError> {
        let tampered = |how: &dyn std::fmt::Display| self.vault.tampered(format!("a checkpoint of {}", self.what), how);
        let sealed = sealed.ok_or_else(|| tampered(&"a page of it is missing"))?;
        let opened = self.key.open(Purpose::Page, &PageId::place(id.run, id.span.part, id.span.offset), sealed);
        Ok(Arc::new(Page::new(opened.map_err(|how| tampered(&how))?)))
    }

    /// Stores the merge of `table` and `runs` as the run `name`, without the deletes that are not after `horizon`.
    pub(super) async fn write_run(
        &self,
        name: Name,
        table: Option<&Table>,
        runs: &[Run],
        horizon: u64,
    ) -> Result<Option<Run>, StoreError> {
        let bytes = runs.iter().fold(table.map_or(0, |table| table.bytes), |sum, run| sum + run.bytes as usize);
        let warm = (bytes <= self.cache.capacity / 3).then_some(&*self.cache);
        let key = self.key.sealing();
        let mut builder = Builder::new(name, &self.vault.writer, &key, self.tuning.page, warm);
        let (mut rows, mut pages) = (Merge::new(table.into_iter(), runs, &[]), Pages::new(&self.cache));
        let mut ahead = HashMap::new();
        for count in 1.. {
            match rows.next(&mut pages) {
                Some(Some((_, row))) if row.value.is_none() && row.time <= horizon => {}
                Some(Some((_, row))) => builder.push(row),
                Some(None) => break,
                None => self.read_ahead(&mut pages, &mut ahead).await?,
            }
            if !builder.blobs.is_empty() || count % ROWS_PER_TURN == 0 {
                self.put(name, &mut builder.blobs).await?;
                tokio::task::yield_now().await;
            }
        }
        let run = builder.finish();
        self.put(name, &mut builder.blobs).await.map(|()| run)
    }

    /// A merge reads whole blobs. It keeps two of each run: an upper page comes after the leaves below it.
    async fn read_ahead(
        &self,
        pages: &mut Pages<'_>,
        ahead: &mut HashMap<Name, Vec<(u32, Sealed)>>,
    ) -> Result<(), StoreError> {
        pages.fetched.clear();
        for id @ PageId { run, span } in std::mem::take(&mut pages.missing) {
            let blobs = ahead.entry(run).or_default();
            if blobs.iter().all(|(part, _)| *part != span.part) {
                let blob = self.vault.blob(Request::Get { object: self.shelf.object(run), part: span.part }).await?;
                if blob.is_none() && !self.is_live(run).await? {
                    return Err(StoreError::Fault(Fault::Conflict));
                }
                blobs.drain(..blobs.len().saturating_sub(1));
                blobs.extend(blob.map(|blob| (span.part, blob)));
            }
            let blob = blobs.iter().find(|(part, _)| *part == span.part);
            let sealed = blob.and_then(|(_, blob)| blob.slice(span.offset as usize, span.length as usize));
            pages.fetched.insert(id, self.open_page(id, sealed)?);
        }
        Ok(())
    }

    async fn put(&self, name: Name, blobs: &mut Vec<(u32, Sealed)>) -> Result<(), StoreError> {
        for (part, blob) in std::mem::take(blobs) {
            self.vault.write(Request::Put { object: self.shelf.object(name), part, blob }).await?;
        }
        Ok(())
    }
}
