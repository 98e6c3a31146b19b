//! Reads runs and tables: one key, or all keys in order. `None` means that a page has to be fetched first.

use std::cmp::Ordering;
use std::collections::btree_map;
use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::state::Run;

use super::page::may_hold;
use super::{Entry, Key, Page, Pages, Row, Table};

/// The value of `key`, given its `best` entry in the tables.
///
/// A delayed write can be newer here and older in time, so a run is skipped only if all of it is older.
pub fn newest(mut best: Option<Entry>, runs: &[Run], key: &[u8], pages: &mut Pages) -> Option<Option<Bytes>> {
    for run in runs.iter().rev() {
        if best.as_ref().is_none_or(|best| run.time >= best.time) {
            let wins = |entry: &Entry| best.as_ref().is_none_or(|best| entry.row(key).beats(best.row(key)));
            best = find(run, key, pages)?.filter(wins).or(best);
        }
    }
    Some(best.and_then(|best| best.value))
}

/// What `run` holds for `key`.
fn find(run: &Run, key: &[u8], pages: &mut Pages) -> Option<Option<Entry>> {
    let mut page = pages.get(run.name, run.root)?;
    for _ in 0..run.depth {
        let child = page.count(key, Ordering::is_le).checked_sub(1).and_then(|index| page.child(index));
        let Some((span, _)) = child.filter(|(_, filter)| may_hold(filter, key)) else { return Some(None) };
        page = pages.get(run.name, span)?;
    }
    let row = page.row(page.count(key, Ordering::is_lt)).filter(|row| row.key == key);
    Some(row.map(|row| Entry { time: row.time, log: 0, value: row.value.map(Bytes::copy_from_slice) }))
}

enum Source<'a> {
    Table(Option<(&'a Key, &'a Entry)>, btree_map::Range<'a, Key, Entry>),
    /// The way down to the next row, unless the cursor has not started.
    Run(&'a Run, Option<Vec<(Arc<Page>, usize)>>),
}

impl Source<'_> {
    /// Goes down to the first row that is not before `from`. It can be tried again.
    fn settle(&mut self, from: &[u8], pages: &mut Pages) -> Option<()> {
        let Self::Run(run, path) = self else { return Some(()) };
        let enter = |page: Arc<Page>, level: usize| {
            let is_leaf = level == usize::from(run.depth);
            let index =
                if is_leaf { page.count(from, Ordering::is_lt) } else { page.count(from, Ordering::is_le).max(1) - 1 };
            (page, index)
        };
        let path = match path {
            Some(path) => path,
            None => path.insert(vec![enter(pages.get(run.name, run.root)?, 0)]),
        };
        while let Some((page, index)) = path.last() {
            let is_leaf = path.len() > usize::from(run.depth);
            if is_leaf && page.row(*index).is_some() {
                break;
            } else if !is_leaf && let Some((span, _)) = page.child(*index) {
                path.push(enter(pages.get(run.name, span)?, path.len()));
            } else {
                path.pop();
                path.last_mut().into_iter().for_each(|(_, index)| *index += 1);
            }
        }
        Some(())
    }

    fn row(&self) -> Option<Row<'_>> {
        match self {
            Self::Table(next, _) => next.map(|(key, entry)| entry.row(key)),
            Self::Run(_, path) => path.as_ref()?.last().and_then(|(page, index)| page.row(*index)),
        }
    }

    fn step(&mut self) {
        match self {
            Self::Table(next, rest) => *next = rest.next(),
            Self::Run(_, path) => path.iter_mut().filter_map(|path| path.last_mut()).for_each(|(_, index)| *index += 1),
        }
    }
}

/// The winning row of each key of some tables and runs, in order.
pub struct Merge<'a> {
    from: &'a [u8],
    sources: Vec<Source<'a>>,
    /// The sources that are at the key that was given last.
    spent: Vec<usize>,
}

impl<'a> Merge<'a> {
    pub fn new(tables: impl Iterator<Item = &'a Table>, runs: &'a [Run], from: &'a [u8]) -> Self {
        let tables = tables.map(|table| table.from(from)).map(|mut rows| Source::Table(rows.next(), rows));
        Self { from, sources: tables.chain(runs.iter().map(|run| Source::Run(run, None))).collect(), spent: Vec::new() }
    }

    /// The next row, with the number of its source. After a missing page it can be asked again.
    pub fn next(&mut self, pages: &mut Pages) -> Option<Option<(usize, Row<'_>)>> {
        self.spent.drain(..).for_each(|index| self.sources[index].step());
        // All are asked, so that their missing pages are fetched together.
        if self.sources.iter_mut().filter_map(|source| source.settle(self.from, pages)).count() < self.sources.len() {
            return None;
        }
        let mut best: Option<(usize, Row)> = None;
        for (index, row) in self.sources.iter().enumerate().filter_map(|(index, it)| Some((index, it.row()?))) {
            match best.map(|(_, best)| (row.key.cmp(best.key), best)) {
                Some((order, _)) if order.is_gt() => continue,
                Some((order, other)) if order.is_eq() => best = best.filter(|_| !row.beats(other)),
                _ => (best, _) = (None, self.spent.clear()),
            }
            best.get_or_insert((index, row));
            self.spent.push(index);
        }
        Some(best)
    }
}
