//! Fetches audit logs and usage statements.

use cloister_wire::audit::Log;
use cloister_wire::operator::Statements;
use cloister_wire::{Format, Label, limits};
use http::Method;

use crate::{Connection, Error, Result, body};

impl Connection {
    async fn framed<T: Format>(&self, route: &str) -> Result<T> {
        T::decode(&self.ask(Method::GET, route, body::empty(), limits::AUDIT).await?).map_err(Error::failed)
    }

    /// An app's whole audit log, as it was when this was called. It is not verified yet.
    pub async fn audit(&self, app: &Label) -> Result<Log> {
        let mut log: Log = self.framed(&format!("apps/{app}/audit")).await?;
        let (_, _, heads) = self.cluster.policy.verify_vouched(&log.head)?;
        let length = heads.first().map_or(0, |head| head.length as usize);
        while log.entries.len() < length {
            let page: Log = self.framed(&format!("apps/{app}/audit?from={}", log.entries.len())).await?;
            if page.entries.is_empty() {
                break;
            }
            log.entries.extend(page.entries);
        }
        log.entries.truncate(length);
        Ok(log)
    }

    /// The usage of one app, or for the operator that of all. It is not verified yet.
    pub async fn usage(&self, app: Option<&Label>) -> Result<Statements> {
        self.framed(&app.map_or("operator/usage".into(), |app| format!("apps/{app}/usage"))).await
    }
}
