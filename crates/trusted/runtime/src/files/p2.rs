//! `wasi:filesystem` 0.2 over the tree in memory.

use std::time::Duration;

use bytes::Bytes;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::filesystem::{preopens, types as async_types};
use wasmtime_wasi::p2::bindings::sync::filesystem::types::{self, DescriptorFlags, NewTimestamp, OpenFlags, PathFlags};
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, FsError, FsResult, InputStream, IoError, OutputStream, Pollable, StreamError,
    StreamResult,
};

use super::descriptor::{Descriptor, Open};
use super::tree::{self, Kind, Stat};
use super::{Errno, Handle, retype};
use crate::sandbox::Sandbox;

const WRITE_BYTES: usize = 1 << 20;

// Wasmtime's bindings take errors in one set of types, and convert them to the other.
super::convert_types!(async_types, wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime);
super::convert_arguments!(types);

impl preopens::Host for Sandbox {
    fn get_directories(&mut self) -> Result<Vec<(Handle, String)>> {
        self.preopens()
    }
}

impl types::Host for Sandbox {
    fn convert_error_code(&mut self, error: FsError) -> Result<types::ErrorCode> {
        Ok(error.downcast()?.into())
    }

    fn filesystem_error_code(&mut self, error: Resource<IoError>) -> Result<Option<types::ErrorCode>> {
        Ok(self.table.get(&error)?.downcast_ref::<Errno>().map(|errno| async_types::ErrorCode::from(*errno).into()))
    }
}

impl Sandbox {
    fn write_stream(&mut self, file: &Handle, offset: Option<u64>) -> FsResult<Resource<DynOutputStream>> {
        let file = self.descriptor(file)?.clone();
        file.write(offset, &[])?;
        Ok(self.table.push(Box::new(Cursor { file, offset }) as DynOutputStream)?)
    }
}

