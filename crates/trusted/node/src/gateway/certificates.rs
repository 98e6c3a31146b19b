//! The certificate for each connection.
//!
//! A caller's CA is constrained to one host, so a certificate may name only that host. A DNS name
//! arrives in the handshake; a caller who sends none has used an IP address.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_keeper::Keeper;
use cloister_link::tls;
use hashlink::LruCache;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use tokio::sync::Semaphore;

/// Names and addresses that are remembered. Callers choose them.
const REMEMBERED: usize = 256;
/// Those that a keeper is asked for at once.
const ISSUING: usize = 32;
const RENEW_AFTER: Duration = Duration::from_secs(3600);

pub struct Certificates {
    keeper: Arc<Keeper>,
    key: Arc<dyn SigningKey>,
    issued: Mutex<LruCache<String, (Instant, Arc<ServerConfig>)>>,
    issuing: Semaphore,
}

impl Certificates {
    pub fn new(keeper: Arc<Keeper>) -> Result<Self, rustls::Error> {
        let key = tls::provider().key_provider.load_private_key(keeper.cluster().server_key())?;
        Ok(Self { keeper, key, issued: LruCache::new(REMEMBERED).into(), issuing: Semaphore::new(ISSUING) })
    }

    /// The TLS settings for a caller who knows the node as `host`. While no keeper answers, the old ones stay.
    pub async fn settings(&self, host: &str) -> Option<Arc<ServerConfig>> {
        let known = self.issued.lock().get(host).cloned();
        match known {
            Some((issued, settings)) if issued.elapsed() < RENEW_AFTER => Some(settings),
            old => Box::pin(self.issue(host)).await.or(old.map(|(_, settings)| settings)),
        }
    }

    async fn issue(&self, host: &str) -> Option<Arc<ServerConfig>> {
        let _turn = self.issuing.acquire().await.ok()?;
        let certified = CertifiedKey::new(vec![self.keeper.cluster().certify(host).await.ok()?], self.key.clone());
        let settings = Arc::new(tls::server(Arc::new(SingleCertAndKey::from(certified))).ok()?);
        self.issued.lock().insert(host.into(), (Instant::now(), settings.clone()));
        Some(settings)
    }
}
