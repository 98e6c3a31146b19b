//! `cloister verify evidence`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use cloister_client::project::read_file;
use cloister_client::{Error, Result, parse_date};
use cloister_verify::Refusal;
use cloister_wire::attestation::{Evidence, part};
use cloister_wire::roster::Platform;
use cloister_wire::{limits, unix_millis};
use serde_json::json;

use super::trust::{Trust, describe, judged_at, with_facts};
use crate::Context;
use crate::output::{facts, note};

const REPORTS: [&str; 3] = ["quote.bin", "report.bin", "attestation.cose"];

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with quote.bin, report.bin or attestation.cose, and the collateral that goes with it
    dir: PathBuf,
    /// The time at which it must hold, in UTC [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_date)]
    at: Option<u64>,
    #[command(flatten)]
    trust: Trust,
    /// Refuse what would only be a warning, as `attest` does
    #[arg(long)]
    strict: bool,
}

pub fn verify(context: &Context, Arguments { dir, at, trust, strict }: Arguments) -> Result<()> {
    let policy = trust.policy()?;
    if policy.measurements.is_empty() && policy.release_keys.is_empty() {
        return Err(Error::usage("genuine hardware runs anyone's code").help("pass --measurement HEX or --policy FILE"));
    }
    let found = policy.appraise_evidence(&read(&dir)?, at.unwrap_or(unix_millis() / 1000))?;
    for caveat in &found.caveats {
        if strict {
            return Err(Refusal::from(*caveat).into());
        }
        note(format!("warning: {caveat}"));
    }

    let (platform, data, at) = (describe(&found), hex::encode(&found.data), judged_at(&found));
    let values: Vec<_> = found.registers.iter().map(|(name, value)| (name.as_str(), hex::encode(value))).collect();
    let mut rows: Vec<(&str, &dyn Display)> = vec![("platform", &platform)];
    rows.extend(values.iter().map(|(name, value)| (*name, value as &dyn Display)));
    rows.extend([("report data", &data as &dyn Display), ("judged at", &at)]);
    let warnings: Vec<_> = found.caveats.iter().map(ToString::to_string).collect();
    let json = with_facts(&found, json!({ "report_data": data, "warnings": warnings }));
    context.output.report(&json, facts("The evidence is genuine, and of the program that you named.", &rows))
}

fn read(folder: &Path) -> Result<Evidence> {
    folder.metadata().map_err(|cause| Error::file(folder, cause))?;
    let present = |names: &[&'static str]| -> Vec<_> {
        names.iter().copied().filter(|name| folder.join(name).exists()).collect()
    };
    let [name] = present(&REPORTS)[..] else {
        return Err(Error::file(folder, format!("it must hold exactly one of {}", REPORTS.join(", "))));
    };
    let read = |name: &str| read_file(&folder.join(name), limits::EVIDENCE);
    let report = read(name)?;
    let platform = match name {
        "report.bin" => Platform::Snp,
        "attestation.cose" => Platform::Nitro,
        // The header's second word is the kind of TEE.
        _ if report.get(4..8) == Some(&[0; 4]) => Platform::Sgx,
        _ => Platform::Tdx,
    };
    let endorsements = present(&part::ALL).into_iter().map(|name| Ok((name.into(), read(name)?.into())));
    Ok(Evidence { platform, report: report.into(), endorsements: endorsements.collect::<Result<_>>()? })
}
