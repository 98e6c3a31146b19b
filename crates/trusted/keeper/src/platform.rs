//! What a cluster needs of the platform under it: a place on the roster, a sealing key, and evidence.

use std::sync::Arc;

use cloister_crypto::SecretKey;
use cloister_mesh::report;
use cloister_tee::Tee;
use cloister_verify::{Claimed, claimed};
use cloister_wire::Format;
use cloister_wire::attestation::ReportData;
use cloister_wire::host::{Halt, Launch};
use cloister_wire::roster::{Member, Platform, Role, Roster};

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
    let sealing_key = match sealing_key(tee, &roster, member)? {
        Some(key) => Some(key),
        None if launch.roster.is_none() => None,
        None => {
            return Err(Halt::Misconfigured(format!(
                "this `{platform}` node has no sealing key, so the cluster in this folder ended with its last node; \
                 found a new one in an empty folder"
            )));
        }
    };
    let firmware_key = (member.firmware != launched).then(|| own_key(tee, &launched));
    Ok(Footing { roster, sealing_key, firmware_key })
}

/// Whether a worker can believe machine code that any holder of the root key has sealed.
///
/// Its host chooses the roster, so that holds only if the roster admits nothing that is weaker than this very node.
/// Intel's firmware levels are not in a roster, only a date, which such a host chooses too.
pub fn may_share_code(roster: &Roster, own: &Claimed, platform: Platform) -> bool {
    let is_like_this = |member: &Member| {
        let is_measured = platform == Platform::Sim || member.measurement.as_ref() == Some(&own.measurement);
        member.platform == platform
            && is_measured
            && member.firmware == own.launched
            && member.cpu == roster.members[0].cpu
    };
    !platform.is_intel() && roster.members.iter().all(is_like_this)
}

/// A secret of this node as it was launched. It outlasts a restart only where there is a sealing key.
pub fn own_key(tee: &Arc<dyn Tee>, launched: &[u8]) -> SecretKey {
    tee.sealing_secret(launched).ok().flatten().unwrap_or_else(SecretKey::generate)
}

/// The key that seals the identity of a cluster with this roster, if the platform has one.
pub fn sealing_key(tee: &Arc<dyn Tee>, roster: &Roster, member: &Member) -> Result<Option<SecretKey>, Halt> {
    let secret = tee.sealing_secret(&member.firmware);
    let secret = secret.map_err(|cause| Halt::Failed(format!("cannot get the platform's sealing key: {cause}")))?;
    Ok(secret.map(|secret| secret.derive("cloister sealing key", &[&roster.encode()])))
}
