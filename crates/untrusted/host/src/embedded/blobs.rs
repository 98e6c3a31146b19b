//! Blobs as files: `blobs/SPACE/OBJECT/PART`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cloister_crypto::{Name, Sealed};
use cloister_wire::host::{Fault, Object};
use cloister_wire::limits;
use cloister_wire::state::Span;

use crate::folder::{sync_folder, synced_draft};

pub(super) struct Blobs {
    root: PathBuf,
    /// Files on their way in. What a crash leaves here goes at the next start.
    drafts: PathBuf,
}

impl Blobs {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let blobs = Self { root: folder.join("blobs"), drafts: folder.join("blobs/drafts") };
        found(fs::remove_dir_all(&blobs.drafts))?;
        fs::create_dir_all(&blobs.drafts)?;
        sync_folder(folder)?;
        Ok(blobs)
    }

    pub fn put(&self, object: Object, part: u32, blob: &Sealed) -> io::Result<()> {
        let folder = self.folder(object);
        fs::create_dir_all(&folder)?;
        let draft = synced_draft(&self.drafts, blob.as_bytes())?;
        File::create(self.flag(object, part))?;
        draft.persist(folder.join(part.to_string()))?;
        self.settle(object, part)
    }

    /// If this fails the file stays, since it may have replaced one that was acknowledged.
    fn settle(&self, object: Object, part: u32) -> io::Result<()> {
        self.folder(object).ancestors().take(3).try_for_each(sync_folder)?;
        found(fs::remove_file(self.flag(object, part))).map(drop)
    }

    /// An empty file beside a blob whose name may be visible and not yet durable. A node that finds a blob does not
    /// store it again, so this has to outlast the host. It need not outlast the machine.
    fn flag(&self, object: Object, part: u32) -> PathBuf {
        self.folder(object).join(format!("{part}.unsynced"))
    }

    pub fn get(&self, object: Object, span: Span) -> io::Result<Option<Sealed>> {
        let Some(file) = found(File::open(self.folder(object).join(span.part.to_string())))? else { return Ok(None) };
        if self.flag(object, span.part).try_exists()? {
            self.settle(object, span.part)?;
        }
        // A file that has grown past any blob's size still has to reach the node, to be refused by name.
        let rest = file.metadata()?.len().saturating_sub(span.offset.into());
        let mut bytes = vec![0; rest.min(span.length.into()).min(limits::FRAME as u64 - limits::MIB) as usize];
        file.read_exact_at(&mut bytes, span.offset.into())?;
        Ok(Some(Sealed::from_store(bytes)))
    }

    pub fn delete(&self, object: Object) -> io::Result<()> {
        // The first part goes first, so that a crash leaves no object that looks whole and is not.
        let folder = self.folder(object);
        if found(fs::remove_file(folder.join("0")))?.is_some() {
            // Another deletion of it may have come between.
            found(sync_folder(&folder))?;
        }
        found(fs::remove_dir_all(folder)).map(drop)
    }

    pub fn list(&self, space: Name, after: Option<Name>) -> io::Result<Vec<Name>> {
        let mut names = Vec::new();
        for entry in found(fs::read_dir(self.root.join(space.to_string())))?.into_iter().flatten() {
            names.extend(entry?.file_name().to_str().and_then(|name| name.parse::<Name>().ok()));
        }
        names.retain(|name| Some(*name) > after);
        names.sort();
        names.truncate(limits::LIST_PAGE);
        Ok(names)
    }

    fn folder(&self, object: Object) -> PathBuf {
        self.root.join(format!("{}/{}", object.space, object.name))
    }
}

fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn fault(cause: io::Error) -> Fault {
    eprintln!("warning: the store of blobs failed: {cause}");
    if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
        Fault::Full
    } else {
        Fault::Unavailable
    }
}
