//! The nodes as the leading keeper sees them.

use std::time::{Duration, Instant};

use cloister_mesh::Link;
use cloister_wire::Origin;
use cloister_wire::api::{ClusterStatus, MemberStatus};
use cloister_wire::peer::ToKeeper;
use cloister_wire::roster::Role;
use futures::future::join_all;

use super::Office;

const ANSWER_TIME: Duration = Duration::from_secs(1);

fn silent(role: Role, address: Option<Origin>) -> MemberStatus {
    let (platform, measurement, lag_blocks, lag_ms) = Default::default();
    MemberStatus { role, state: "silent".into(), address, platform, measurement, lag_blocks, lag_ms }
}

fn seen(link: &Link, address: &Origin, state: &str, latency: Duration) -> MemberStatus {
    MemberStatus {
        state: state.into(),
        platform: Some(link.facts().platform),
        measurement: Some(link.facts().measurement.clone()),
        lag_ms: Some(latency.as_millis() as u64),
        ..silent(link.card().role, Some(address.clone()))
    }
}

impl Office {
    pub(super) async fn status(&self) -> ClusterStatus {
        let (keeper, mesh) = (&self.node.keeper, &self.node.mesh);
        let ask = |address: Origin| async move {
            let answered = async {
                let (link, start) = (mesh.link(&address).await.ok()?, Instant::now());
                let leads = link.exchange::<()>(&ToKeeper::Leads).await.ok()?.is_ok();
                Some(seen(&link, &address, if leads { "leading" } else { "standby" }, start.elapsed()))
            };
            let answered = tokio::time::timeout(ANSWER_TIME, answered).await.ok().flatten();
            answered.unwrap_or_else(|| silent(Role::Keeper, Some(address)))
        };
        let keepers = mesh.vault().directory().await.unwrap_or_default().keepers;
        let (mut members, mut handovers) = (join_all(keepers.into_iter().map(ask)).await, 0);

        if let Some(panel) = &self.node.panel {
            let (sightings, line) = (panel.survey().await, panel.line());
            let state = |key| if line.set.keys.contains(&key) { "voting" } else { "spare" };
            members.extend(sightings.iter().map(|it| seen(&it.link, &it.address, state(it.key()), it.latency)));
            members
                .extend((line.members(&sightings).count()..line.set.keys.len()).map(|_| silent(Role::Witness, None)));
            handovers = line.set.number;
        }

        let (mut workers, now) =
            (Vec::from_iter(keeper.workers.borrow().values().cloned()), mesh.vault().clock().now());
        workers.sort_by_key(|worker| worker.seniority);
        for worker in workers {
            let lease = self.leases.lock().as_ref().and_then(|it| it.get(&worker.node).map(|it| (it.has, it.renewed)));
            let lag_ms = lease.map(|(_, renewed)| now.since(renewed).as_millis() as u64);
            members.push(MemberStatus {
                state: if lag_ms.is_some_and(|ms| ms < worker.term_ms) { "serving" } else { "silent" }.into(),
                platform: Some(worker.platform),
                measurement: Some(worker.measurement),
                lag_blocks: lease.map(|(has, _)| keeper.sequence().saturating_sub(has)),
                lag_ms,
                ..silent(Role::Worker, Some(worker.address))
            });
        }
        ClusterStatus { era: keeper.era().number, handovers, members }
    }
}
