//! `cloister doctor`.

use std::path::Path;

use cloister_client::Result;
use cloister_host::needs;
use cloister_wire::roster::Platform;
use serde_json::json;

use crate::{Context, local};

pub fn doctor(context: &Context) -> Result<()> {
    let (mut lines, mut json) = (Vec::new(), json!({}));
    for platform in [Platform::Snp, Platform::Tdx, Platform::Sgx, Platform::Nitro, Platform::Sim] {
        let mut needs = needs(platform, Path::new("/"));
        if platform == Platform::Sim {
            needs.push(cloister_host::Need {
                what: "cloister-node, beside this program",
                found: local::node_program().is_ok(),
            });
        }
        let available = needs.iter().all(|need| need.found);
        let caution = if platform == Platform::Sim { ", and protects nothing" } else { "" };
        lines.push(format!("{platform}: {}{caution}", if available { "available" } else { "not available" }));
        lines.extend(
            needs.iter().map(|need| format!("  {:7}  {}", if need.found { "found" } else { "missing" }, need.what)),
        );
        json[platform.to_string()] = json!({ "available": available, "needs": needs });
    }
    context.output.report(&json, lines.join("\n"))
}
