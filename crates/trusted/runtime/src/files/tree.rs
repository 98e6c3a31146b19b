//! The files and folders of one call, and what they cost.
//!
//! Nodes refer to each other by number, so that no depth of folders makes anything recurse.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Errno;
use super::bundle::{Bundle, Item};
use crate::meter::Meter;

const NAME_BYTES: usize = 255;
const PATH_BYTES: usize = 4096;
const SYMLINKS: usize = 40;
/// What a node or a folder's entry is charged, beyond its contents.
const OVERHEAD: u64 = 256;

pub(super) type Inode = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Directory,
    Symlink,
}

pub(super) struct Stat {
    pub inode: Inode,
    pub kind: Kind,
    pub links: u64,
    pub size: u64,
    pub accessed: Duration,
    pub modified: Duration,
}

pub(super) enum Contents {
    /// A file of the manifest that this call has not written to.
    Shared(Bytes),
    File(Vec<u8>),
    /// A folder of the manifest that this call has not looked into.
    Unopened(Arc<Bundle>),
    Directory(BTreeMap<String, Inode>),
    Symlink(String),
}

pub(super) struct Node {
    contents: Contents,
    /// The folder that it was last put in, which for a folder is its only one.
    parent: Option<Inode>,
    links: u64,
    pub descriptors: u64,
    pub accessed: Duration,
    pub modified: Duration,
}

/// Where a path leads.
pub(super) struct Place {
    /// The folder and the name in it, unless the path ends in `.` or `..`.
    pub slot: Option<(Inode, String)>,
    /// What is there now.
    pub found: Option<Inode>,
    /// Whether the path ended in a slash.
    pub must_be_directory: bool,
}

pub(super) struct Tree {
    nodes: HashMap<Inode, Node>,
    next: Inode,
    meter: Arc<Meter>,
}

pub(super) fn now() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Contents {
    fn cost(&self) -> u64 {
        OVERHEAD
            + match self {
                Self::File(bytes) => bytes.len() as u64,
                Self::Symlink(target) => target.len() as u64,
                Self::Shared(_) | Self::Unopened(_) | Self::Directory(_) => 0,
            }
    }
}

fn entry_cost(name: &str) -> u64 {
    OVERHEAD + name.len() as u64
}

impl Tree {
    pub fn new(meter: Arc<Meter>) -> Self {
        Self { nodes: HashMap::new(), next: 1, meter }
    }

    fn charge(&self, bytes: u64) -> Result<(), Errno> {
        self.meter.charge(bytes).map_err(|_| Errno::InsufficientSpace)
    }

    pub fn node(&mut self, inode: Inode) -> Result<&mut Node, Errno> {
        self.nodes.get_mut(&inode).ok_or(Errno::NoEntry)
    }

    pub fn stat(&mut self, inode: Inode) -> Result<Stat, Errno> {
        let node = self.node(inode)?;
        let (kind, size) = match &node.contents {
            Contents::Shared(bytes) => (Kind::File, bytes.len()),
            Contents::File(bytes) => (Kind::File, bytes.len()),
            Contents::Unopened(_) | Contents::Directory(_) => (Kind::Directory, 0),
            Contents::Symlink(target) => (Kind::Symlink, target.len()),
        };
        Ok(Stat { inode, kind, links: node.links, size: size as u64, accessed: node.accessed, modified: node.modified })
    }

    /// Adds a node that is in no folder, and stays for as long as the tree.
    pub fn add_root(&mut self, contents: Contents) -> Result<Inode, Errno> {
        self.charge(contents.cost())?;
        Ok(self.add(contents, None))
    }

    /// Adds a node under a name that is free.
    pub fn create(&mut self, (folder, name): (Inode, String), contents: Contents) -> Result<Inode, Errno> {
        self.check_alive(folder)?;
        self.charge(contents.cost() + entry_cost(&name))?;
        let inode = self.add(contents, Some(folder));
        self.entries(folder)?.insert(name, inode);
        self.node(folder)?.modified = now();
        Ok(inode)
    }

    fn add(&mut self, contents: Contents, parent: Option<Inode>) -> Inode {
        let (inode, time) = (self.next, now());
        self.next += 1;
        self.nodes.insert(inode, Node { contents, parent, links: 1, descriptors: 0, accessed: time, modified: time });
        inode
    }

    /// Gives a node a further name, in place of whatever has it.
    pub fn link(&mut self, (folder, name): (Inode, String), inode: Inode) -> Result<(), Errno> {
        self.check_alive(folder)?;
        self.charge(entry_cost(&name))?;
        let node = self.node(inode)?;
        (node.links, node.parent) = (node.links + 1, Some(folder));
        self.unlink(folder, &name)?;
        self.entries(folder)?.insert(name, inode);
        Ok(())
    }

    pub fn unlink(&mut self, folder: Inode, name: &str) -> Result<(), Errno> {
        self.node(folder)?.modified = now();
        if let Some(inode) = self.entries(folder)?.remove(name) {
            self.meter.refund(entry_cost(name));
            self.node(inode)?.links -= 1;
            self.free_if_unused(inode);
        }
        Ok(())
    }

