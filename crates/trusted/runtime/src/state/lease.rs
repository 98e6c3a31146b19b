//! `cloister:lease`, which `wit/lease/lease.wit` describes.

use std::time::Duration;

use cloister_state::Lock;
use wasmtime::Result;
use wasmtime::component::{Linker, Resource};

use super::native::Error;
use super::{Caller, Stop, import, open, resource};
use crate::sandbox::Sandbox;

struct Lease(Lock);

pub fn add(linker: &mut Linker<Sandbox>) -> Result<()> {
    let mut instance = linker.instance("cloister:lease/leases@1.0.0")?;
    resource::<Lease>(&mut instance, "lease")?;
    type Of = Resource<Lease>;
    import!(instance, "acquire", |mut store,
                                  bucket: String,
                                  name: String,
                                  copies: u32,
                                  term: u32,
                                  wait: u32|
     -> Option<Of> {
        let [term, wait] = [term, wait].map(|ms| Duration::from_millis(ms.into()));
        let bucket = open(store.data(), &bucket)?;
        let lease = Lock::lease(&bucket, (&name, copies), term, wait).await?;
        Ok(lease.map(|lease| store.data_mut().table.push(Lease(lease))).transpose()?)
    });
    import!(instance, "[method]lease.renew", |mut store, lease: Of| -> () {
        Ok(store.data_mut().table.get_mut(&lease)?.0.renew().await?)
    });
    import!(instance, "[method]lease.fence", |store, lease: Of| -> u64 {
        let token = store.data().table.get(&lease)?.0.token();
        Ok(token.await?)
    });
    instance.func_wrap("[method]lease.held", |store: Caller<'_>, (lease,): (Of,)| {
        Ok((store.data().table.get(&lease)?.0.is_held(),))
    })
}
