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
const TRY_AGAIN: Duration = Duration::from_secs(60);

pub struct Certificates {
    keeper: Arc<Keeper>,
    key: Arc<dyn SigningKey>,
    /// Each with when to renew it.
    issued: Mutex<LruCache<String, (Instant, Arc<ServerConfig>)>>,
    issuing: Semaphore,
}

impl Certificates {
    pub fn new(keeper: Arc<Keeper>) -> Result<Self, rustls::Error> {
        let key = tls::provider().key_provider.load_private_key(keeper.cluster().server_key())?;
        Ok(Self { keeper, key, issued: LruCache::new(REMEMBERED).into(), issuing: Semaphore::new(ISSUING) })
    }

    /// The TLS settings for a caller who knows the node as `host`. While no keeper answers, the old ones stay.
    pub async fn settings(self: &Arc<Self>, host: &str) -> Option<Arc<ServerConfig>> {
        let known = self.issued.lock().get_mut(host).map(|(due, settings)| {
            if *due <= Instant::now() {
                let (this, host) = (self.clone(), host.to_owned());
                *due = Instant::now() + TRY_AGAIN;
                tokio::spawn(async move { this.issue(&host).await });
            }
            settings.clone()
        });
        if known.is_some() { known } else { Box::pin(self.issue(host)).await }
    }

    async fn issue(&self, host: &str) -> Option<Arc<ServerConfig>> {
        let _turn = self.issuing.acquire().await.ok()?;
        let certified = CertifiedKey::new(vec![self.keeper.cluster().certify(host).await.ok()?], self.key.clone());
        let settings = Arc::new(tls::server(Arc::new(SingleCertAndKey::from(certified))).ok()?);
        self.issued.lock().insert(host.into(), (Instant::now() + RENEW_AFTER, settings.clone()));
        Some(settings)
    }
}