impl types::HostDescriptor for Sandbox {
    fn read_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let file = self.descriptor(&file)?.clone();
        file.read(offset, 0)?;
        Ok(self.table.push(Box::new(Cursor { file, offset: Some(offset) }) as DynInputStream)?)
    }

    fn write_via_stream(&mut self, file: Handle, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        self.write_stream(&file, Some(offset))
    }

    fn append_via_stream(&mut self, file: Handle) -> FsResult<Resource<DynOutputStream>> {
        self.write_stream(&file, None)
    }

    fn advise(&mut self, _: Handle, _: u64, _: u64, _: types::Advice) -> FsResult<()> {
        Ok(())
    }

    fn sync_data(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    fn sync(&mut self, _: Handle) -> FsResult<()> {
        Ok(())
    }

    fn get_flags(&mut self, node: Handle) -> FsResult<DescriptorFlags> {
        Ok(flags_of(self.descriptor(&node)?))
    }

    fn get_type(&mut self, node: Handle) -> FsResult<types::DescriptorType> {
        Ok(self.stat(node)?.type_)
    }

    fn set_size(&mut self, file: Handle, size: u64) -> FsResult<()> {
        Ok(self.descriptor(&file)?.set_size(size)?)
    }

    fn set_times(&mut self, node: Handle, accessed: NewTimestamp, modified: NewTimestamp) -> FsResult<()> {
        Ok(self.descriptor(&node)?.set_times(None, new_time(accessed), new_time(modified))?)
    }

    fn set_times_at(
        &mut self,
        folder: Handle,
        flags: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.set_times(
            Some((&path, follows(flags))),
            new_time(accessed),
            new_time(modified),
        )?)
    }

    fn read(&mut self, file: Handle, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        Ok(self.descriptor(&file)?.read(offset, length)?)
    }

    fn write(&mut self, file: Handle, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        self.descriptor(&file)?.write(Some(offset), &bytes)?;
        Ok(bytes.len() as u64)
    }

    fn read_directory(&mut self, folder: Handle) -> FsResult<Resource<types::DirectoryEntryStream>> {
        let folder = self.descriptor(&folder)?.clone();
        folder.entry_after("")?;
        Ok(retype(&self.table.push(Listing { folder, last: String::new() })?))
    }

    fn create_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.create_directory(&path)?)
    }

    fn stat(&mut self, node: Handle) -> FsResult<types::DescriptorStat> {
        Ok(async_types::DescriptorStat::from(self.descriptor(&node)?.stat()?).into())
    }

    fn stat_at(&mut self, folder: Handle, flags: PathFlags, path: String) -> FsResult<types::DescriptorStat> {
        Ok(async_types::DescriptorStat::from(self.descriptor(&folder)?.stat_at(&path, follows(flags))?).into())
    }

    fn link_at(
        &mut self,
        folder: Handle,
        flags: PathFlags,
        path: String,
        to: Handle,
        new_path: String,
    ) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.link(&path, follows(flags), self.descriptor(&to)?, &new_path)?)
    }

    fn open_at(
        &mut self,
        folder: Handle,
        flags: PathFlags,
        path: String,
        open: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<Handle> {
        let opened = self.descriptor(&folder)?.open(&path, &open_as(flags, open, access))?;
        Ok(self.hand_out(opened)?)
    }

    fn readlink_at(&mut self, folder: Handle, path: String) -> FsResult<String> {
        Ok(self.descriptor(&folder)?.read_link(&path)?)
    }

    fn remove_directory_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.remove(&path, true)?)
    }

    fn unlink_file_at(&mut self, folder: Handle, path: String) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.remove(&path, false)?)
    }

    fn rename_at(&mut self, folder: Handle, path: String, to: Handle, new_path: String) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.rename(&path, self.descriptor(&to)?, &new_path)?)
    }

    fn symlink_at(&mut self, folder: Handle, target: String, path: String) -> FsResult<()> {
        Ok(self.descriptor(&folder)?.symlink(&target, &path)?)
    }

    fn is_same_object(&mut self, node: Handle, other: Handle) -> Result<bool> {
        Ok(self.descriptor(&node)?.is_same(self.descriptor(&other)?))
    }

    fn metadata_hash(&mut self, node: Handle) -> FsResult<types::MetadataHashValue> {
        Ok(async_types::MetadataHashValue::from(self.descriptor(&node)?.stat()?).into())
    }

    fn metadata_hash_at(
        &mut self,
        folder: Handle,
        flags: PathFlags,
        path: String,
    ) -> FsResult<types::MetadataHashValue> {
        Ok(async_types::MetadataHashValue::from(self.descriptor(&folder)?.stat_at(&path, follows(flags))?).into())
    }

    fn drop(&mut self, node: Handle) -> Result<()> {
        self.close(&node)
    }
}

struct Listing {
    folder: Descriptor,
    last: String,
}

impl types::HostDirectoryEntryStream for Sandbox {
    fn read_directory_entry(
        &mut self,
        listing: Resource<types::DirectoryEntryStream>,
    ) -> FsResult<Option<types::DirectoryEntry>> {
        let listing: &mut Listing = self.table.get_mut(&retype(&listing))?;
        let Some((name, kind)) = listing.folder.entry_after(&listing.last)? else { return Ok(None) };
        listing.last.clone_from(&name);
        Ok(Some(types::DirectoryEntry { type_: async_types::DescriptorType::from(kind).into(), name }))
    }

    fn drop(&mut self, listing: Resource<types::DirectoryEntryStream>) -> Result<()> {
        Ok(self.table.delete::<Listing>(retype(&listing)).map(drop)?)
    }
}

/// A stream over a file. With no offset, it appends.
struct Cursor {
    file: Descriptor,
    offset: Option<u64>,
}

impl Cursor {
    fn advance(&mut self, bytes: usize) {
        self.offset = self.offset.map(|offset| offset + bytes as u64);
    }
}

fn failed(errno: Errno) -> StreamError {
    StreamError::LastOperationFailed(errno.into())
}

#[async_trait::async_trait]
impl Pollable for Cursor {
    async fn ready(&mut self) {}
}

impl InputStream for Cursor {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        let (bytes, ended) = self.file.read(self.offset.unwrap_or(0), most as u64).map_err(failed)?;
        self.advance(bytes.len());
        if ended { Err(StreamError::Closed) } else { Ok(bytes.into()) }
    }
}

impl OutputStream for Cursor {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.file.write(self.offset, &bytes).map_err(failed)?;
        self.advance(bytes.len());
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}