    /// A folder that was removed while open takes no new entry.
    fn check_alive(&mut self, folder: Inode) -> Result<(), Errno> {
        if self.node(folder)?.links == 0 { Err(Errno::NoEntry) } else { Ok(()) }
    }

    pub fn free_if_unused(&mut self, inode: Inode) {
        if self.nodes.get(&inode).is_some_and(|node| node.links == 0 && node.descriptors == 0) {
            self.nodes.remove(&inode).iter().for_each(|node| self.meter.refund(node.contents.cost()));
        }
    }

    /// Whether `inner` is `folder`, or lies anywhere below it.
    pub fn is_within(&self, inner: Inode, folder: Inode) -> bool {
        std::iter::successors(Some(inner), |inode| self.nodes.get(inode)?.parent).any(|inode| inode == folder)
    }

    pub fn entries(&mut self, folder: Inode) -> Result<&mut BTreeMap<String, Inode>, Errno> {
        if let Contents::Unopened(snapshot) = &self.node(folder)?.contents {
            let snapshot = snapshot.clone();
            self.charge(snapshot.0.keys().map(|name| OVERHEAD + entry_cost(name)).sum())?;
            let entries = snapshot.0.iter().map(|(name, item)| {
                let contents = match item.clone() {
                    Item::File(bytes) => Contents::Shared(bytes),
                    Item::Folder(inner) => Contents::Unopened(inner),
                };
                (name.clone(), self.add(contents, Some(folder)))
            });
            let entries = entries.collect();
            self.node(folder)?.contents = Contents::Directory(entries);
        }
        match &mut self.node(folder)?.contents {
            Contents::Directory(entries) => Ok(entries),
            _ => Err(Errno::NotDirectory),
        }
    }

    pub fn target(&mut self, inode: Inode) -> Option<String> {
        match &self.nodes.get(&inode)?.contents {
            Contents::Symlink(target) => Some(target.clone()),
            _ => None,
        }
    }

    pub fn bytes(&mut self, file: Inode) -> Result<&[u8], Errno> {
        match &self.node(file)?.contents {
            Contents::Shared(bytes) => Ok(bytes),
            Contents::File(bytes) => Ok(bytes),
            _ => Err(Errno::IsDirectory),
        }
    }

    /// Makes a file this call's own and `size` bytes long, and returns its bytes to write to.
    pub fn resize(&mut self, file: Inode, size: u64) -> Result<&mut [u8], Errno> {
        self.bytes(file)?;
        let paid = self.node(file)?.contents.cost() - OVERHEAD;
        self.charge(size.saturating_sub(paid))?;
        self.meter.refund(paid.saturating_sub(size));
        let (node, size) = (self.node(file)?, size as usize);
        node.modified = now();
        if let Contents::Shared(shared) = &node.contents {
            node.contents = Contents::File(shared[..size.min(shared.len())].to_vec());
        }
        let Contents::File(bytes) = &mut node.contents else { return Err(Errno::IsDirectory) };
        let shrinks = size < bytes.len();
        bytes.resize(size, 0);
        if shrinks {
            bytes.shrink_to_fit();
        }
        Ok(bytes)
    }

    /// Walks `path` from `base`, and never above it.
    pub fn resolve(&mut self, base: Inode, path: &str, follow: bool) -> Result<Place, Errno> {
        let mut must_be_directory = path.ends_with('/');
        let (mut ahead, mut behind, mut here, mut followed) = (names(path)?, Vec::new(), base, 0);
        while let Some(name) = ahead.pop() {
            let found = self.entries(here)?.get(&name).copied();
            let target = found.and_then(|inode| self.target(inode));
            match (name.as_str(), target) {
                (".", _) => {}
                ("..", _) => here = behind.pop().ok_or(Errno::NotPermitted)?,
                (_, Some(target)) if follow || must_be_directory || !ahead.is_empty() => {
                    followed += 1;
                    if followed > SYMLINKS {
                        return Err(Errno::Loop);
                    }
                    must_be_directory |= ahead.is_empty() && target.ends_with('/');
                    ahead.extend(names(&target)?);
                }
                _ if ahead.is_empty() => {
                    if let Some(inode) = found.filter(|_| must_be_directory) {
                        self.entries(inode)?;
                    }
                    return Ok(Place { slot: Some((here, name)), found, must_be_directory });
                }
                _ => behind.push(std::mem::replace(&mut here, found.ok_or(Errno::NoEntry)?)),
            }
        }
        Ok(Place { slot: None, found: Some(here), must_be_directory })
    }
}

/// The names in a relative path, the last one first.
pub(super) fn names(path: &str) -> Result<Vec<String>, Errno> {
    match path {
        "" => Err(Errno::NoEntry),
        _ if path.starts_with('/') => Err(Errno::NotPermitted),
        _ if path.contains('\0') => Err(Errno::Invalid),
        _ if path.len() > PATH_BYTES || path.split('/').any(|name| name.len() > NAME_BYTES) => Err(Errno::NameTooLong),
        _ => Ok(path.rsplit('/').filter(|name| !name.is_empty()).map(String::from).collect()),
    }
}
