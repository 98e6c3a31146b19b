//! The birth of a cluster, and the start of one that is a single machine.

use std::sync::Arc;

use cloister_crypto::{Digest, Name, Purpose, SecretKey};
use cloister_state::{Session, Shelf, Store, Vault};
use cloister_tee::Tee;
use cloister_wire::Format;
use cloister_wire::host::{Halt, Launch};
use cloister_wire::manifest::Consistency;
use cloister_wire::roster::Genesis;
use cloister_wire::stored::Identity;

use crate::cluster::{Cluster, RECORDS};
use crate::platform::{self, Footing};
use crate::voice::{self, Voice};

pub(crate) const IDENTITY: &str = "the cluster's identity (or its roster, or the sealing key has changed)";

/// Opens the cluster that the host stores, with its records, or creates one if it stores none.
pub(crate) async fn alone(tee: Arc<dyn Tee>, vault: Vault, launch: &Launch) -> Result<(Cluster, Store), Halt> {
    let Footing { roster, sealing_key, firmware_key } = platform::footing(&tee, launch).await?;
    let (tee_seals, sealing_key) = (sealing_key.is_some(), sealing_key.unwrap_or_else(SecretKey::generate));
    // A wrong sealing key must fail to open the identity, not fail to find it. So its name is no keyed hash.
    let (shelf, name) = (identities(&vault, sealing_key), space());
    // A founding that was cut short has left an identity, which a node without a sealing key cannot open.
    let stored = match launch.roster {
        Some(_) => Some(shelf.require(name, IDENTITY).await?),
        None if tee_seals => shelf.get(name, IDENTITY).await?,
        None => None,
    };
    let identity = stored.as_deref().map_or_else(|| voice::new_identity(false), decode)?;
    let genesis = Genesis { key: voice::signer(&identity).public(), roster };
    let voice = Voice::own(&identity);
    let mut cluster = Cluster::new((tee, vault, launch), genesis, identity.root.clone(), voice)?;
    (cluster.own_key, cluster.is_sealed) = (firmware_key, tee_seals);
    let records = cluster.records(None);
    if stored.is_none() {
        begin(&records).await?;
        shelf.put(name, &identity.encode()).await?;
    }
    open(&cluster, &records).await.map(|()| (cluster, records))
}

fn space() -> Name {
    Name(Digest::of(b"cloister identity").0)
}

pub(crate) fn identities(vault: &Vault, sealing_key: SecretKey) -> Shelf {
    Shelf::new(vault.clone(), sealing_key, Purpose::Identity, space())
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Identity, Halt> {
    Identity::decode(bytes).map_err(|cause| Halt::Misconfigured(cause.to_string()))
}

/// The log starts before the identity exists, so an identity with no log is never honest.
pub(crate) async fn begin(records: &Store) -> Result<(), Halt> {
    let session = Session::new(records.clone());
    session.commit(Consistency::Strong, Vec::new(), vec![("founded".into(), Some("".into()))]).await?;
    Ok(session.settle().await?)
}

pub(crate) async fn open(cluster: &Cluster, records: &Store) -> Result<(), Halt> {
    records.open().await?;
    if records.positions().is_empty() {
        Err(cluster.vault.tampered(RECORDS, "they are missing").into())
    } else {
        Ok(())
    }
}
