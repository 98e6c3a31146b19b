//! A folder of files, as it is uploaded and stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Format, limits};

/// Contents by path, with `/` between the levels. A folder has an entry of its own, with none.
#[derive(Default, Serialize)]
pub struct Folder(pub BTreeMap<String, Option<Bytes>>);

impl Format for Folder {
    const NAME: &'static str = "folder";
}

/// Stops at the limit, since an entry takes far more room in memory than in the encoding.
impl<'de> Deserialize<'de> for Folder {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Folder {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a folder")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut entries: M) -> Result<Self, M::Error> {
        while let Some((path, contents)) = entries.next_entry()? {
            if self.0.len() == limits::FOLDER_ENTRIES || self.0.insert(path, contents).is_some() {
                return Err(M::Error::custom("too many entries, or one twice"));
            }
        }
        Ok(self)
    }
}

#[test]
fn a_folder_past_the_limit_is_not_decoded() {
    let with = |entries| Folder((0..entries).map(|name: usize| (name.to_string(), None)).collect()).encode();
    assert_eq!(Folder::decode(&with(limits::FOLDER_ENTRIES)).unwrap().0.len(), limits::FOLDER_ENTRIES);
    assert!(Folder::decode(&with(limits::FOLDER_ENTRIES + 1)).is_err());
}
