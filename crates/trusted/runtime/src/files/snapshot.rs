//! A folder from the manifest, as all calls share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::folder::Folder;
use cloister_wire::{Format, limits};

/// A read-only folder.
#[derive(Default)]
pub struct Snapshot(pub(super) BTreeMap<String, Item>);

#[derive(Clone)]
pub(super) enum Item {
    File(Bytes),
    Folder(Arc<Snapshot>),
}

impl Snapshot {
    /// Reads an encoded folder.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let Folder(entries) = Folder::decode(bytes).map_err(|cause| cause.to_string())?;
        if entries.len() > limits::FOLDER_ENTRIES {
            return Err(format!("a folder has more than {} entries", limits::FOLDER_ENTRIES));
        }
        let mut root = Self::default();
        for (path, contents) in entries {
            let item = contents.map_or_else(|| Item::Folder(Arc::default()), Item::File);
            root.insert(&path, item).ok_or_else(|| format!("{path:?} cannot be a path in a folder"))?;
        }
        Ok(root)
    }

    /// A folder sorts before what is in it, so it is there by now.
    fn insert(&mut self, path: &str, item: Item) -> Option<()> {
        let mut names: Vec<_> = path.split('/').take(limits::FOLDER_DEPTH + 1).collect();
        if names.len() > limits::FOLDER_DEPTH || names.iter().any(|name| ["", ".", ".."].contains(name)) {
            return None;
        }
        let last = names.pop()?;
        let folder = names.into_iter().try_fold(self, |folder, name| match folder.0.get_mut(name)? {
            Item::Folder(inner) => Arc::get_mut(inner),
            Item::File(_) => None,
        })?;
        folder.0.insert(last.into(), item);
        Some(())
    }
}
