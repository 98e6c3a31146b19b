//! A folder from the manifest, as all calls share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use cloister_wire::folder::Folder;
use cloister_wire::{Format, limits};

use crate::code::CodeError;
use crate::load::Held;
use crate::share::Share;

/// What an entry takes in memory, beyond its encoding.
const ENTRY_OVERHEAD: usize = 256;

/// A read-only folder. The outermost one holds the memory of all.
#[derive(Default)]
pub(crate) struct Bundle(
    pub(super) BTreeMap<String, Item>,
    #[expect(dead_code, reason = "it is only held")] Option<Held>,
);

#[derive(Clone)]
pub(super) enum Item {
    File(Bytes),
    Folder(Arc<Bundle>),
}

impl Bundle {
    /// Reads an encoded folder.
    pub fn decode(bytes: &[u8], share: &Arc<Share>) -> Result<Self, CodeError> {
        let Folder(entries) = Folder::decode(bytes).map_err(|cause| CodeError::Invalid(cause.to_string()))?;
        let mut root = Self(BTreeMap::new(), Some(Held::new(share, bytes.len() + entries.len() * ENTRY_OVERHEAD)?));
        for (path, contents) in entries {
            let item = contents.map_or_else(|| Item::Folder(Arc::default()), Item::File);
            root.insert(&path, item)
                .ok_or_else(|| CodeError::Invalid(format!("{path:?} cannot be a path in a folder")))?;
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

impl super::Mount {
    /// A read-only folder for each that these paths lie in.
    pub fn of_secrets(files: Vec<(String, Arc<str>)>) -> impl Iterator<Item = Self> {
        let mut folders = BTreeMap::<String, Bundle>::new();
        for (path, value) in files {
            let (folder, name) = path.rsplit_once('/').unwrap_or_default();
            folders.entry(folder.into()).or_default().0.insert(name.into(), Item::File(value.to_string().into()));
        }
        folders.into_iter().map(|(path, folder)| Self { path, folder: folder.into(), writable: false })
    }
}
