//! An open file or folder, and POSIX's rules for what can be done through it.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::Errno;
use super::bundle::Bundle;
use super::tree::{self, Contents, Inode, Kind, Place, Stat, Tree};

/// Bytes in one read. A caller that asked for more reads again.
const READ_BYTES: u64 = 1 << 20;

/// How to open a path.
pub(super) struct Open {
    pub follow: bool,
    pub create: bool,
    pub directory: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub read: bool,
    pub write: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Rights {
    pub read: bool,
    pub write: bool,
    /// Whether it is a folder in which things may be changed.
    pub mutate: bool,
}

/// A node stays for as long as a descriptor refers to it, even with no name left.
pub(super) struct Descriptor {
    tree: Arc<Mutex<Tree>>,
    inode: Inode,
    rights: Rights,
    /// Whether it was reached from a root that may be changed.
    writable: bool,
}

impl Descriptor {
    pub fn root(tree: &Arc<Mutex<Tree>>, folder: Option<&Arc<Bundle>>, writable: bool) -> Result<Self, Errno> {
        let mut locked = tree.lock();
        let inode = locked.add_root(Contents::Unopened(folder.cloned().unwrap_or_default()))?;
        locked.node(inode)?.descriptors += 1;
        Ok(Self { tree: tree.clone(), inode, rights: Rights { read: true, write: false, mutate: writable }, writable })
    }

    pub fn rights(&self) -> Rights {
        self.rights
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.inode == other.inode
    }

    fn to_change(&self) -> Result<MutexGuard<'_, Tree>, Errno> {
        if self.writable { Ok(self.tree.lock()) } else { Err(Errno::ReadOnly) }
    }

    fn find(&self, tree: &mut Tree, path: &str, follow: bool) -> Result<Inode, Errno> {
        tree.resolve(self.inode, path, follow)?.found.ok_or(Errno::NoEntry)
    }

    /// The slot for a new node of `kind`.
    fn vacancy(&self, tree: &mut Tree, path: &str, kind: Kind) -> Result<(Inode, String), Errno> {
        match tree.resolve(self.inode, path, false)? {
            Place { found: None, must_be_directory: true, .. } if kind != Kind::Directory => Err(Errno::NoEntry),
            Place { found: None, slot: Some(slot), .. } => Ok(slot),
            _ => Err(Errno::Exist),
        }
    }

    /// The slot of something that exists, and what it is.
    fn occupied(&self, tree: &mut Tree, path: &str) -> Result<((Inode, String), Stat), Errno> {
        let place = tree.resolve(self.inode, path, false)?;
        let stat = tree.stat(place.found.ok_or(Errno::NoEntry)?)?;
        Ok((place.slot.ok_or(Errno::Invalid)?, stat))
    }

    pub fn open(&self, path: &str, how: &Open) -> Result<Self, Errno> {
        if how.directory && (how.create || how.truncate) {
            return Err(Errno::Invalid);
        }
        let mut tree = if how.create || how.truncate || how.write { self.to_change()? } else { self.tree.lock() };
        let only_new = how.create && how.exclusive;
        let inode = match tree.resolve(self.inode, path, how.follow && !only_new)? {
            Place { found: Some(_), .. } if only_new => return Err(Errno::Exist),
            Place { found: Some(inode), .. } => inode,
            Place { must_be_directory: true, .. } if how.create => return Err(Errno::IsDirectory),
            Place { slot: Some(slot), .. } if how.create => tree.create(slot, Contents::File(Vec::new()))?,
            Place { .. } => return Err(Errno::NoEntry),
        };
        let kind = tree.stat(inode)?.kind;
        match kind {
            Kind::Symlink => return Err(Errno::Loop),
            Kind::Directory if how.write || how.truncate || how.create => return Err(Errno::IsDirectory),
            Kind::File if how.directory => return Err(Errno::NotDirectory),
            Kind::File if how.truncate => drop(tree.resize(inode, 0)?),
            Kind::File | Kind::Directory => {}
        }
        tree.node(inode)?.descriptors += 1;
        let rights =
            Rights { read: how.read || !how.write, write: how.write, mutate: self.writable && kind == Kind::Directory };
        Ok(Self { tree: self.tree.clone(), inode, rights, writable: self.writable })
    }

    pub fn stat(&self) -> Result<Stat, Errno> {
        self.tree.lock().stat(self.inode)
    }

    pub fn stat_at(&self, path: &str, follow: bool) -> Result<Stat, Errno> {
        let mut tree = self.tree.lock();
        let inode = self.find(&mut tree, path, follow)?;
        tree.stat(inode)
    }

    /// Sets the times of what `at` names, or of this node.
    pub fn set_times(
        &self,
        at: Option<(&str, bool)>,
        accessed: Option<Duration>,
        modified: Option<Duration>,
    ) -> Result<(), Errno> {
        let mut tree = self.to_change()?;
        let inode = at.map_or(Ok(self.inode), |(path, follow)| self.find(&mut tree, path, follow))?;
        let node = tree.node(inode)?;
        (node.accessed, node.modified) = (accessed.unwrap_or(node.accessed), modified.unwrap_or(node.modified));
        Ok(())
    }

