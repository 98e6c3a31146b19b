//! Keeps the set of witnesses whole.

use std::sync::Arc;

use bytes::Bytes;
use cloister_crypto::PublicKey;
use cloister_mesh::Line;
use cloister_wire::Format;
use cloister_wire::state::{Found, Read};
use cloister_wire::witness::Closing;

use super::Office;

/// The record that holds the last hand-over that a keeper has proposed.
const PROPOSAL: &str = "~handover";

impl Office {
    /// The leader replaces a witness that it has missed for a granter's term. Any keeper finishes a hand-over.
    pub(super) async fn watch_witnesses(self: Arc<Self>) {
        let (Some(panel), clock, term) = (&self.node.panel, self.node.mesh.vault().clock(), self.node.term) else {
            return;
        };
        let mut whole = clock.now();
        loop {
            let (seen, line) = (panel.survey().await, panel.line());
            let keys = line.repaired(&seen);
            whole = if line.members(&seen).count() == keys.len() { clock.now() } else { whole };
            let is_due = keys != line.set.keys && self.leads() && clock.now().is_past(term, whole);
            let proposal = if is_due { self.propose(&line, keys).await } else { None };
            if line.mend(&self.node.keeper.cluster().genesis, &seen, proposal).await.is_none() {
                tokio::time::sleep(term / 2).await;
            }
        }
    }

    /// Witnesses that closed for different successors could never hand over. So the first proposal for a set stands.
    async fn propose(&self, line: &Line, to: Vec<PublicKey>) -> Option<Vec<PublicKey>> {
        let (keeper, key) = (&self.node.keeper, Bytes::from(PROPOSAL));
        let old = Found { entries: keeper.scan(&key).await.ok()?.into_iter().collect(), next: None };
        let earlier = old.entries.first().and_then(|(_, value)| Closing::decode(value).ok());
        if let Some(earlier) = earlier.filter(|earlier| earlier.from == line.id) {
            return Some(earlier.to);
        }
        let new = Closing { from: line.id, to };
        let plan = (vec![(Read::Key(key.clone()), old)], vec![(key, Some(new.encode().into()))]);
        keeper.edit(|| Ok(plan)).await.ok()?.then_some(new.to)
    }
}
