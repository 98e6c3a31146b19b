//! The nodes of a cluster among themselves: links that both ends have attested, and the witnesses.
//!
//! Internal to Cloister: this crate's interface changes without notice.
#![forbid(unsafe_code)]

mod greeting;
mod handover;
mod link;
mod mesh;
mod panel;
mod witness;

use std::io;
use std::sync::Arc;

use cloister_state::Vault;
use cloister_tee::Tee;
use cloister_wire::attestation::{Evidence, ReportData};
pub use greeting::Peer;
pub use handover::{Line, Sighting};
pub use link::{Body, Link, Reply, reply, request};
pub use mesh::{Mesh, Unreachable};
pub use panel::Panel;
pub use witness::Witness;

/// Evidence for `data`, with the collateral that the host has for it. A verifier judges that.
pub async fn evidence(tee: &Arc<dyn Tee>, vault: &Vault, data: ReportData) -> io::Result<Evidence> {
    let mut evidence = report(tee, data).await?;
    let collateral = vault.endorse(evidence.clone()).await;
    for (name, bytes) in collateral.map_err(|_| io::Error::other("the host has no collateral for it"))? {
        evidence.endorsements.entry(name).or_insert(bytes);
    }
    Ok(evidence)
}

/// The same, as the platform gives it.
pub async fn report(tee: &Arc<dyn Tee>, data: ReportData) -> io::Result<Evidence> {
    let tee = tee.clone();
    tokio::task::spawn_blocking(move || tee.evidence(&data)).await?
}
