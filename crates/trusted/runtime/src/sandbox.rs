//! The world as one instance sees it.

use std::sync::Arc;

use cloister_wire::limits;
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::body::HostOutgoingBody;
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::console::Console;
use crate::egress::Outlet;
use crate::engine::{CORE_INSTANCES, TABLES_PER_SLOT};
use crate::files::Files;
use crate::function::Function;
use crate::lanes::TICKS_PER_SLICE;
use crate::meter::Meter;
use crate::snapshot::Clock;
use crate::stacks;

/// Bytes that an instance may hand to the node in one call of an import.
const IMPORT_BYTES: usize = 64 * limits::MIB as usize;
/// Bytes that a call may ask for in one draw of random bytes, which cannot be interrupted.
const RANDOM_BYTES: u64 = 4 * limits::MIB;
/// Handles that cost a call nothing. Each further one counts as the most headers that it could hold.
const FREE_HANDLES: usize = 32;
/// Tasks, streams and futures of a component that uses WASI 0.3.
const ASYNC_HANDLES: usize = 4 * limits::HANDLES;

/// All that belongs to one instance and is outside it. The two are made and dropped together.
pub(crate) struct Sandbox {
    pub function: Arc<Function>,
    pub meter: Arc<Meter>,
    pub console: Console,
    pub table: ResourceTable,
    /// Made when the instance first asks for a folder.
    pub files: Option<Files>,
    /// Whether the instance has asked for random numbers.
    pub has_drawn: bool,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    outlet: Outlet,
    /// The handles that have been paid for.
    handles: usize,
}

impl Sandbox {
    /// A store for one call. `wasi` has its standard streams, and is given nothing of the machine.
    pub fn store(
        function: Arc<Function>,
        meter: Arc<Meter>,
        console: Console,
        mut wasi: WasiCtxBuilder,
    ) -> Store<Self> {
        wasi.arg(function.name.as_str()).args(&function.spec.args);
        for (name, value) in &function.spec.env {
            wasi.env(name, value);
        }
        wasi.envs(&function.secret_env);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(RANDOM_BYTES);
        if function.spec.start_up {
            wasi.monotonic_clock(Clock::default());
        }
        let mut table = ResourceTable::with_capacity(16);
        table.set_max_capacity(limits::HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(limits::HEADERS as usize);
        let engine = function.code().pre.engine().clone();
        let outlet = Outlet::new(function.clone(), meter.clone(), console.clone());
        let mut store = Store::new(
            &engine,
            Self {
                function,
                meter,
                console,
                table,
                files: None,
                has_drawn: false,
                wasi: wasi.build(),
                http,
                outlet,
                handles: FREE_HANDLES,
            },
        );
        store.limiter(|sandbox| sandbox);
        store.set_hostcall_fuel(IMPORT_BYTES);
        if let Some(table) = store.concurrent_resource_table() {
            table.set_max_capacity(ASYNC_HANDLES);
            stacks::charge(&mut store);
        }
        store.set_epoch_deadline(TICKS_PER_SLICE);
        // Tokio's own way of yielding lets the thread look at its sockets first.
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().charge_for_handles()?;
            Ok(UpdateDeadline::YieldCustom(TICKS_PER_SLICE, Box::pin(tokio::task::yield_now())))
        });
        store
    }

    /// Whether the instance can be reused. Much has to be left, so that a leak ends an instance and not a call.
    pub fn is_fit_for_reuse(&mut self) -> bool {
        self.meter.is_half_empty()
            && self.table.iter_mut().count() <= limits::HANDLES / 8
            // An answer that was never finished ends only with its instance.
            && !self.table.iter_mut().any(|entry| entry.is::<HostOutgoingBody>())
    }

    /// What is behind a handle is in the node's memory and not the instance's.
    fn charge_for_handles(&mut self) -> wasmtime::Result<()> {
        let open = self.table.iter_mut().count().max(self.handles);
        self.grow(self.handles, open, None, limits::HEADERS as usize)?;
        self.handles = open;
        Ok(())
    }

    /// Running out of memory ends the call, which says more than a failed allocation would.
    fn grow(&self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> wasmtime::Result<bool> {
        let bytes = (desired.saturating_sub(current) as u64).saturating_mul(unit as u64);
        self.meter.charge(bytes).map_err(|failure| self.meter.fail(failure))?;
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        if !allowed {
            self.meter.refund(bytes);
        }
        Ok(allowed)
    }
}

impl ResourceLimiter for Sandbox {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    // Where there is no pool, nothing else bounds these.
    fn instances(&self) -> usize {
        CORE_INSTANCES as usize
    }

    // A plugin could define more of these than its stub shows.
    fn memories(&self) -> usize {
        self.function.code().slots as usize
    }

    fn tables(&self) -> usize {
        (self.function.code().slots * TABLES_PER_SLOT) as usize
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for Sandbox {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.outlet, table: &mut self.table, ctx: &mut self.http }
    }
}
