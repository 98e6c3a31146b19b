//! The stacks of an instance that uses WASI 0.3, where each task that blocks keeps one.
//!
//! Wasmtime does not tell who has how many. Each holds an entry into WebAssembly that has not returned, so those count.

use std::sync::Arc;

use cloister_wire::limits::KIB;
use wasmtime::{CallHook, Store};

use crate::engine::{SLOTS_PER_CALL, STACKS_PER_CALL};
use crate::meter::{Failure, Meter};
use crate::sandbox::Sandbox;
use crate::share::Lease;

/// What WebAssembly may use of one.
pub(crate) const STACK_BYTES: u64 = 512 * KIB;

struct Stacks {
    meter: Arc<Meter>,
    entered: u32,
    /// Those that come with a call, and those that it has paid for since.
    allowed: u32,
    slots: Vec<Lease>,
}

/// Has the instance in `store` pay for its stacks, with its memory and its app's sandboxes.
pub(crate) fn charge(store: &mut Store<Sandbox>) {
    let meter = store.data().meter.clone();
    let mut stacks = Stacks { meter, entered: 0, allowed: STACKS_PER_CALL, slots: Vec::new() };
    store.call_hook(move |_, hook| {
        match hook {
            CallHook::CallingWasm => stacks.enter().map_err(|failure| stacks.meter.fail(failure))?,
            CallHook::ReturningFromWasm => stacks.entered = stacks.entered.saturating_sub(1),
            CallHook::CallingHost | CallHook::ReturningFromHost => {}
        }
        Ok(())
    });
}

impl Stacks {
    fn enter(&mut self) -> Result<(), Failure> {
        if self.entered == self.allowed {
            let slots = self.meter.share.lease(|budget| &budget.slots, (SLOTS_PER_CALL / STACKS_PER_CALL).into());
            self.slots.push(slots.ok_or(Failure::Overloaded)?);
            self.meter.charge(STACK_BYTES)?;
            self.allowed += 1;
        }
        self.entered += 1;
        Ok(())
    }
}
