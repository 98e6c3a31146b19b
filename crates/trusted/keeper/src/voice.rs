//! The two keys with which a cluster speaks to callers. Only keepers hold them, and vouch for the workers.

use bytes::Bytes;
use cloister_crypto::{SecretKey, SigningKey};
use cloister_wire::Signed;
use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::{Statement, Subject};
use cloister_wire::host::Halt;
use cloister_wire::peer::ToKeeper;
use cloister_wire::roster::Genesis;
use cloister_wire::stored::Identity;
use rustls::pki_types::ServerName;

use crate::authority::Authority;
use crate::keepers::Keepers;

pub(crate) enum Voice {
    Own(Box<(SigningKey, Authority)>),
    Lent(Keepers),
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

impl Voice {
    pub fn own(identity: &Identity, genesis: &Genesis) -> Result<Self, Halt> {
        Ok(Self::Own(Box::new((signer(identity), Authority::new(&identity.ca, genesis.id())?))))
    }

    /// Signs a statement. A session's CA is made here, for `host`.
    pub async fn vouch(
        &self,
        genesis: &Genesis,
        mut subject: Subject,
        host: Option<String>,
    ) -> Result<Signed<Statement>, Problem> {
        let (signer, authority) = match self {
            Self::Own(keys) => &**keys,
            Self::Lent(keepers) => return keepers.ask_any(&ToKeeper::Vouch { subject, host }).await,
        };
        if let Subject::Session { ca, .. } = &mut subject {
            let host = ServerName::try_from(host.unwrap_or_default()).map_err(bad)?;
            *ca = authority.certificate_for(&host).map_err(bad)?.to_vec().into();
        }
        Ok(Signed::new(&Statement { genesis: genesis.clone(), subject }, signer))
    }

    /// A server certificate, in DER.
    pub async fn certify(&self, host: String, key: Bytes) -> Result<Bytes, Problem> {
        match self {
            Self::Own(keys) => Ok(keys.1.issue(&host, &key).map_err(bad)?.to_vec().into()),
            Self::Lent(keepers) => keepers.ask_any(&ToKeeper::Certify { host, key }).await,
        }
    }
}
