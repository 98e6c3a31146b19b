//! What a cluster is born with, and the id that follows from it.

use bytes::Bytes;
use cloister_crypto::{Digest, PublicKey, fixed_bytes, support};
use serde::{Deserialize, Serialize};

use crate::Format;

/// A kind of trusted execution environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    /// No hardware: every protocol runs, but anyone can forge the evidence.
    Sim,
    /// AMD SEV-SNP.
    Snp,
    /// Intel TDX.
    Tdx,
    /// Intel SGX.
    Sgx,
    /// AWS Nitro Enclaves.
    Nitro,
}

impl Platform {
    /// Whether Intel rates its firmware.
    pub fn is_intel(self) -> bool {
        matches!(self, Self::Tdx | Self::Sgx)
    }

    const NAMES: [(Self, &str); 5] =
        [(Self::Sim, "sim"), (Self::Snp, "snp"), (Self::Tdx, "tdx"), (Self::Sgx, "sgx"), (Self::Nitro, "nitro")];
}

impl std::str::FromStr for Platform {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::NAMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|(platform, _)| platform).ok_or("expected sim, snp, tdx, sgx or nitro")
    }
}

impl std::fmt::Display for Platform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

/// What a platform measured of the program that it launched.
///
/// Where the launch measurement covers only firmware, the registers that cover the rest follow it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Measurement(pub Vec<u8>);

impl std::str::FromStr for Measurement {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = support::from_any_hex(text).filter(|bytes| [32, 48, 144, 240].contains(&bytes.len()));
        bytes.map(Self).ok_or("expected 64, 96, 288 or 480 hexadecimal digits")
    }
}

impl TryFrom<String> for Measurement {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Measurement> for String {
    fn from(measurement: Measurement) -> String {
        measurement.to_string()
    }
}

impl std::fmt::Display for Measurement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&support::to_hex(&self.0))
    }
}

/// A job that a node may do in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Holds the keys and the policy.
    Keeper,
    /// Runs functions.
    Worker,
    /// Remembers the newest position of each log.
    Witness,
}

impl Role {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Keeper, Self::Worker, Self::Witness];
}

impl std::str::FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|role| role.to_string().eq_ignore_ascii_case(text));
        found.ok_or("expected keeper, worker or witness")
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["keeper", "worker", "witness"][*self as usize])
    }
}

/// One kind of node that a cluster admits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// Where it runs.
    pub platform: Platform,
    /// What it runs. Only `sim` may leave this open, so that its data survives a rebuild.
    pub measurement: Option<Measurement>,
    /// The firmware level that its sealing key is bound to, on SNP. Empty elsewhere.
    pub firmware: Bytes,
    /// On SNP, the CPU that this level is for. A node of another is not admitted by its peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<String>,
    /// On TDX and SGX, the earliest time as of which its peers judge a node's firmware. With none, it has no peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<u64>,
    /// What it may do.
    pub roles: Vec<Role>,
}

impl Member {
    /// One with no floor for its firmware.
    pub fn new(platform: Platform, measurement: Option<Measurement>, roles: Vec<Role>) -> Self {
        Self { platform, measurement, firmware: Bytes::new(), cpu: None, since: None, roles }
    }

    /// Whether a node with this platform and measurement may take `role` by it.
    pub fn admits(&self, platform: Platform, measurement: &Measurement, role: Role) -> bool {
        let measured = self.measurement.as_ref().map_or(platform == Platform::Sim, |own| own == measurement);
        self.platform == platform && measured && self.roles.contains(&role)
    }
}

/// Who may ever hold a cluster's keys. It is part of the cluster's id, so nobody can widen it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Roster {
    /// The nodes that it admits.
    pub members: Vec<Member>,
    /// The keys of its first witnesses.
    pub witnesses: Vec<PublicKey>,
    /// Its only owner, if it was born for one.
    pub owner: Option<PublicKey>,
}

impl Format for Roster {
    const NAME: &'static str = "roster";
}

impl Roster {
    /// The roster of one machine that runs any `sim` node.
    pub fn sim(owner: Option<PublicKey>) -> Self {
        Self::single(Platform::Sim, None, Bytes::new(), owner)
    }

    /// The roster of one kind of node, which is both keeper and worker.
    pub fn single(
        platform: Platform,
        measurement: Option<Measurement>,
        firmware: Bytes,
        owner: Option<PublicKey>,
    ) -> Self {
        let member = Member { firmware, ..Member::new(platform, measurement, vec![Role::Keeper, Role::Worker]) };
        Self { members: vec![member], witnesses: Vec::new(), owner }
    }

    /// The entry by which a node with this platform and measurement may take `role`.
    pub fn entry(&self, platform: Platform, measurement: &Measurement, role: Role) -> Option<&Member> {
        self.members.iter().find(|member| member.admits(platform, measurement, role))
    }
}

fixed_bytes!(
    /// The hash of a cluster's first key and its roster.
    ClusterId,
    32
);

/// The public facts of a cluster's birth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Genesis {
    /// The cluster's first signing key.
    pub key: PublicKey,
    /// Its roster.
    pub roster: Roster,
}

impl Format for Genesis {
    const NAME: &'static str = "genesis";
}

impl Genesis {
    /// The cluster's id.
    pub fn id(&self) -> ClusterId {
        ClusterId(Digest::of(&self.encode()).0)
    }
}

/// The nodes of one release, as its publisher signs them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// Their measurements.
    pub measurements: Vec<Measurement>,
}

impl Format for Release {
    const NAME: &'static str = "release";
}
