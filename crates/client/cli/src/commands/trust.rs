//! The flags that say which nodes to trust.

use cloister_verify::Policy;
use cloister_wire::roster::{ClusterId, Measurement};

#[derive(clap::Args)]
pub struct Trust {
    /// Accept the `sim` platform, which protects nothing
    #[arg(long)]
    allow_sim: bool,
    /// Accept a node with this measurement (may be repeated)
    #[arg(long, value_name = "HEX")]
    measurement: Vec<Measurement>,
    /// Accept only the cluster with this id
    #[arg(long, value_name = "ID")]
    cluster_id: Option<ClusterId>,
}

impl Trust {
    pub fn policy(self) -> Policy {
        Policy { allow_sim: self.allow_sim, measurements: self.measurement, cluster: self.cluster_id }
    }
}
