//! `cloister verify`.

use std::fs::File;
use std::path::{Path, PathBuf};

use cloister_client::project::read_file;
use cloister_client::{Error, Result, write_whole};
use cloister_crypto::{Hasher, PublicKey};
use cloister_verify::{Expected, VerifiedReceipt};
use cloister_wire::limits;
use cloister_wire::receipt::{Outcome, Receipt, Stream};
use serde_json::json;

use super::trust::Trust;
use crate::Context;
use crate::output::{describe, facts, progress, timestamp};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a receipt, with no network and no saved cluster
    Receipt(ReceiptArguments),
}

#[derive(clap::Args)]
pub struct ReceiptArguments {
    /// The receipt
    file: PathBuf,
    /// Demand that this was the request's body
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Demand that this was the answer's body
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Demand that the app belongs to this key
    #[arg(long, value_name = "KEY")]
    owner: Option<PublicKey>,
    #[command(flatten)]
    trust: Trust,
    /// Write a copy that proves the call and its cost, and confirms no guess at its path or bodies
    #[arg(long, value_name = "FILE")]
    redact: Option<PathBuf>,
}

pub fn verify(context: &Context, Command::Receipt(arguments): Command) -> Result<()> {
    let ReceiptArguments { file, input, output, owner, trust, redact } = arguments;
    let bytes = read_file(&file, limits::EVIDENCE)?;
    let checked = [input.is_some(), output.is_some()];
    let expected = Expected {
        owner,
        input: input.as_deref().map(hash).transpose()?,
        output: output.as_deref().map(hash).transpose()?,
    };
    // An altered receipt cannot be told from a file that never was one, so both are failures of trust.
    let mut receipt = Receipt::decode(&bytes).map_err(|cause| Error::trust(format!("{}: {cause}", file.display())))?;
    let verified = trust.policy().verify_receipt(&receipt, expected)?;
    if let Some(path) = redact {
        receipt.inclusion.opening = None;
        write_whole(&path, &receipt.encode())?;
    }

    let VerifiedReceipt { node, run, app, claims, path, .. } = &verified;
    let json = json!({
        "platform": node.platform, "measurement": node.measurement, "cluster_id": node.cluster, "node": run,
        "app_id": app, "path": path, "input_checked": checked[0], "output_checked": checked[1], "claims": claims,
    });
    context.output.report(&json, in_words(&verified, checked))
}

fn hash(path: &Path) -> Result<Hasher> {
    let attempt = || {
        let (file, mut hasher) = (File::open(path)?, Hasher::default());
        std::io::copy(&mut progress("Hashing", file.metadata()?.len()).wrap_read(file), &mut hasher).map(|_| hasher)
    };
    attempt().map_err(|cause| Error::file(path, cause))
}

fn in_words(VerifiedReceipt { node, app, claims, path, .. }: &VerifiedReceipt, checked: [bool; 2]) -> String {
    let body = |stream: &Stream, checked| {
        let extent = if stream.whole { "" } else { " of a longer stream" };
        format!("{} bytes{extent}, {}", stream.bytes, if checked { "the same as your file" } else { "not compared" })
    };
    let outcome = match claims.outcome {
        Outcome::Completed => "the function completed",
        Outcome::Failed => "the function failed",
        Outcome::OutOfTime => "the function ran out of time",
        Outcome::OutOfMemory => "the function ran out of memory",
        Outcome::TooLarge => "a body was over its limit",
        Outcome::Interrupted => "the call was interrupted",
    };
    let usage = &claims.usage;
    facts(
        "The receipt is valid.",
        &[
            ("platform", &describe(node.platform)),
            ("measurement", &node.measurement),
            ("cluster id", &node.cluster),
            ("function", &format!("{}/{}", claims.app, claims.function)),
            ("owner", &claims.owner),
            ("app id", app),
            ("version", &claims.version),
            ("code", &claims.code),
            ("request", &format!("{} {}", claims.method, path.as_deref().unwrap_or("(redacted)"))),
            ("answer", &format!("{}; {outcome}", claims.status)),
            ("input", &body(&claims.input, checked[0])),
            ("output", &body(&claims.output, checked[1])),
            ("used", &format!("{} µs of CPU, {} bytes of memory at most", usage.cpu_us, usage.peak_memory)),
            ("egress", &format!("{} bytes sent, {} received", usage.egress_sent, usage.egress_received)),
            ("time", &format!("{}, by the host's clock", timestamp(claims.time_ms))),
        ],
    )
}