    /// Some of the bytes from `offset` on, and whether the file has none there.
    pub fn read(&self, offset: u64, most: u64) -> Result<(Vec<u8>, bool), Errno> {
        let mut tree = self.tree.lock();
        let rest = tree.bytes(self.inode)?.get(offset as usize..).unwrap_or_default();
        if !self.rights.read {
            return Err(Errno::BadDescriptor);
        }
        Ok((rest[..rest.len().min(most.min(READ_BYTES) as usize)].to_vec(), rest.is_empty()))
    }

    /// Writes at `offset`, or at the end.
    pub fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result<(), Errno> {
        let mut tree = self.to_write()?;
        if !bytes.is_empty() {
            let size = tree.stat(self.inode)?.size;
            let start = offset.unwrap_or(size);
            let end = start.checked_add(bytes.len() as u64).ok_or(Errno::InsufficientSpace)?;
            tree.resize(self.inode, size.max(end))?[start as usize..end as usize].copy_from_slice(bytes);
        }
        Ok(())
    }

    pub fn set_size(&self, size: u64) -> Result<(), Errno> {
        self.to_write()?.resize(self.inode, size).map(drop)
    }

    fn to_write(&self) -> Result<MutexGuard<'_, Tree>, Errno> {
        if self.rights.write { Ok(self.tree.lock()) } else { Err(Errno::BadDescriptor) }
    }

    /// The folder's first entry after `last`. A listing thus holds no copy of the folder.
    pub fn entry_after(&self, last: &str) -> Result<Option<(String, Kind)>, Errno> {
        let mut tree = self.tree.lock();
        let next = tree.entries(self.inode)?.range::<str, _>((Bound::Excluded(last), Bound::Unbounded)).next();
        let Some((name, inode)) = next.map(|(name, inode)| (name.clone(), *inode)) else { return Ok(None) };
        Ok(Some((name, tree.stat(inode)?.kind)))
    }

    pub fn create_directory(&self, path: &str) -> Result<(), Errno> {
        let mut tree = self.to_change()?;
        let slot = self.vacancy(&mut tree, path, Kind::Directory)?;
        tree.create(slot, Contents::Directory([].into())).map(drop)
    }

    pub fn symlink(&self, target: &str, path: &str) -> Result<(), Errno> {
        tree::names(target)?;
        let mut tree = self.to_change()?;
        let slot = self.vacancy(&mut tree, path, Kind::Symlink)?;
        tree.create(slot, Contents::Symlink(target.into())).map(drop)
    }

    pub fn read_link(&self, path: &str) -> Result<String, Errno> {
        let mut tree = self.tree.lock();
        let inode = self.find(&mut tree, path, false)?;
        tree.target(inode).ok_or(Errno::Invalid)
    }

    pub fn link(&self, path: &str, follow: bool, to: &Self, new_path: &str) -> Result<(), Errno> {
        drop(to.to_change()?);
        let mut tree = self.to_change()?;
        let inode = self.find(&mut tree, path, follow)?;
        let kind = tree.stat(inode)?.kind;
        let slot = to.vacancy(&mut tree, new_path, kind)?;
        if kind == Kind::Directory { Err(Errno::NotPermitted) } else { tree.link(slot, inode) }
    }

    /// Removes an empty folder, or else anything but a folder.
    pub fn remove(&self, path: &str, directory: bool) -> Result<(), Errno> {
        let mut tree = self.to_change()?;
        let ((folder, name), stat) = self.occupied(&mut tree, path)?;
        check_removable(&mut tree, stat.inode, directory)?;
        tree.unlink(folder, &name)
    }

    pub fn rename(&self, path: &str, to: &Self, new_path: &str) -> Result<(), Errno> {
        drop(to.to_change()?);
        let mut tree = self.to_change()?;
        let ((folder, name), moved) = self.occupied(&mut tree, path)?;
        let directory = moved.kind == Kind::Directory;
        let Place { slot, found, must_be_directory } = tree.resolve(to.inode, new_path, false)?;
        let slot = slot.ok_or(Errno::Invalid)?;
        if found == Some(moved.inode) {
            return Ok(());
        }
        if must_be_directory && !directory {
            return Err(Errno::NotDirectory);
        }
        if directory && tree.is_within(slot.0, moved.inode) {
            return Err(Errno::Invalid);
        }
        found.map_or(Ok(()), |replaced| check_removable(&mut tree, replaced, directory))?;
        tree.link(slot, moved.inode)?;
        tree.unlink(folder, &name)
    }
}

fn check_removable(tree: &mut Tree, inode: Inode, as_directory: bool) -> Result<(), Errno> {
    if !as_directory {
        return if tree.stat(inode)?.kind == Kind::Directory { Err(Errno::IsDirectory) } else { Ok(()) };
    }
    if tree.entries(inode)?.is_empty() { Ok(()) } else { Err(Errno::NotEmpty) }
}

impl Clone for Descriptor {
    fn clone(&self) -> Self {
        if let Ok(node) = self.tree.lock().node(self.inode) {
            node.descriptors += 1;
        }
        Self { tree: self.tree.clone(), ..*self }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let mut tree = self.tree.lock();
        if let Ok(node) = tree.node(self.inode) {
            node.descriptors -= 1;
        }
        tree.free_if_unused(self.inode);
    }
}
