//! The functions that are in memory, and which of them leave when there are too many.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use cloister_runtime::{Function, Runtime};
use parking_lot::{Mutex, RwLock};

/// The place of one function, which it may leave and come back to.
#[derive(Default)]
pub struct Residence {
    function: RwLock<Option<Arc<Function>>>,
    was_called: AtomicBool,
}

impl Residence {
    pub fn get(&self) -> Option<Arc<Function>> {
        self.was_called.store(true, Relaxed);
        self.function.read().clone()
    }

    /// Each call and each spare instance holds the function too.
    fn evict_if_idle(&self) -> bool {
        !self.was_called.swap(false, Relaxed)
            && self.function.write().take_if(|it| Arc::strong_count(it) == 1).is_some()
    }
}

pub struct Residents {
    runtime: Arc<Runtime>,
    /// The next to be looked at first. One that was called since the last look goes to the back.
    queue: Mutex<VecDeque<Weak<Residence>>>,
    evictions: AtomicU64,
}

impl Residents {
    pub fn new(runtime: Arc<Runtime>) -> Arc<Self> {
        Arc::new(Self { runtime, queue: Mutex::default(), evictions: 0.into() })
    }

    pub fn move_in(&self, residence: &Arc<Residence>, function: Arc<Function>) {
        *residence.function.write() = Some(function);
        let mut queue = self.queue.lock();
        if queue.len() == queue.capacity() {
            queue.retain(|it| it.strong_count() > 0);
        }
        queue.push_back(Arc::downgrade(residence));
        drop(queue);
        self.make_room();
    }

    /// Evicts idle functions until the node is within its budget. A plugin goes with the last that uses it.
    pub fn make_room(&self) {
        let mut queue = self.queue.lock();
        for _ in 0..2 * queue.len() {
            if !self.runtime.is_over_budget() {
                return;
            }
            match queue.pop_front().and_then(|next| next.upgrade()) {
                Some(next) if next.evict_if_idle() => _ = self.evictions.fetch_add(1, Relaxed),
                next => queue.extend(next.as_ref().map(Arc::downgrade)),
            }
        }
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }
}
