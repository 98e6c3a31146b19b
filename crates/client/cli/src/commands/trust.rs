//! The flags that say which nodes to trust, and the words for what was found.

use std::path::PathBuf;

use cloister_client::{Result, read_policy};
use cloister_verify::{Facts, Policy, TcbStatus};
use cloister_wire::roster::{ClusterId, Measurement, Platform};
use serde_json::{Map, Value, json};

use crate::output::timestamp;

#[derive(clap::Args)]
pub struct Trust {
    /// Accept a node with this measurement (may be repeated)
    #[arg(long, value_name = "HEX")]
    measurement: Vec<Measurement>,
    /// Accept what this trust policy does. The other flags add to it
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Accept only the cluster with this id
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,
    /// Accept firmware of this status, beside UpToDate (may be repeated)
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    allow_tcb: Vec<TcbStatus>,
    /// Accept debug mode, in which the host can read everything
    #[arg(long)]
    allow_debug: bool,
    /// Accept the `sim` platform, which protects nothing
    #[arg(long)]
    allow_sim: bool,
}

impl Trust {
    pub fn policy(self) -> Result<Policy> {
        let mut policy = self.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        policy.measurements.extend(self.measurement);
        policy.allow_tcb.extend(self.allow_tcb);
        let cluster = self.cluster_id.or(policy.cluster);
        Ok(Policy { allow_sim: self.allow_sim, allow_debug: self.allow_debug, cluster, ..policy })
    }
}

/// The platform and its firmware, for people.
pub fn describe(facts: &Facts) -> String {
    let mut words = String::from(match facts.platform {
        Platform::Sim => "sim: a simulation, which protects nothing",
        Platform::Snp => "AMD SEV-SNP",
        Platform::Tdx => "Intel TDX",
        Platform::Sgx => "Intel SGX",
        Platform::Nitro => "AWS Nitro Enclaves",
    });
    words.extend(facts.snp.map(|(product, levels)| format!(" on {product:?} ({levels})")));
    words.extend(facts.status.as_ref().map(|status| format!(", firmware {status}")));
    words.extend((!facts.advisories.is_empty()).then(|| format!(" ({})", facts.advisories.join(", "))));
    words.extend((facts.snp.is_some() && facts.status.is_none()).then_some(", firmware not judged by your policy"));
    words.extend(facts.debug.then_some(", in DEBUG MODE, which protects nothing"));
    words
}

/// `report`, with the facts for programs.
pub fn with_facts(facts: &Facts, mut report: Value) -> Value {
    let registers: Map<_, _> =
        facts.registers.iter().map(|(name, value)| (name.clone(), hex::encode(value).into())).collect();
    let members = [
        ("platform", json!(facts.platform)),
        ("measurement", json!(facts.measurement)),
        ("registers", registers.into()),
        ("debug", facts.debug.into()),
        ("tcb_status", json!(facts.status)),
        ("advisories", json!(facts.advisories)),
        ("snp", json!(facts.snp.map(|(product, levels)| json!({ "product": product, "tcb": levels })))),
        ("judged_at", json!((facts.platform != Platform::Sim).then(|| judged_at(facts)))),
    ];
    members.into_iter().for_each(|(name, value)| report[name] = value);
    report
}

pub fn judged_at(facts: &Facts) -> String {
    timestamp(facts.at.saturating_mul(1000)).to_string()
}
