//! What the steward owes an app after a change. Each step is safe to repeat, so a crash only delays it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_crypto::{Digest, Ring};
use cloister_keeper::App;
use cloister_wire::api::Problem;
use cloister_wire::audit::Event;
use cloister_wire::manifest::Manifest;
use cloister_wire::passage::Passage;

use super::Worker;
use super::tenant::Tenant;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(3);
/// A capsule follows the audit log and the state this often.
const AFTER_SUCCESS: Duration = Duration::from_secs(600);

impl Worker {
    pub(super) async fn keep_tending(self: Arc<Self>) {
        let mut tended = HashMap::new();
        loop {
            for name in self.keeper.need_tending().into_iter().filter(|_| self.is_steward()) {
                let stamp = self.keeper.app(name.as_str()).map(|app| app.stamp());
                let is_busy = self.changing.get(&name).is_some();
                if is_busy || tended.get(&name).is_some_and(|(then, due)| *then == stamp && Instant::now() < *due) {
                    continue;
                }
                let tend = async {
                    let _turn = self.turn(&name).await.ok()?;
                    self.tend(self.keeper.app(name.as_str())?).await.ok()
                };
                let pause = if tend.await.is_some() { AFTER_SUCCESS } else { AFTER_FAILURE };
                tended.insert(name, (stamp, Instant::now() + pause));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Gives the app as it is then. The caller has its turn.
    pub(super) async fn tend(&self, app: Arc<App>) -> Result<Arc<App>, Problem> {
        match (&app.record.passage, self.release(&app)) {
            (Some(Passage::Left { is_heard: false, .. }), _) => self.tell_of_departure(&app).await,
            // Nobody else has its turn, so that move has failed.
            (Some(Passage::Leaving), Some(release)) => {
                release.tenant.state.resume().await?;
                self.keeper.amend(&app, |record| record.passage = None, None).await
            }
            (None, Some(release)) => {
                // The capsule has to have a new key before anything is sealed under it.
                self.pack_capsule(&app, &release.tenant).await?;
                if app.is_rotating() { self.finish_rotation(&app, &release.tenant).await } else { Ok(app) }
            }
            _ => Ok(app),
        }
    }

    async fn finish_rotation(&self, app: &App, tenant: &Tenant) -> Result<Arc<App>, Problem> {
        app.ring.iter().for_each(Ring::turn);
        tenant.state.rewrite().await?;
        for (digest, manifest) in artifacts(app).into_iter().filter(|(digest, it)| !it.shared.contains_key(digest)) {
            tenant.own.put(digest, &tenant.artifact(manifest, digest).await?).await?;
        }
        let floor = app.record.later_keys.len();
        let app = self.keeper.amend(app, |record| record.floor = floor, Some(Event::Rotated(floor))).await?;
        self.pack_capsule(&app, tenant).await.map(|()| app)
    }
}

/// Each artifact of the versions that an app keeps, once for each depot that has it, with a manifest that names it.
pub(super) fn artifacts(app: &App) -> Vec<(Digest, &Manifest)> {
    let mut all = BTreeMap::new();
    for (_, manifest) in app.kept() {
        let digests = manifest.artifacts().into_iter().map(|artifact| artifact.digest);
        all.extend(digests.map(|digest| ((digest, manifest.shared.get(&digest)), manifest)));
    }
    all.into_iter().map(|((digest, _), manifest)| (digest, manifest)).collect()
}
