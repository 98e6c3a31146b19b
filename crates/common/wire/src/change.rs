//! What an owner signs to change an app.

use serde::{Deserialize, Serialize};

use crate::manifest::{Manifest, Version};
use crate::roster::ClusterId;
use crate::witness::Era;
use crate::{Format, Label};

/// One change to one app. It names the cluster and the app's next counter, so it applies only once.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// The cluster.
    pub cluster: ClusterId,
    /// The app.
    pub app: Label,
    /// One more than the number of changes that the app has had.
    pub counter: u64,
    /// The owner's clock, in milliseconds since 1970. The app's time never reads earlier.
    pub time_ms: u64,
    /// What to do.
    pub action: Action,
}

impl Format for Change {
    const NAME: &'static str = "change";
}

/// What a change does.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Makes this the current version.
    Deploy(Manifest),
    /// Drops the current version, and returns to the one before, which this names.
    Rollback(Version),
    /// Sets or replaces a secret.
    SetSecret {
        /// Its name.
        name: String,
        /// Its value.
        value: String,
    },
    /// Removes the app's code, secrets and logs. The name stays its owner's.
    Delete,
    /// Lets the app go on in this era, from whatever its host has kept.
    NewEra(Era),
}
