//! A cluster's birth, and the keys that it keeps from then on.

use std::io;
use std::sync::Arc;

use cloister_crypto::{Digest, Mac, Name, PublicKey, Purpose, SecretKey, SigningKey};
use cloister_state::{Cache, Log, Mailbox, Session, Shelf, Store, Tuning, Vault};
use cloister_tee::Tee;
use cloister_wire::attestation::{Attestation, ReportData, Statement, Subject};
use cloister_wire::host::{Halt, Launch};
use cloister_wire::manifest::Consistency;
use cloister_wire::roster::{ClusterId, Genesis, Roster};
use cloister_wire::stored::Identity;
use cloister_wire::{AppId, Format, Signed};

use crate::app::queue_name;
use crate::authority::Authority;
use crate::platform::{self, Footing};

const IDENTITY: &str = "the cluster's identity (or its roster, or the sealing key has changed)";
const RECORDS: &str = "the keeper's records";

/// The cluster that this node belongs to.
pub struct Cluster {
    tee: Arc<dyn Tee>,
    vault: Vault,
    genesis: Genesis,
    id: ClusterId,
    root: SecretKey,
    firmware_key: Option<SecretKey>,
    signer: SigningKey,
    authority: Authority,
    marks: Mac,
    cache: Arc<Cache>,
    tuning: Tuning,
}

impl Cluster {
    /// Opens the cluster that the host stores, with its records, or creates one if it stores none.
    pub(crate) async fn open(tee: Arc<dyn Tee>, vault: Vault, launch: &Launch) -> Result<(Self, Store), Halt> {
        let Footing { roster, sealing_key, firmware_key } = platform::footing(&tee, launch).await?;
        let (tee_seals, sealing_key) = (sealing_key.is_some(), sealing_key.unwrap_or_else(SecretKey::generate));
        // The one name that is no keyed hash: it is needed before there is a key, and a wrong
        // sealing key must fail to open the identity, not fail to find it.
        let name = Name(Digest::of(b"cloister identity").0);
        let shelf = Shelf::new(vault.clone(), sealing_key, Purpose::Identity, name);
        // A founding that was cut short has left an identity, which a node without a sealing key cannot open.
        let stored = match launch.roster {
            Some(_) => Some(shelf.require(name, IDENTITY).await?),
            None if tee_seals => shelf.get(name, IDENTITY).await?,
            None => None,
        };
        let identity = match &stored {
            Some(bytes) => Identity::decode(bytes).map_err(|cause| Halt::Misconfigured(cause.to_string()))?,
            None => Identity { root: SecretKey::generate(), ca: Authority::generate_key()?.into() },
        };

        let (cache, tuning) = (Cache::new(launch.cache), Tuning::new(launch.quota, launch.cache));
        let (key, unlimited) = (identity.root.derive("cloister records", &[]), Tuning { quota: u64::MAX, ..tuning });
        let records = Store::new(vault.clone(), key, RECORDS, cache.clone(), unlimited, None);
        if stored.is_none() {
            // The log starts before the identity exists, so an identity with no log is never honest.
            let session = Session::new(records.clone());
            session.commit(Consistency::Strong, Vec::new(), vec![("founded".into(), Some("".into()))]).await?;
            session.settle().await?;
            shelf.put(name, &identity.encode()).await?;
        }
        records.open().await?;
        if records.positions().is_empty() {
            return Err(vault.tampered(RECORDS, "they are missing").into());
        }

        let signer = SigningKey::from_seed(&identity.root.derive("cloister cluster key", &[]));
        let genesis = Genesis { key: signer.public(), roster };
        let id = genesis.id();
        let authority = Authority::new(&identity.ca, id)?;
        let (marks, root) = (Mac::new(&identity.root.derive("cloister marks", &[])), identity.root);
        Ok((Self { tee, vault, genesis, id, root, firmware_key, signer, authority, marks, cache, tuning }, records))
    }

    /// The cluster's id.
    pub fn id(&self) -> ClusterId {
        self.id
    }

    /// The cluster's roster.
    pub fn roster(&self) -> &Roster {
        &self.genesis.roster
    }

    /// The cluster's certificate authority.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// States `subject`, and has the platform vouch for the statement.
    pub async fn attest(&self, subject: Subject) -> io::Result<Attestation> {
        let statement = Signed::new(&Statement { genesis: self.genesis.clone(), subject }, &self.signer);
        Ok(Attestation {
            evidence: platform::evidence(&self.tee, &self.vault, ReportData::of(&statement)).await?,
            statement,
        })
    }

    /// Where the machine code of an app, of an owner's plugins or of the public ones is cached.
    ///
    /// Whoever can seal machine code owns the node, so this key is the cluster's and never an app's.
    /// It differs for each, so that no owner learns what another has deployed.
    fn machine_code(&self, id: &[&[u8]]) -> Shelf {
        let key = self.root.derive("cloister machine code", id);
        let space = key.name("cloister space", &[]);
        let key = self.firmware_key.iter().fold(key, |key, own| own.derive("cloister machine code", &[key.expose()]));
        Shelf::new(self.vault.clone(), key, Purpose::MachineCode, space)
    }

    /// Where an app's components are kept, under its own `key`, and their machine code.
    ///
    /// The space does not depend on that key, so a deploy can sweep up after one that crashed.
    pub fn app_shelves(&self, app: AppId, key: &SecretKey) -> [Shelf; 2] {
        let (key, space) = (key.derive("cloister artifacts", &[]), self.root.name("cloister artifacts", &[&app.0]));
        [Shelf::new(self.vault.clone(), key, Purpose::Artifact, space), self.machine_code(&[&app.0])]
    }

    /// The same for the plugins of one owner, or with none for those that are public.
    pub fn plugin_shelves(&self, owner: Option<PublicKey>) -> [Shelf; 2] {
        let id = [&b"plugins"[..], owner.as_ref().map_or(&[][..], |owner| &owner.0)];
        let (key, space) = (self.root.derive("cloister plugins", &id), self.root.name("cloister artifacts", &id));
        [Shelf::new(self.vault.clone(), key, Purpose::Artifact, space), self.machine_code(&id)]
    }

    /// The buckets of the app with this `key`.
    pub fn state(&self, key: &SecretKey) -> Store {
        let key = key.derive("cloister state", &[]);
        Store::new(self.vault.clone(), key, "the app's state", self.cache.clone(), self.tuning, None)
    }

    /// Where the app with this `key` keeps the data of its queued calls, and their envelopes.
    pub fn queue(&self, key: &SecretKey) -> (Shelf, Mailbox) {
        let (own, space) = (key.derive("cloister queue", &[]), key.name("cloister parcels", &[]));
        let shelf = Shelf::new(self.vault.clone(), own.clone(), Purpose::Parcel, space);
        (shelf, Mailbox::new(self.vault.clone(), own, queue_name(key)))
    }

    /// Authenticates marks. The key is the cluster's, so that a mark counts even if its app has been rolled away.
    pub fn marks(&self) -> &Mac {
        &self.marks
    }

    /// The log of what the functions of the app with this `key` print.
    pub fn function_log(&self, key: &SecretKey) -> Log {
        Log::new(self.vault.clone(), key.derive("cloister function log", &[]), "the app's log")
    }
}
