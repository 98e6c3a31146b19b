//! Reads the files that go into a package, within their limits.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use cloister_wire::folder::Folder;
use cloister_wire::{Format, limits};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use walkdir::WalkDir;

use crate::{Error, Result};

/// Reads a file of at most `limit` bytes. A larger one is refused unread.
pub fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let unreadable = |cause| Error::file(path, cause);
    let too_large = || Error::file(path, format!("it is over the limit of {}", limits::size(limit)));
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(too_large());
    }
    // A pipe or a device tells no length.
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
}

/// The certificates in a PEM file, in DER.
pub fn read_roots(path: &Path) -> Result<Vec<Bytes>> {
    let pem = read_file(path, limits::MANIFEST)?;
    let roots = CertificateDer::pem_slice_iter(&pem).map(|root| root.map(|root| Bytes::from(root.to_vec())));
    let roots: Vec<_> = roots.collect::<Result<_, _>>().map_err(|cause| Error::file(path, cause))?;
    if roots.is_empty() { Err(Error::file(path, "it holds no certificate in PEM")) } else { Ok(roots) }
}

/// A folder as one artifact. Only names and contents count, so times and modes change no version.
pub fn read_folder(root: &Path) -> Result<Vec<u8>> {
    let over = |what: String| Error::file(root, format!("it is over the limit of {what}"));
    if !root.metadata().map_err(|cause| Error::file(root, cause))?.is_dir() {
        return Err(Error::file(root, "it is not a folder"));
    }
    let (mut folder, mut bytes) = (Folder::default(), 0);
    for entry in WalkDir::new(root).min_depth(1).follow_links(true) {
        let entry = entry.map_err(|cause| Error::file(root, cause))?;
        let path = entry.path();
        let name = path.strip_prefix(root).ok().and_then(Path::to_str);
        let name = name.ok_or_else(|| Error::file(path, "its name is not UTF-8"))?;
        if entry.depth() > limits::FOLDER_DEPTH {
            return Err(over(format!("{} levels", limits::FOLDER_DEPTH)));
        }
        if folder.0.len() == limits::FOLDER_ENTRIES {
            return Err(over(format!("{} files and folders", limits::FOLDER_ENTRIES)));
        }
        let contents = match entry.file_type() {
            kind if kind.is_dir() => None,
            kind if kind.is_file() => Some(Bytes::from(read_file(path, limits::ARTIFACT)?)),
            _ => return Err(Error::file(path, "it is neither a file nor a folder")),
        };
        bytes += contents.as_ref().map_or(0, Bytes::len) as u64;
        if bytes > limits::ARTIFACT {
            return Err(over(limits::size(limits::ARTIFACT)));
        }
        folder.0.insert(name.into(), contents);
    }
    Ok(folder.encode())
}
