//! `cloister attest`.

use std::path::PathBuf;

use cloister_client::{Error, Home, Result};
use cloister_verify::Refusal;
use cloister_wire::Origin;
use serde_json::json;

use super::trust::{Trust, describe, with_facts};
use crate::Context;
use crate::output::facts;

const NO_WITNESSES: &str = "none: only clients that hold a mark notice an old disk, or a clone of the node";

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster, as https://HOST[:PORT]
    url: Origin,
    #[command(flatten)]
    trust: Trust,
    /// Write the cluster's CA as PEM, for curl and browsers. It is good only for the URL's host
    #[arg(long, value_name = "FILE")]
    ca_out: Option<PathBuf>,
}

pub async fn attest(context: &Context, Arguments { url, trust, ca_out }: Arguments) -> Result<()> {
    let (home, policy) = (Home::locate()?, trust.policy()?);
    let (cluster, node) = cloister_client::attest(&url, &policy).await?;

    // Without a name, a cluster keeps the one that it was saved under, or else takes its address.
    let saved = home.saved()?;
    let at_this_url = saved.iter().find(|(_, saved)| saved.url == url).map(|(name, _)| name.clone());
    let name = context.cluster.clone().or(at_this_url).unwrap_or_else(|| url.authority());
    if let Some(pinned) = saved.get(&name).filter(|pinned| pinned.id != cluster.id && policy.cluster.is_none()) {
        let (expected, found) = (pinned.id.to_string(), cluster.id.to_string());
        let refusal =
            Refusal::Mismatch { what: "this is another cluster than the one that you pinned", expected, found };
        return Err(Error::from(refusal).help(format!("if you expect a new one, pass --cluster-id {}", cluster.id)));
    }
    if let Some(path) = ca_out {
        let all = [&cluster.ca, &cluster.next_ca].into_iter().filter(|der| !der.is_empty());
        let all = Vec::from_iter(all.map(|der| pem::Pem::new("CERTIFICATE", der.clone())));
        let pem = pem::encode_many_config(&all, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
        std::fs::write(&path, pem).map_err(|cause| Error::file(&path, cause))?;
    }
    home.save(&name, &cluster, true)?;

    let (roster, witnesses) = (&node.roster, node.roster.witnesses.len());
    let text = facts(
        format!("{url} is a Cloister cluster, and is now your current one."),
        &[
            ("platform", &describe(&node.facts)),
            ("measurement", &node.facts.measurement),
            ("cluster id", &cluster.id),
            ("made for", &roster.owner.map_or("any owner whom its operator admits".into(), |key| key.to_string())),
            ("witnesses", &if witnesses == 0 { NO_WITNESSES.into() } else { witnesses.to_string() }),
            ("saved as", &name),
        ],
    );
    let json = json!({
        "url": url, "name": name, "cluster_id": cluster.id, "owner": roster.owner, "witnesses": witnesses,
    });
    context.output.report(&with_facts(&node.facts, json), text)
}
