//! `cloister:state`, which `wit/state.wit` describes.

use std::time::Duration;

use bytes::Bytes;
use cloister_state::{Array, Bucket, Lock, Transaction};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::state::Found;
use wasmtime::Result;
use wasmtime::component::{ComponentType, Linker, Lower, Resource};

use super::{Caller, Charge, Denial, Stop, import, open, resource};
use crate::sandbox::Sandbox;

#[derive(ComponentType, Lower)]
#[component(variant)]
pub(super) enum Error {
    #[component(name = "access-denied")]
    AccessDenied,
    #[component(name = "too-large")]
    TooLarge(String),
    #[component(name = "full")]
    Full(String),
    #[component(name = "unavailable")]
    Unavailable(String),
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Unlisted => Self::AccessDenied,
            Denial::Other(cause) => Self::Unavailable(cause.into()),
            Denial::Store(error) => match Problem::from(error) {
                Problem { cause: Cause::TooLarge, detail, .. } => Self::TooLarge(detail),
                Problem { cause: Cause::DiskFull | Cause::OverQuota, detail, .. } => Self::Full(detail),
                Problem { detail, .. } => Self::Unavailable(detail),
            },
        }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Entry {
    key: Bytes,
    value: Bytes,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Page {
    entries: Vec<Entry>,
    next: Option<Bytes>,
}

impl From<Found> for Page {
    fn from(Found { entries, next }: Found) -> Self {
        Self { entries: entries.into_iter().map(|(key, value)| Entry { key, value }).collect(), next }
    }
}

struct Begun(Transaction, Charge);

impl Begun {
    fn paid<T>(&mut self, result: T) -> Result<T, Stop> {
        self.1.raise_to(self.0.memory()).map(|()| result)
    }
}

type Key = Vec<u8>;

fn held<T: Clone + 'static>(store: &Caller<'_>, handle: &Resource<T>) -> Result<T, Stop> {
    Ok(store.data().table.get(handle)?.clone())
}

pub fn add(linker: &mut Linker<Sandbox>) -> Result<()> {
    let mut instance = linker.instance("cloister:state/store@1.0.0")?;
    resource::<Bucket>(&mut instance, "bucket")?;
    resource::<Begun>(&mut instance, "transaction")?;
    resource::<Lock>(&mut instance, "lock")?;
    resource::<Array>(&mut instance, "array")?;
    import!(instance, "open", |mut store, name: String| -> Resource<Bucket> {
        let bucket = open(store.data(), &name)?;
        Ok(store.data_mut().table.push(bucket)?)
    });
    import!(instance, "sync", |store| -> () {
        let Some(gate) = store.data().meter.gate() else { return Ok(()) };
        Ok(gate.await?)
    });

    type Of = Resource<Bucket>;
    import!(instance, "[method]bucket.get", |store, bucket: Of, key: Key| -> Option<Bytes> {
        Ok(held(&store, &bucket)?.get(&key).await?)
    });
    import!(instance, "[method]bucket.set", |store, bucket: Of, key: Key, value: Vec<u8>| -> () {
        Ok(held(&store, &bucket)?.write([(&key[..], Some(value.into()))]).await?)
    });
    import!(instance, "[method]bucket.delete", |store, bucket: Of, key: Key| -> () {
        Ok(held(&store, &bucket)?.write([(&key[..], None)]).await?)
    });
    import!(instance, "[method]bucket.scan", |store, bucket: Of, prefix: Key, start: Key, limit: u32| -> Page {
        Ok(held(&store, &bucket)?.scan(&prefix, &start, limit, true).await?.into())
    });
    import!(instance, "[method]bucket.lock", |mut store,
                                              bucket: Of,
                                              name: String,
                                              wait: u32|
     -> Option<Resource<Lock>> {
        let lock = Lock::acquire(&held(&store, &bucket)?, &name, Duration::from_millis(wait.into())).await?;
        Ok(lock.map(|lock| store.data_mut().table.push(lock)).transpose()?)
    });
    import!(instance, "unlock", |mut store, lock: Resource<Lock>| -> () {
        Ok(store.data_mut().table.delete(lock)?.release().await?)
    });

    instance.func_wrap("[method]bucket.begin", |mut store: Caller<'_>, (bucket,): (Of,)| {
        let Sandbox { table, meter, .. } = store.data_mut();
        let begun = Begun(Transaction::new(table.get(&bucket)?.clone()), Charge(meter.clone(), 0));
        Ok((table.push(begun)?,))
    })?;
    type In = Resource<Begun>;
    import!(instance, "[method]transaction.get", |mut store, it: In, key: Key| -> Option<Bytes> {
        let it = store.data_mut().table.get_mut(&it)?;
        let value = it.0.get(&key).await?;
        it.paid(value)
    });
    import!(instance, "[method]transaction.scan", |mut store, it: In, prefix: Key, start: Key, limit: u32| -> Page {
        let it = store.data_mut().table.get_mut(&it)?;
        let found = it.0.scan(&prefix, &start, limit).await?;
        it.paid(found.into())
    });
    import!(instance, "[method]transaction.set", |mut store, it: In, key: Key, value: Vec<u8>| -> () {
        let it = store.data_mut().table.get_mut(&it)?;
        it.0.set(&key, Some(value.into()))?;
        it.paid(())
    });
    import!(instance, "[method]transaction.delete", |mut store, it: In, key: Key| -> () {
        let it = store.data_mut().table.get_mut(&it)?;
        it.0.set(&key, None)?;
        it.paid(())
    });
    import!(instance, "commit", |mut store, it: In| -> bool {
        Ok(store.data_mut().table.delete(it)?.0.commit().await?)
    });

    import!(instance, "[method]bucket.array", |mut store, bucket: Of, name: String| -> Resource<Array> {
        let array = Array::new(held(&store, &bucket)?, &name)?;
        Ok(store.data_mut().table.push(array)?)
    });
    import!(instance, "[method]array.read", |store, array: Resource<Array>, start: u64, count: u32| -> Vec<f64> {
        Ok(held(&store, &array)?.read(start, count.into()).await?)
    });
    import!(instance, "[method]array.write", |store, array: Resource<Array>, start: u64, values: Vec<f64>| -> () {
        Ok(held(&store, &array)?.update(start, &values, |_, new| new).await?)
    });
    import!(instance, "[method]array.add", |store, array: Resource<Array>, start: u64, values: Vec<f64>| -> () {
        Ok(held(&store, &array)?.update(start, &values, |old, new| old + new).await?)
    });
    Ok(())
}
