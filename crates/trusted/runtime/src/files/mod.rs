//! `wasi:filesystem` in the node's memory. Nothing here reaches the machine's disk.
//!
//! Each call has a tree of its own, which counts against its `memory` and goes with it. A folder
//! from the manifest is shared by all calls, and copied only as far as one looks into it or writes.

mod bundle;
mod descriptor;
mod p2;
mod p3;
mod tree;

use std::any::Any;
use std::sync::Arc;

pub(crate) use bundle::Bundle;
use descriptor::Descriptor;
use parking_lot::Mutex;
use tree::Tree;
use wasmtime::component::{HasData, Linker, Resource, ResourceTableError};

use crate::sandbox::Sandbox;

/// A folder from the manifest.
pub(crate) struct Mount {
    pub path: String,
    pub folder: Arc<Bundle>,
    pub writable: bool,
}

/// The folders that one call starts from.
pub(crate) struct Files(Vec<(Descriptor, String)>);

/// Why an operation failed, in POSIX's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{self:?}")]
enum Errno {
    BadDescriptor,
    Exist,
    InsufficientSpace,
    Invalid,
    IsDirectory,
    Loop,
    NameTooLong,
    NoEntry,
    NotDirectory,
    NotEmpty,
    NotPermitted,
    ReadOnly,
}

/// WASI 0.2 and 0.3 each have their own types, with the same names.
macro_rules! convert_types {
    ($types:ident, $time:path) => {
        impl From<Errno> for $types::ErrorCode {
            fn from(errno: Errno) -> Self {
                match errno {
                    Errno::BadDescriptor => Self::BadDescriptor,
                    Errno::Exist => Self::Exist,
                    Errno::InsufficientSpace => Self::InsufficientSpace,
                    Errno::Invalid => Self::Invalid,
                    Errno::IsDirectory => Self::IsDirectory,
                    Errno::Loop => Self::Loop,
                    Errno::NameTooLong => Self::NameTooLong,
                    Errno::NoEntry => Self::NoEntry,
                    Errno::NotDirectory => Self::NotDirectory,
                    Errno::NotEmpty => Self::NotEmpty,
                    Errno::NotPermitted => Self::NotPermitted,
                    Errno::ReadOnly => Self::ReadOnly,
                }
            }
        }

        impl From<Errno> for wasmtime_wasi::TrappableError<$types::ErrorCode> {
            fn from(errno: Errno) -> Self {
                $types::ErrorCode::from(errno).into()
            }
        }

        impl From<Kind> for $types::DescriptorType {
            fn from(kind: Kind) -> Self {
                match kind {
                    Kind::File => Self::RegularFile,
                    Kind::Directory => Self::Directory,
                    Kind::Symlink => Self::SymbolicLink,
                }
            }
        }

        impl From<Stat> for $types::DescriptorStat {
            fn from(stat: Stat) -> Self {
                use $time as Time;
                let time = |time: Duration| {
                    Some(Time { seconds: time.as_secs().try_into().ok()?, nanoseconds: time.subsec_nanos() })
                };
                Self {
                    type_: stat.kind.into(),
                    link_count: stat.links,
                    size: stat.size,
                    data_access_timestamp: time(stat.accessed),
                    data_modification_timestamp: time(stat.modified),
                    status_change_timestamp: time(stat.modified),
                }
            }
        }

        impl From<Stat> for $types::MetadataHashValue {
            fn from(stat: Stat) -> Self {
                Self { lower: stat.inode, upper: 0 }
            }
        }
    };
}
use convert_types;

/// The same, for the types that an instance passes in.
macro_rules! convert_arguments {
    ($types:ident) => {
        fn follows(flags: $types::PathFlags) -> bool {
            flags.contains($types::PathFlags::SYMLINK_FOLLOW)
        }

        fn new_time(time: $types::NewTimestamp) -> Option<Duration> {
            match time {
                $types::NewTimestamp::NoChange => None,
                $types::NewTimestamp::Now => Some(tree::now()),
                $types::NewTimestamp::Timestamp(time) => {
                    let seconds = Duration::from_secs(i128::from(time.seconds).try_into().unwrap_or(0));
                    Some(seconds.saturating_add(Duration::from_nanos(time.nanoseconds.into())))
                }
            }
        }

        fn open_as(path: $types::PathFlags, open: $types::OpenFlags, access: $types::DescriptorFlags) -> Open {
            Open {
                follow: follows(path),
                create: open.contains($types::OpenFlags::CREATE),
                directory: open.contains($types::OpenFlags::DIRECTORY),
                exclusive: open.contains($types::OpenFlags::EXCLUSIVE),
                truncate: open.contains($types::OpenFlags::TRUNCATE),
                read: access.contains($types::DescriptorFlags::READ),
                write: access.contains($types::DescriptorFlags::WRITE),
            }
        }

        fn flags_of(descriptor: &Descriptor) -> $types::DescriptorFlags {
            use $types::DescriptorFlags as Flags;
            let rights = descriptor.rights();
            [(rights.read, Flags::READ), (rights.write, Flags::WRITE), (rights.mutate, Flags::MUTATE_DIRECTORY)]
                .into_iter()
                .fold(Flags::empty(), |flags, (has, flag)| if has { flags | flag } else { flags })
        }
    };
}
use convert_arguments;

