//! What it costs to check a caller, and to replace an app's key under load.

use std::fs;
use std::time::Instant;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::json;

use super::ycsb::{KEYS, Loaded, Traces};
use super::{Report, median, wrk};
use crate::build;
use crate::server::Cluster;
use crate::shell::{Run, command, repository};

/// Admits a provider, and gives one of its tokens, signed with RS256.
fn jwt(node: &Cluster) -> Result<String> {
    let openssl = |line: &str| command("openssl", &Vec::from_iter(line.split(' '))).current_dir(node.file("")).read();
    openssl("genrsa -out key.pem 2048")?;
    let modulus = hex::decode(openssl("rsa -in key.pem -noout -modulus")?.trim().trim_start_matches("Modulus="))?;
    let keys = json!({ "keys": [{ "kty": "RSA", "n": BASE64.encode(modulus), "e": "AQAB" }] });
    fs::write(node.file("keys.json"), keys.to_string())?;
    let add = ["caller", "add", "keys", "staff", "--issuer", "id", "--audience", "app", "--jwks"];
    node.cloister(&add).arg(node.file("keys.json")).read()?;
    let parts = [json!({ "alg": "RS256" }), json!({ "iss": "id", "aud": "app", "sub": "ann", "exp": 32e9 })];
    let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
    fs::write(node.file("signed"), &signed)?;
    openssl("dgst -sha256 -sign key.pem -out signature signed")?;
    Ok(format!("{signed}.{}", BASE64.encode(fs::read(node.file("signature"))?)))
}

pub fn check() -> Result<Report> {
    const ROUNDS: usize = 31;
    let node = build::guests().and_then(|()| Cluster::start(build::release()?))?;
    let hello = repository("target/guests/wasm32-wasip2/release/hello.wasm");
    let [public, keys] = node.attest().map(|()| ["public", "keys"].map(|it| node.deploy_as(it, it, &hello, "")))?;
    let (public, keys) = (public?, keys?);
    let token = node.cloister(&["caller", "add", "keys", "ward", "--rate", "1000000/s"]).read()?;
    let [token, jwt] = [token, jwt(&node)?].map(|it| format!("authorization: Bearer {}", it.trim()));
    let subject = format!("x-subject: {}", "0".repeat(64));
    let contenders = [
        ("A public app", &public, &[][..]),
        ("The same, sent two such headers", &public, &["x-who: ward", &subject]),
        ("A token, with a rate", &keys, &[&*token]),
        ("A JWT", &keys, &[&*jwt]),
    ];
    let round = |_| contenders.iter().map(|(_, url, headers)| Ok(wrk::run(url, headers, 1)?.per_second)).collect();
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<Vec<f64>>>>()?;
    let mut report =
        Report::new(&["", "Calls a second", "Time added to a call", "Beyond the headers"], "calls a second");
    for (at, (name, ..)) in contenders.iter().enumerate() {
        let rate = median(rounds.iter().map(|it| it[at]));
        let added = |to: usize| format!("{:.1}%", median(rounds.iter().map(|it| 100.0 * (it[to] / it[at] - 1.0))));
        let [added, beyond] = [0, 1].map(|to| if at > to { added(to) } else { String::new() });
        report.row(name, rate, &[format!("{rate:.0}"), added, beyond]);
    }
    report.remark = format!("Medians of {ROUNDS} rounds of 1 s.");
    Ok(report)
}

pub fn rotation() -> Result<Report> {
    const SECONDS: u32 = 10;
    let loaded = build::guests().and_then(|()| Loaded::new(&build::release()?, KEYS, &[]))?;
    let (traces, mut times) = (Traces::new(KEYS, 50)?, Vec::new());
    let quiet = loaded.load(&traces, SECONDS)?;
    let rotating = std::thread::scope(|scope| {
        let load = scope.spawn(|| loaded.load(&traces, SECONDS));
        while !load.is_finished() {
            let start = Instant::now();
            loaded.0.cloister(&["rotate-key", "ycsb"]).read()?;
            times.push(start.elapsed().as_secs_f64());
        }
        load.join().map_err(|_| anyhow!("the load has panicked"))?
    })?;
    let mut report = Report::new(&["", "Calls a second", "Ratio", "p99"], "calls a second");
    for (name, wrk::Load { per_second, p99_ms }) in [("No rotation", quiet), ("One rotation after another", rotating)] {
        let cells =
            [format!("{per_second:.0}"), format!("{:.2}", per_second / quiet.per_second), format!("{p99_ms:.0} ms")];
        report.row(name, per_second, &cells);
    }
    let count = times.len();
    report.remark =
        format!("No call failed in {SECONDS} s. The median of {count} rotations took {:.1} s.", median(times));
    Ok(report)
}
