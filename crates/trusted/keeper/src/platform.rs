//! What a cluster needs of the platform under it: a place on the roster, a sealing key, and evidence.

use std::io;
use std::sync::Arc;

use cloister_crypto::SecretKey;
use cloister_state::Vault;
use cloister_tee::Tee;
use cloister_verify::{Claimed, claimed};
use cloister_wire::Format;
use cloister_wire::attestation::{Evidence, ReportData};
use cloister_wire::host::{Halt, Launch};
use cloister_wire::roster::{Platform, Role, Roster};

/// A node's place in a cluster.
pub struct Footing {
    pub roster: Roster,
    /// The key that seals the cluster's identity, if the platform has one.
    pub sealing_key: Option<SecretKey>,
    /// A secret of the running firmware, if the sealing key is one of older firmware. Whoever has broken that
    /// firmware can found a cluster on it, and must not be able to seal machine code for this node.
    pub firmware_key: Option<SecretKey>,
}

/// The sealing key depends on the roster, so a host that widens a stored one has a node that opens nothing.
pub async fn footing(tee: &Arc<dyn Tee>, launch: &Launch) -> Result<Footing, Halt> {
    let platform = launch.platform;
    let absent = |cause: &dyn std::fmt::Display| Halt::Misconfigured(format!("no evidence from `{platform}`: {cause}"));
    let own = report(tee, ReportData([0; 64])).await.map_err(|cause| absent(&cause))?;
    let Claimed { measurement, firmware, launched } = claimed(&own).map_err(|cause| absent(&cause))?;
    let founding = || {
        Roster::single(
            platform,
            Some(measurement.clone()).filter(|_| platform != Platform::Sim),
            firmware,
            launch.owner,
        )
    };
    let roster = launch.roster.clone().unwrap_or_else(founding);

    let entry = |role| roster.entry(platform, &measurement, role);
    let member = entry(Role::Worker).and(entry(Role::Keeper)).ok_or_else(|| {
        Halt::Untrusted(format!("this node is not on the cluster's roster: it runs on `{platform}`, as {measurement}"))
    })?;
    let secret = tee.sealing_secret(&member.firmware);
    let sealing_key = match secret
        .map_err(|cause| Halt::Failed(format!("cannot get the platform's sealing key: {cause}")))?
    {
        Some(secret) => Some(secret.derive("cloister sealing key", &[&roster.encode()])),
        None if launch.roster.is_none() => None,
        None => {
            return Err(Halt::Misconfigured(format!(
                "this `{platform}` node has no sealing key, so the cluster in this folder ended with its last node; \
                 found a new one in an empty folder"
            )));
        }
    };
    let own_key = || tee.sealing_secret(&launched).ok().flatten().unwrap_or_else(SecretKey::generate);
    let firmware_key = (member.firmware != launched).then(own_key);
    Ok(Footing { roster, sealing_key, firmware_key })
}

/// Evidence for `data`, with the collateral that the host has for it. A verifier judges that.
pub async fn evidence(tee: &Arc<dyn Tee>, vault: &Vault, data: ReportData) -> io::Result<Evidence> {
    let mut evidence = report(tee, data).await?;
    let collateral = vault.endorse(evidence.clone()).await;
    for (name, bytes) in collateral.map_err(|_| io::Error::other("the host has no collateral for it"))? {
        evidence.endorsements.entry(name).or_insert(bytes);
    }
    Ok(evidence)
}

async fn report(tee: &Arc<dyn Tee>, data: ReportData) -> io::Result<Evidence> {
    let tee = tee.clone();
    tokio::task::spawn_blocking(move || tee.evidence(&data)).await?
}
