//! The certificate for each connection.
//!
//! A caller's CA is constrained to one host, so a certificate may name only that host. A DNS name
//! arrives in the handshake; a caller who sends none has used an IP address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_keeper::Keeper;
use cloister_link::tls;
use parking_lot::Mutex;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};
use tokio_rustls::TlsAcceptor;

/// Names and addresses that are remembered. Callers choose them, so past this all are forgotten.
const REMEMBERED: usize = 256;
const RENEW_AFTER: Duration = Duration::from_secs(3600);

pub struct Certificates {
    keeper: Arc<Keeper>,
    key: Arc<dyn SigningKey>,
    public_ip: Option<IpAddr>,
    issued: Mutex<HashMap<String, (Instant, Arc<CertifiedKey>)>>,
    acceptors: Mutex<HashMap<IpAddr, TlsAcceptor>>,
}

impl Certificates {
    pub fn new(keeper: Arc<Keeper>, public_ip: Option<IpAddr>) -> Result<Arc<Self>, rustls::Error> {
        let key = tls::provider().key_provider.load_private_key(keeper.cluster().authority().server_key())?;
        Ok(Arc::new(Self { keeper, key, public_ip, issued: Mutex::default(), acceptors: Mutex::default() }))
    }

    /// The TLS settings for a connection that came to the address `local`.
    pub fn acceptor(self: &Arc<Self>, local: IpAddr) -> Option<TlsAcceptor> {
        let address = self.public_ip.unwrap_or(local);
        let mut acceptors = self.acceptors.lock();
        if !acceptors.contains_key(&address) {
            let resolver = Arc::new(Resolver { certificates: self.clone(), address: address.to_string() });
            remember(&mut acceptors, address, Arc::new(tls::server(resolver).ok()?).into());
        }
        acceptors.get(&address).cloned()
    }

    fn for_host(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        if let Some((_, known)) = self.issued.lock().get(host).filter(|(issued, _)| issued.elapsed() < RENEW_AFTER) {
            return Some(known.clone());
        }
        let certificate = self.keeper.cluster().authority().issue(host).ok()?;
        let certified = Arc::new(CertifiedKey::new(vec![certificate], self.key.clone()));
        remember(&mut self.issued.lock(), host.into(), (Instant::now(), certified.clone()));
        Some(certified)
    }
}

fn remember<K: std::hash::Hash + Eq, V>(known: &mut HashMap<K, V>, key: K, value: V) {
    if known.len() >= REMEMBERED {
        known.clear();
    }
    known.insert(key, value);
}

struct Resolver {
    certificates: Arc<Certificates>,
    address: String,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.certificates.for_host(hello.server_name().unwrap_or(&self.address))
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.address)
    }
}
