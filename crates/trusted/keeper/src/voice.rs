//! The two keys with which a cluster speaks to callers. Only keepers hold them, and vouch for the workers.

use bytes::Bytes;
use cloister_crypto::{Purpose, Sealed, SecretKey, SigningKey};
use cloister_state::Vault;
use cloister_wire::Signed;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::{Statement, Subject};
use cloister_wire::host::Halt;
use cloister_wire::peer::ToKeeper;
use cloister_wire::stored::Identity;
use rustls::pki_types::ServerName;

use crate::Cluster;
use crate::authority::Authority;
use crate::keepers::Keepers;

pub(crate) enum Voice {
    Own(Box<Keys>),
    Lent(Keepers),
}

pub(crate) struct Keys {
    signer: SigningKey,
    /// The CA's first key.
    ca: Bytes,
    /// Seals its later ones, since workers can read the records.
    wrapping: SecretKey,
}

pub(crate) fn signer(identity: &Identity) -> SigningKey {
    let derived = || identity.root.derive("cloister cluster key", &[]);
    SigningKey::from_seed(&identity.signer.clone().unwrap_or_else(derived))
}

/// The keys of a new cluster. One of many machines gives its workers the root, so its signing key stands apart.
pub(crate) fn new_identity(has_workers: bool) -> Result<Identity, Halt> {
    let (root, signer) = (SecretKey::generate(), has_workers.then(SecretKey::generate));
    Ok(Identity { root, ca: Authority::generate_key()?.into(), signer })
}

fn bad(cause: impl std::fmt::Display) -> Problem {
    Cause::BadRequest.because(format!("no certificate can name that host: {cause}"))
}

fn failed(cause: impl std::fmt::Display) -> Problem {
    Cause::Other.because(format!("the CA's key cannot be used: {cause}"))
}

impl Voice {
    pub fn own(identity: &Identity) -> Self {
        let wrapping = identity.signer.as_ref().unwrap_or(&identity.root).derive("cloister authorities", &[]);
        Self::Own(Keys { signer: signer(identity), ca: identity.ca.clone(), wrapping }.into())
    }

    /// A new key for the CA, as the records hold it.
    pub fn new_authority(&self, vault: &Vault) -> Result<Sealed, Problem> {
        let Self::Own(keys) = self else { return Err(failed("this is no keeper")) };
        Ok(vault.writer().seal(&keys.wrapping, Purpose::Key, &[], &[&Authority::generate_key().map_err(failed)?]))
    }
}

impl Cluster {
    /// The CA with that sealed key, or else with its first.
    fn authority(&self, keys: &Keys, generation: u64, key: Option<Sealed>) -> Result<Authority, Problem> {
        let key = key.map_or(Ok(keys.ca.clone()), |key| keys.wrapping.open(Purpose::Key, &[], key)).map_err(failed)?;
        Authority::new(&key, self.id(), generation).map_err(failed)
    }

    /// Signs a statement. A session's CA is made here, for `host`.
    pub(crate) async fn vouch(&self, mut subject: Subject, host: Option<String>) -> Result<Signed<Statement>, Problem> {
        let keys = match &self.voice {
            Voice::Own(keys) => keys,
            Voice::Lent(keepers) => return keepers.ask_any(&ToKeeper::Vouch { subject, host }).await,
        };
        if let Subject::Session { ca, next_ca, .. } = &mut subject {
            let (host, all) =
                (ServerName::try_from(host.unwrap_or_default()).map_err(bad)?, self.authorities.read().clone());
            let certificate = |generation, key| {
                Ok::<Bytes, Problem>(
                    self.authority(keys, generation, key)?.certificate_for(&host).map_err(bad)?.to_vec().into(),
                )
            };
            *ca = certificate(all.generation, all.present)?;
            *next_ca = all.next.map(|key| certificate(all.generation + 1, Some(key))).transpose()?;
        }
        Ok(Signed::new(&Statement { genesis: self.genesis.clone(), subject }, &keys.signer))
    }

    /// Signs a statement that needs no evidence.
    pub async fn state_that(&self, subject: Subject) -> Result<Signed<Statement>, Problem> {
        self.vouch(subject, None).await
    }

    /// How often the CA's key has been replaced.
    pub fn ca_generation(&self) -> u64 {
        self.authorities.read().generation
    }

    /// A server certificate, in DER.
    pub(crate) async fn issue(&self, host: String, key: Bytes) -> Result<Bytes, Problem> {
        let all = self.authorities.read().clone();
        match &self.voice {
            Voice::Own(keys) => {
                Ok(self.authority(keys, all.generation, all.present)?.issue(&host, &key).map_err(bad)?.to_vec().into())
            }
            Voice::Lent(keepers) => keepers.ask_any(&ToKeeper::Certify { host, key, generation: all.generation }).await,
        }
    }
}
