//! How hosts find each other's nodes. A node takes none of it on trust: it attests whoever answers at an address.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_crypto::{Digest, Name, Sealed};
use cloister_wire::host::{self, Fault, Halt, Reply};
use cloister_wire::roster::{Genesis, Role};
use cloister_wire::{Format, Origin};
use futures::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::logs::Logs;
use super::nats::Nats;
use super::unavailable;
use crate::folder::{DataFolder, GENESIS, write_durably};

const BEAT: Duration = Duration::from_millis(500);
/// A node is forgotten once others have been heard for so long, and it has not. So all stay while NATS is down.
const FORGOTTEN: u32 = 20;

#[derive(Serialize, Deserialize)]
struct Beacon(Role, Origin);

impl Format for Beacon {
    const NAME: &'static str = "beacon";
}

pub(super) struct Directory {
    nats: Nats,
    folder: PathBuf,
    genesis: Mutex<Option<Genesis>>,
    /// Each node, and the beats that it has missed.
    heard: Mutex<BTreeMap<Origin, (Role, u32)>>,
}

fn genesis_log() -> Name {
    Name(Digest::of(b"cloister genesis").0)
}

impl Directory {
    pub async fn open(nats: Nats, folder: &DataFolder) -> Result<Arc<Self>, Halt> {
        let beacons = nats.client.subscribe(format!("{}.nodes", nats.name)).await;
        let mut beacons = beacons.map_err(|cause| Halt::Misconfigured(format!("--nats: {cause}")))?;
        let (genesis, folder) = (folder.genesis()?.into(), folder.path().into());
        let directory = Arc::new(Self { nats, folder, genesis, heard: Mutex::default() });
        let (this, mut beat) = (Arc::downgrade(&directory), Instant::now());
        tokio::spawn(async move {
            while let Some((message, this)) = beacons.next().await.zip(this.upgrade()) {
                let mut heard = this.heard.lock();
                if beat.elapsed() >= BEAT {
                    heard.retain(|_, (_, missed)| (*missed += 1, *missed < FORGOTTEN).1);
                    beat = Instant::now();
                }
                heard.extend(Beacon::decode(&message.payload).map(|Beacon(role, address)| (address, (role, 0))));
            }
        });
        Ok(directory)
    }

    pub async fn announce(self: Arc<Self>, role: Role, address: Origin) {
        let (subject, beacon) = (format!("{}.nodes", self.nats.name), Beacon(role, address).encode());
        loop {
            let _ = self.nats.client.publish(subject.clone(), beacon.clone().into()).await;
            tokio::time::sleep(BEAT).await;
        }
    }

    /// The genesis is kept in the folder too, so that a NATS that has lost everything does not get a new cluster.
    pub async fn read(&self, logs: &Logs) -> Result<host::Directory, Fault> {
        if self.genesis.lock().is_none()
            && let Reply::Blocks { blocks, .. } = logs.read(genesis_log(), 0).await?
            && let Some(block) = blocks.first()
        {
            let genesis = Genesis::decode(block.as_bytes()).map_err(|_| Fault::Damaged)?;
            write_durably(&self.folder, &self.folder.join(GENESIS), block.as_bytes())
                .map_err(|it| unavailable("--data", it))?;
            *self.genesis.lock() = Some(genesis);
        }
        let heard = self.heard.lock();
        let of = |wanted| heard.iter().filter(|(_, (role, _))| *role == wanted).map(|(at, _)| at.clone()).collect();
        Ok(host::Directory {
            genesis: self.genesis.lock().clone(),
            keepers: of(Role::Keeper),
            witnesses: of(Role::Witness),
        })
    }

    pub async fn found(logs: &Logs, genesis: &Genesis) -> Result<(), Fault> {
        logs.append(genesis_log(), 0, Sealed::from_store(genesis.encode())).await
    }
}
