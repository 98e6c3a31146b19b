//! A folder of files, as it is uploaded and stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Format;

/// Contents by path, with `/` between the levels. A folder has an entry of its own, with none.
#[derive(Default, Serialize, Deserialize)]
pub struct Folder(pub BTreeMap<String, Option<Bytes>>);

impl Format for Folder {
    const NAME: &'static str = "folder";
}
