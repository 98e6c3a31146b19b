//! A caller who goes on calling while a test does something else.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::eventually;

/// Repeats `call` on two threads: before `work`, during it and after it. Gives the number of calls.
pub fn under_load(call: impl Fn() + Sync, work: impl FnOnce()) -> u64 {
    struct Running<'a>(&'a AtomicBool);
    impl Drop for Running<'_> {
        fn drop(&mut self) {
            self.0.store(false, SeqCst);
        }
    }
    let (runs, calls) = (AtomicBool::new(true), AtomicU64::new(0));
    let repeat = || {
        let _running = Running(&runs);
        while runs.load(SeqCst) {
            call();
            calls.fetch_add(1, SeqCst);
        }
    };
    let await_more = || {
        let then = calls.load(SeqCst);
        eventually("calls go on", || calls.load(SeqCst) > then + 4 || !runs.load(SeqCst));
    };
    std::thread::scope(|scope| {
        let _running = Running(&runs);
        let _callers = [scope.spawn(repeat), scope.spawn(repeat)];
        await_more();
        work();
        await_more();
    });
    calls.into_inner()
}