struct Memory;

impl HasData for Memory {
    type Data<'a> = &'a mut Sandbox;
}

pub(crate) fn add_p2(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    use wasmtime_wasi::p2;
    p2::bindings::sync::filesystem::types::add_to_linker::<_, Memory>(linker, |sandbox| sandbox)?;
    p2::bindings::filesystem::preopens::add_to_linker::<_, Memory>(linker, |sandbox| sandbox)
}

pub(crate) fn add_p3(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    use wasmtime_wasi::p3;
    p3::bindings::filesystem::types::add_to_linker::<_, Memory>(linker, |sandbox| sandbox)?;
    p3::bindings::filesystem::preopens::add_to_linker::<_, Memory>(linker, |sandbox| sandbox)
}

/// A descriptor as Wasmtime's bindings name it.
type Handle = Resource<wasmtime_wasi::filesystem::Descriptor>;

/// Wasmtime's bindings fix the type of each handle, but a handle is only an index into the table,
/// which checks the type of what it holds. So ours can stand behind them.
fn retype<From: Any, To: Any>(handle: &Resource<From>) -> Resource<To> {
    Resource::new_own(handle.rep())
}

impl Sandbox {
    fn descriptor(&self, handle: &Handle) -> Result<&Descriptor, ResourceTableError> {
        self.table.get(&retype(handle))
    }

    fn hand_out(&mut self, descriptor: Descriptor) -> Result<Handle, ResourceTableError> {
        self.table.push(descriptor).map(|handle| retype(&handle))
    }

    fn close(&mut self, handle: &Handle) -> wasmtime::Result<()> {
        Ok(self.table.delete::<Descriptor>(retype(handle)).map(drop)?)
    }

    fn preopens(&mut self) -> wasmtime::Result<Vec<(Handle, String)>> {
        let roots = self.roots()?.to_vec();
        roots.into_iter().map(|(root, path)| Ok((self.hand_out(root)?, path))).collect()
    }

    /// A new handle for one of the [roots](Self::roots).
    pub(crate) fn root(&mut self, index: usize) -> wasmtime::Result<Handle> {
        let (root, _) = self.roots()?.get(index).cloned().ok_or(Errno::NoEntry)?;
        Ok(self.hand_out(root)?)
    }

    /// Which of them is in that slot of the table.
    pub(crate) fn root_in(&self, slot: u32) -> Option<usize> {
        let descriptor = self.descriptor(&Resource::new_own(slot)).ok()?;
        self.files.as_ref()?.0.iter().position(|(root, _)| root.is_same(descriptor))
    }

    /// The manifest's folders, and a scratch root with `/tmp` in it.
    fn roots(&mut self) -> Result<&[(Descriptor, String)], Errno> {
        let files = match self.files.take() {
            Some(files) => files,
            None => {
                let tree = Arc::new(Mutex::new(Tree::new(self.meter.clone())));
                let mount = |mount: &Mount| {
                    Ok((Descriptor::root(&tree, Some(&mount.folder), mount.writable)?, mount.path.clone()))
                };
                let mut roots = self.function.mounts.iter().map(mount).collect::<Result<Vec<_>, Errno>>()?;
                let scratch = Descriptor::root(&tree, None, true)?;
                if roots.iter().any(|(_, path)| ["/", ".", "./"].contains(&path.as_str())) {
                    roots.push((scratch, "/tmp".into()));
                } else {
                    scratch.create_directory("tmp")?;
                    roots.push((scratch, "/".into()));
                }
                Files(roots)
            }
        };
        Ok(&self.files.insert(files).0)
    }
}
