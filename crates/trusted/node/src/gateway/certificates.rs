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
    issued: Mutex<LruCache<String, Issued>>,
    issuing: Semaphore,
}

struct Issued {
    /// When to renew it.
    due: Instant,
    /// The generation of the CA that it was last asked of.
    generation: u64,
    /// Without a request for a client certificate, and with one.
    settings: [Arc<ServerConfig>; 2],
}

impl Certificates {
    pub fn new(keeper: Arc<Keeper>) -> Result<Self, rustls::Error> {
        let key = tls::provider().key_provider.load_private_key(keeper.cluster().server_key())?;
        Ok(Self { keeper, key, issued: LruCache::new(REMEMBERED).into(), issuing: Semaphore::new(ISSUING) })
    }

    /// The TLS settings for a caller who knows the node as `host`. While no keeper answers, the old ones stay.
    pub async fn settings(self: &Arc<Self>, host: &str) -> Option<Arc<ServerConfig>> {
        let generation = self.keeper.cluster().ca_generation();
        let known = self.issued.lock().get_mut(host).map(|issued| {
            if issued.due <= Instant::now() {
                let (this, host) = (self.clone(), host.to_owned());
                issued.due = Instant::now() + TRY_AGAIN;
                tokio::spawn(async move { this.issue(&host).await });
            }
            (issued.generation == generation, issued.settings.clone())
        });
        let settings = match known {
            Some((true, settings)) => settings,
            old => Box::pin(self.issue(host)).await.or(old.map(|(_, settings)| settings))?,
        };
        // A browser that has a certificate asks its user, so none is asked for until some app needs it.
        Some(settings[usize::from(self.keeper.takes_certificates())].clone())
    }

    async fn issue(&self, host: &str) -> Option<[Arc<ServerConfig>; 2]> {
        let (_turn, cluster) = (self.issuing.acquire().await.ok()?, self.keeper.cluster());
        let generation = cluster.ca_generation();
        let certified = CertifiedKey::new(vec![cluster.certify(host).await.ok()?], self.key.clone());
        let certified = Arc::new(SingleCertAndKey::from(certified));
        let settings = [tls::server(certified.clone()).ok()?, tls::server_asking(certified).ok()?].map(Arc::new);
        self.issued
            .lock()
            .insert(host.into(), Issued { due: Instant::now() + RENEW_AFTER, generation, settings: settings.clone() });
        Some(settings)
    }
}
