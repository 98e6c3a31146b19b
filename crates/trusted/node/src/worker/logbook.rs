//! An app's log: lines wait briefly in memory, and are stored in sealed blocks under the app's key.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cloister_runtime::LogSink;
use cloister_state::{Log, StoreError};
use cloister_wire::api::{self, LogLine, LogPage};
use cloister_wire::host::Fault;
use cloister_wire::stored::Lines;
use cloister_wire::{limits, unix_millis};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// How long a line waits for others to share its block, and so how much `kill -9` can lose.
const GATHER: Duration = Duration::from_secs(1);
/// The same while the owner follows the log.
const GATHER_FOLLOWED: Duration = Duration::from_millis(100);
/// Old blocks are dropped this many at a time.
const TRIM_STEP: u64 = 256;
/// Times that a block is tried, if other workers keep coming first.
const RACES: usize = 32;

pub struct Logbook {
    this: Weak<Self>,
    /// Lines also come from the slow lane, whose threads should not do the storing.
    tasks: Handle,
    waiting: Mutex<Waiting>,
    stored: tokio::sync::Mutex<Stored>,
    written: Notify,
    /// Whether other workers append to it too.
    is_shared: bool,
    is_muted: AtomicBool,
}

#[derive(Default)]
struct Waiting {
    lines: VecDeque<LogLine>,
    bytes: usize,
    dropped: usize,
    scheduled: bool,
}

struct Stored {
    log: Log,
    /// Whether `log` is known to be at its end: it is not at first, nor after a failed write.
    at_end: bool,
    removed: bool,
}

fn cost(line: &LogLine) -> usize {
    line.text.len() + line.function.len() + size_of::<LogLine>()
}

impl LogSink for Logbook {
    fn line(&self, function: &str, source: &str, text: &str) {
        if self.is_muted.load(Relaxed) {
            return;
        }
        let line =
            LogLine { time_ms: unix_millis(), function: function.into(), source: source.into(), text: text.into() };
        let mut waiting = self.waiting.lock();
        if waiting.bytes + cost(&line) > limits::LOG_BUFFER {
            waiting.dropped += 1;
            return;
        }
        waiting.bytes += cost(&line);
        waiting.lines.push_back(line);
        if waiting.bytes >= limits::LOG_BLOCK || !waiting.scheduled {
            self.written.notify_waiters();
        }
        if !std::mem::replace(&mut waiting.scheduled, true) {
            self.this.upgrade().map(|this| self.tasks.spawn(this.store_soon()));
        }
    }
}

impl Logbook {
    pub(super) fn new(log: Log, is_shared: bool) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            tasks: Handle::current(),
            waiting: Mutex::default(),
            stored: Stored { log, at_end: false, removed: false }.into(),
            written: Notify::new(),
            is_shared,
            is_muted: false.into(),
        })
    }

    /// A sealed app keeps no log.
    pub(super) fn mute(&self, is_muted: bool) {
        self.is_muted.store(is_muted, Relaxed);
    }

    /// Runs for as long as lines wait.
    async fn store_soon(self: Arc<Self>) {
        loop {
            let block_filled = self.written.notified();
            if self.waiting.lock().bytes < limits::LOG_BLOCK {
                let _ = timeout(GATHER, block_filled).await;
            }
            if self.flush().await.is_err() {
                sleep(GATHER).await;
            }
            let mut waiting = self.waiting.lock();
            waiting.scheduled = !waiting.lines.is_empty();
            if !waiting.scheduled {
                return;
            }
        }
    }

    /// Stores the lines that wait. Those that the host does not take are counted as dropped.
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        let mut stored = self.stored.lock().await;
        let Waiting { mut lines, dropped, .. } = {
            let mut waiting = self.waiting.lock();
            let scheduled = waiting.scheduled;
            std::mem::replace(&mut *waiting, Waiting { scheduled, ..Waiting::default() })
        };
        if dropped > 0 {
            let text = format!("{dropped} lines were dropped, because the log's store was too slow or failed");
            lines.push_back(LogLine { time_ms: unix_millis(), function: String::new(), source: "node".into(), text });
        }
        while !lines.is_empty() && !stored.removed {
            let (unstored, mut block, mut bytes) = (lines.len(), Vec::new(), 0);
            while bytes < limits::LOG_BLOCK
                && let Some(line) = lines.pop_front()
            {
                bytes += cost(&line);
                block.push(line);
            }
            if let Err(cause) = stored.append(Lines(block)).await {
                // The notice stands for the lines that it counts.
                self.waiting.lock().dropped += unstored + dropped.saturating_sub(1);
                return Err(cause);
            }
        }
        Ok(())
    }

    /// A page of the log from position `from`. With `wait`, an empty one comes only after a while.
    pub async fn read(&self, from: u64, wait: bool) -> Result<LogPage, StoreError> {
        let written = self.written.notified();
        let page = self.page(from).await?;
        if !wait || !page.lines.is_empty() {
            return Ok(page);
        }
        // A line that comes while a flush is scheduled wakes nobody, so then only a short wait is safe.
        if !self.waiting.lock().scheduled {
            let _ = timeout(if self.is_shared { GATHER } else { api::LONG_POLL }, written).await;
        }
        sleep(GATHER_FOLLOWED).await;
        self.page(from).await
    }

    async fn page(&self, from: u64) -> Result<LogPage, StoreError> {
        // On a full disk the owner can still read what was stored before.
        let _ = self.flush().await;
        let mut stored = self.stored.lock().await;
        stored.at_end &= !self.is_shared;
        let log = stored.at_end().await?;
        let span = log.span();
        let from = from.max(span.start).min(span.end);
        let blocks = if from < span.end { log.read::<Lines>(from).await? } else { Vec::new() };
        let next = from + blocks.len() as u64;
        Ok(LogPage { lines: blocks.into_iter().flat_map(|block| block.0).collect(), next, end: span.end })
    }

    /// Drops the log of a deleted app, and whatever its last calls still print.
    pub(super) async fn remove(&self) {
        let mut stored = self.stored.lock().await;
        stored.removed = true;
        let _ = stored.log.remove().await;
    }
}

impl Stored {
    async fn at_end(&mut self) -> Result<&mut Log, StoreError> {
        if !self.at_end {
            self.log.skip_to_end::<Lines>().await?;
            self.at_end = true;
        }
        Ok(&mut self.log)
    }

    async fn append(&mut self, lines: Lines) -> Result<(), StoreError> {
        for races in 1.. {
            let floor = self.at_end().await?.span().end.saturating_sub(limits::LOG_BLOCKS) / TRIM_STEP * TRIM_STEP;
            // Cleared first, since the wait for the host may be cancelled.
            self.at_end = false;
            match self.log.append(&lines, floor).await {
                Err(StoreError::Fault(Fault::Conflict)) if races < RACES => {}
                appended => return appended.map(|()| self.at_end = true),
            }
        }
        Ok(())
    }
}
