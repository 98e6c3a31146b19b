//! An app as it is deployed: its canonical manifest, and the bytes that the manifest pins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use cloister_wire::manifest::{Artifact, Manifest, Mount};
use cloister_wire::{Label, limits};

use super::{Project, component, files};
use crate::{Error, Kind, Result};

/// One version of an app, ready to be sent.
pub struct Package {
    manifest: Manifest,
    artifacts: BTreeMap<Artifact, Bytes>,
    sources: BTreeMap<Label, PathBuf>,
}

impl Project {
    /// Reads every file that the app names, and checks the limits.
    pub fn package(&self) -> Result<Package> {
        let (mut artifacts, mut functions) = (BTreeMap::new(), BTreeMap::new());
        let mut add = |bytes: Vec<u8>| {
            let artifact = Artifact::of(&bytes);
            artifacts.insert(artifact, Bytes::from(bytes));
            if artifacts.keys().map(|artifact| artifact.size).sum::<u64>() > limits::VERSION {
                let limit = limits::size(limits::VERSION);
                return Err(Error::file(&self.path, format!("the app's code and files are over the limit of {limit}")));
            }
            Ok(artifact)
        };
        for (name, source) in &self.functions {
            let unbuilt = source.build.is_some() && !source.wasm.exists();
            let hint = |error: Error| if unbuilt { error.help("run `cloister build` first") } else { error };
            let mut spec = source.spec.clone();
            spec.code = add(component::read(&source.wasm).map_err(hint)?)?;
            for (seen_at, folder) in &source.files {
                let mount = Mount { folder: add(files::read_folder(folder)?)?, writable: source.writable };
                spec.files.insert(seen_at.clone(), mount);
            }
            for pem in &source.egress_roots {
                spec.egress_roots.extend(files::read_roots(pem)?);
            }
            functions.insert(name.clone(), spec);
        }
        let manifest =
            Manifest { name: self.name.clone(), access: self.access, functions, eventual: self.eventual.clone() };
        manifest.check().map_err(|cause| Error::file(&self.path, cause))?;
        let sources = self.functions.iter().map(|(name, source)| (name.clone(), source.wasm.clone())).collect();
        Ok(Package { manifest, artifacts, sources })
    }
}

impl Package {
    /// Its manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Its artifacts, in the order of [`Manifest::artifacts`].
    pub fn contents(&self) -> Vec<Bytes> {
        self.artifacts.values().cloned().collect()
    }

    /// The node knows a function by its name, and its owner by its file.
    pub(crate) fn name_the_file(&self, mut error: Error) -> Error {
        let blamed = self.sources.iter().find(|(name, _)| error.message.starts_with(&format!("function `{name}`")));
        if let Some((_, path)) = blamed.filter(|_| error.kind == Kind::Usage) {
            error.message = format!("{}: {}", path.display(), error.message);
        }
        error
    }
}
